"""The standard headers that every launcher includes, compiled once for all of them."""

import functools
import subprocess

from flashinfer_like.jit import cache, compiler, manifest, toolchain

_NAMES = ("algorithm", "array", "atomic", "cstring", "memory", "mutex", "string", "vector")
_TEXT = "".join(f"#include <{name}>\n" for name in _NAMES).encode()


@functools.cache
def _build(root, flags):
    host = toolchain.find_host_compiler()
    # g++ accepts some headers that were compiled with other flags, so the key has them all.
    files = {"standard.h": _TEXT, "compiler": host.identity.encode()}
    sources = manifest.Sources("host_model", "headers", "cpu", files, "standard.h", None, flags, ())
    store = cache.ModuleCache(root, sources)
    header = store.folder / "standard.h"
    with store.build_lock():
        if not header.with_suffix(".h.gch").exists():
            sources.write_to(store.folder)
            partial = header.with_suffix(".partial")
            command = [*host.command, "-c", header, *compiler.host_flags(sources), "-o", partial]
            subprocess.run(command, check=True)
            partial.replace(header.with_suffix(".h.gch"))
    return header


def standard_headers(flags):
    """The path of a header, which a source that is built with `flags` must include first."""
    return _build(cache.default_root(), flags)
