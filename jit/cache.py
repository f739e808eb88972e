"""The on-disk cache of compiled modules.

    v1/LABEL-KEY/        one folder per set of sources, flags, machine and tvm-ffi version
        SHA256.so        binaries, each named by its own checksum
        SHA256.cubin
        COMPILERS.json   one record per toolchain, naming its binaries; written last

Every file arrives by an atomic rename and no load removes one, so readers need no lock, and
builders that race can only replace a file by an equally good one.
"""

import contextlib
import fcntl
import json
import os
import platform
import re
import stat
import tempfile
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from . import compiler, machine, settings
from .errors import BuildError
from .manifest import Sources, sha256
from .toolchain import Toolchain

FORMAT = 1
# Far above a build's time. Past it, the holder is taken to be stuck and the waiter builds too.
_LOCK_TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class Entry:
    """A module whose binaries matched their checksums."""

    library: Path
    cubin: bytes | None
    serialised: bool = False  # Its compiler made each wgmma wait for the one before.


def default_root() -> Path:
    if chosen := settings.path("FLASHINFER_LIKE_CACHE_DIR"):
        return chosen
    base = settings.path("XDG_CACHE_HOME") or settings.expand("~/.cache")
    return base / "flashinfer_like" if base else _temporary_root()


def _temporary_root() -> Path:
    """One folder for each user, so that their processes share builds and nobody else adds any."""
    remedy = "Point FLASHINFER_LIKE_CACHE_DIR at a folder of your own."
    try:
        root = Path(tempfile.gettempdir(), f"flashinfer-like-cache-{os.geteuid()}")
        with contextlib.suppress(FileExistsError):
            root.mkdir(mode=0o700)
        found = root.lstat()
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o77:
            raise OSError(f"{root} is not a folder that only this user can use")
    except OSError as error:
        raise BuildError(f"There is no home folder for the cache, and {error}.", remedy) from error
    settings.warn_once(f"there is no home folder, so the cache is the temporary {root}. {remedy}")
    return root


def module_folders(root: Path) -> list[Path]:
    """The folders that any release made under `root`, which may hold other people's files too."""
    return [
        path
        for version in _contents(root, r"v\d+")
        for path in _contents(version, r".+-[0-9a-f]{32}")
        if path.is_dir() and not path.is_symlink()
    ]


class ModuleCache:
    """The builds of one `Sources` under one cache root, by whatever compilers."""

    def __init__(self, root: Path, sources: Sources) -> None:
        self._key = _digest(
            {
                "files": {name: sha256(data) for name, data in sources.files.items()},
                "label": sources.label,
                "host_flags": compiler.host_flags(sources),
                "device_flags": compiler.device_flags(sources),
                "machine": platform.machine(),
                "tvm_ffi": machine.ffi_version(),
            }
        )
        self.folder = root / f"v{FORMAT}" / f"{sources.label}-{self._key}"

    def find(self, toolchain: Toolchain) -> Entry | None:
        """The intact entry that these compilers built. Writes nothing."""
        return self._read(self._record_path(toolchain))

    def find_prebuilt(self) -> Entry | None:
        """An intact entry from any compilers, provided that the driver can run it."""
        with contextlib.suppress(OSError):
            for path in sorted(self.folder.glob("*.json")):
                if entry := self._read(path):
                    return entry
        return None

    def check_access(self) -> None:
        """Raises BuildError if an entry may be here that this user is not allowed to read."""
        try:
            for path in _contents(self.folder, r".+\.(json|so|cubin)"):
                path.open("rb").close()
        except PermissionError as error:
            raise BuildError(
                f"Cannot read the cache at {error.filename}: {error.strerror}.",
                f"Have its owner run `chmod -R a+rX {self.folder.parent.parent}` and open the "
                "folders above it, or point FLASHINFER_LIKE_CACHE_DIR at another cache.",
            ) from error
        except OSError:
            pass  # Damage, which counts as a miss.

    def publish(self, toolchain: Toolchain, binaries: compiler.Binaries) -> Entry:
        self.folder.mkdir(parents=True, exist_ok=True)
        library = self._store(binaries.library, ".so")
        record = {
            "key": self._key,
            "compilers": _identities(toolchain),
            "cuda_release": toolchain.cuda_release,
            "library": library.name,
            "cubin": self._store(binaries.cubin, ".cubin").name if binaries.cubin else None,
            "serialised": binaries.serialised,
        }
        sealed = {"format": FORMAT, "checksum": _digest(record), "record": record}
        _write_atomically(self._record_path(toolchain), json.dumps(sealed, indent=2).encode())
        return Entry(library, binaries.cubin, binaries.serialised)

    def save_log(self, text: str) -> Path:
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / "failure.log"
        _write_atomically(path, text.encode(errors="replace"))
        return path

    @contextlib.contextmanager
    def build_lock(self) -> Iterator[None]:
        """Saves duplicate builds where locks work. Nothing else depends on it."""
        import filelock  # A warm load does not pay for this import.

        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):  # filelock.Timeout is one too.
                self.folder.mkdir(parents=True, exist_ok=True)
                path = self.folder / "build.lock"
                _probe_locks(path)
                stack.enter_context(filelock.FileLock(path, _LOCK_TIMEOUT_SECONDS))
            yield

    def _record_path(self, toolchain: Toolchain) -> Path:
        return self.folder / f"{_digest(_identities(toolchain))}.json"

    def _read(self, path: Path) -> Entry | None:
        try:
            sealed = json.loads(path.read_bytes())
            record = sealed["record"]
            if (sealed["format"], sealed["checksum"]) != (FORMAT, _digest(record)):
                return None
            if (record["key"], _digest(record["compilers"])) != (self._key, path.stem):
                return None
            if record["cuda_release"] and not machine.driver_runs(record["cuda_release"]):
                return None
            library = self.folder / record["library"]
            _read_intact(library)  # Loading a truncated library would kill the process.
            cubin = _read_intact(self.folder / record["cubin"]) if record["cubin"] else None
        except (OSError, ValueError, KeyError, TypeError, RecursionError):
            return None
        return Entry(library, cubin, record.get("serialised", False))

    def _store(self, data: bytes, suffix: str) -> Path:
        path = self.folder / f"{sha256(data)}{suffix}"
        try:
            _read_intact(path)  # Left alone if good: on NFS, another host may have it mapped.
        except (OSError, ValueError):
            _write_atomically(path, data)
        return path


def _contents(folder: Path, pattern: str) -> list[Path]:
    """A missing folder is empty. One that cannot be read raises, which Path.glob would hide."""
    try:
        return sorted(path for path in folder.iterdir() if re.fullmatch(pattern, path.name))
    except (FileNotFoundError, NotADirectoryError):
        return []


def _probe_locks(path: Path) -> None:
    """Raises where locks are refused: filelock 3 takes that for a busy lock, and would wait."""
    with path.open("a") as file, contextlib.suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _identities(toolchain: Toolchain) -> list[str]:
    return [found.identity for found in (toolchain.host, toolchain.device) if found is not None]


def _digest(value: object) -> str:
    return sha256(json.dumps(value, sort_keys=True).encode())[:32]


def _read_intact(path: Path) -> bytes:
    data = path.read_bytes()
    if sha256(data) != path.stem:
        raise ValueError(f"{path} does not match its checksum")
    return data


def _write_atomically(path: Path, data: bytes) -> None:
    partial = path.with_name(f"{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
