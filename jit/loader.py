"""Takes a module from the payload to a callable, compiling it if the cache lacks it."""

import atexit
import contextlib
import errno
import logging
import os
import shutil
import tempfile
import threading
from pathlib import Path
from typing import Any

from . import cache, compiler, machine, manifest, settings, toolchain
from .errors import BuildError

NO_COMPILE = "FLASHINFER_LIKE_NO_COMPILE"
_logger = logging.getLogger("flashinfer_like.jit")
_loaded: dict[tuple[str, str, str], Any] = {}
_locks: dict[tuple[str, str, str], threading.Lock] = {}
# A child would wait for ever on a lock that another of its parent's threads held.
os.register_at_fork(after_in_child=_locks.clear)


def load(module: str, variant: str, arch: str) -> Any:
    """The module's exported functions, as attributes. Memoised and thread-safe.

    `arch` is "cpu" or a CUDA architecture such as "sm_90a".
    """
    key = (module, variant, arch)
    if key not in _loaded:
        with _locks.setdefault(key, threading.Lock()):
            if key not in _loaded:
                _loaded[key] = _open(ensure_built(manifest.verify().sources(*key)))
    return _loaded[key]


def ensure_built(sources: manifest.Sources) -> cache.Entry:
    """An intact cache entry for `sources`, compiled now if there is none. Needs no GPU."""
    store = cache.ModuleCache(cache.default_root(), sources)
    try:
        entry = _find_or_build(sources, store)
    except BuildError as error:
        with contextlib.suppress(OSError):
            error.log_path = store.save_log(f"{error}\n\n{error.log}")
        raise
    if entry.serialised:
        settings.warn_once(
            f"{sources.label} is correct but slow: its compiler serialised the wgmma instructions. "
            "Point FLASHINFER_LIKE_NVCC at nvcc 13.0, which the extra `nvcc` installs, and rebuild."
        )
    return entry


def find_built(sources: manifest.Sources) -> cache.Entry | None:
    """The entry that a load would use without compiling, if there is one. Writes nothing."""
    store = cache.ModuleCache(cache.default_root(), sources)
    # Finding the compilers runs them, which a module with no folder can do without.
    return _look_up(sources, store)[0] if os.path.isdir(store.folder) else None


def compiling_is_forbidden() -> bool:
    """Read each time, so that a server can turn it on once it has warmed up."""
    return settings.switch(NO_COMPILE)


def _look_up(
    sources: manifest.Sources, store: cache.ModuleCache
) -> tuple[cache.Entry | None, toolchain.Toolchain | BuildError]:
    """An entry, and the compilers or why there are none.

    Another toolchain's entry is taken only where this one's cannot be made.
    """
    try:
        compilers = toolchain.find(sources.arch)
    except BuildError as error:
        return store.find_prebuilt(), error
    entry = store.find(compilers)
    if entry is None and compiling_is_forbidden():
        entry = store.find_prebuilt()
    return entry, compilers


def _find_or_build(sources: manifest.Sources, store: cache.ModuleCache) -> cache.Entry:
    entry, compilers = _look_up(sources, store)
    if entry is not None:
        return entry
    if compiling_is_forbidden() or isinstance(compilers, BuildError):
        store.check_access()
    if compiling_is_forbidden():
        raise BuildError(
            f"The cache at {cache.default_root()} has no usable {sources.label}, "
            f"and {NO_COMPILE} forbids compiling it.",
            f"Without that setting, run `flashinfer-like build --arch {sources.arch}` or call "
            "flashinfer_like.warmup for this dtype. A cache must be built with this release, "
            f"tvm-ffi {machine.ffi_version()}, and a CUDA release that the driver runs.",
        )
    if isinstance(compilers, BuildError):
        raise compilers
    with store.build_lock():
        # Another process may have built it while this one waited.
        return store.find(compilers) or _build(sources, compilers, store)


def _build(
    sources: manifest.Sources, compilers: toolchain.Toolchain, store: cache.ModuleCache
) -> cache.Entry:
    # A warning, so that a pause of seconds is explained even where logging is not configured.
    _logger.warning("flashinfer_like: compiling %s into %s", sources.label, cache.default_root())
    binaries = compiler.compile_module(sources, compilers)
    try:
        return store.publish(compilers, binaries)
    except OSError as error:
        problem = f"Cannot write to the cache at {store.folder}: {error.strerror}."
        remedy = "Point FLASHINFER_LIKE_CACHE_DIR at a writable folder with free space."
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR):
            raise BuildError(problem, remedy, binaries.log) from error
    _logger.warning("flashinfer_like: %s Every process will compile again. %s", problem, remedy)
    scratch = Path(tempfile.mkdtemp(prefix="flashinfer-like-"))
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    return cache.ModuleCache(scratch, sources).publish(compilers, binaries)


def _open(entry: cache.Entry) -> Any:
    import tvm_ffi  # Importing it probes CUDA, after which a process cannot fork.

    try:
        library = tvm_ffi.load_module(str(entry.library))
    except RuntimeError as error:
        raise BuildError(
            f"Cannot load {entry.library}: {error}",
            "The cache must be on a file system that allows execution, and built against C and "
            "C++ libraries no newer than this process's. FLASHINFER_LIKE_CACHE_DIR moves it.",
        ) from error
    if entry.cubin is not None:
        library["attach"](entry.cubin)
    return library
