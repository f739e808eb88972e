"""Makes an NVRTC library answer to the nvcc command lines that the loader uses.

    python nvrtc.py LIBRARY --version
    python nvrtc.py LIBRARY SOURCE FLAG... -o CUBIN

It is a program, not an import, so that a compiler that crashes or runs out of memory does not take
the server with it, and so that this library never stands in for the one that torch loads by name.
"""

import ctypes
import os
import sys
from pathlib import Path


def main(path: str, *arguments: str) -> int:
    library = ctypes.CDLL(path)
    major, minor = ctypes.c_int(), ctypes.c_int()
    library.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    release = major.value, minor.value
    if arguments == ("--version",):
        # NVRTC does not tell its patch level, so the size stands for it.
        print(f"NVRTC release {major.value}.{minor.value}, {os.path.getsize(path)} bytes")
        return 0
    # NVRTC opens its companion by name, and pip's folders are on no search path.
    builtins = Path(path).resolve().with_name(f"libnvrtc-builtins.so.{major.value}.{minor.value}")
    if builtins.exists():
        ctypes.CDLL(str(builtins))
    source, *flags, _, output = arguments
    return _compile(library, source, _translate(flags, release), output)


def _translate(flags: list[str], release: tuple[int, int]) -> list[str]:
    # From 12.9 NVRTC has a cache of its own, for which it starts the driver.
    options = ["--no-cache"] if release >= (12, 9) else []
    options.append("-default-device")  # Or it takes a generic lambda for a host function.
    for flag in flags:
        if flag.startswith("arch="):
            options.append(f"--gpu-architecture={flag.partition(',code=')[2]}")
        elif flag not in ("-O3", "-cubin", "-gencode"):  # NVRTC does these unasked.
            options.append(flag.replace("-Xptxas=", "--ptxas-options="))
    return options


def _compile(library: ctypes.CDLL, source: str, options: list[str], output: str) -> int:
    program = ctypes.c_void_p()

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(library, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        data = ctypes.create_string_buffer(size.value)
        getattr(library, f"nvrtcGet{what}")(program, data)
        return data.raw

    text = Path(source).read_bytes()
    status = library.nvrtcCreateProgram(ctypes.byref(program), text, source.encode(), 0, None, None)
    if status == 0:
        encoded = (ctypes.c_char_p * len(options))(*map(str.encode, options))
        status = library.nvrtcCompileProgram(program, len(options), encoded)
        print(fetch("ProgramLog").rstrip(b"\0").decode(errors="replace"))
    if status != 0:
        library.nvrtcGetErrorString.restype = ctypes.c_char_p
        print(f"error: {library.nvrtcGetErrorString(status).decode()}")
        return 1
    Path(output).write_bytes(fetch("CUBIN"))
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except (OSError, AttributeError) as error:  # The latter: a library that is not NVRTC.
        sys.exit(f"error: {error}")
