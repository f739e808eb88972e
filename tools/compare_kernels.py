#!/usr/bin/env python3
"""Says for each kernel whether two checkouts compile it to the same machine code.

A change that keeps the machine code needs no benchmark. Needs nvcc or NVRTC, and cuobjdump and
nvdisasm on the PATH, but no GPU. Builds go to the usual cache, so an unchanged side compiles once.
The exit status is 1 if a kernel differs by more than the offsets of its parameters.
"""

import argparse
import difflib
import json
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from flashinfer_like.jit import BuildError, compiler, loader, manifest  # noqa: E402

IDENTICAL, MOVED = "identical", "identical but for the offsets of its parameters"
_INSTRUCTION = re.compile(r"/\*[0-9a-f]{4,}\*/\s+(.*?)\s*;\s*/\* (0x\w+) \*/\s*/\* (0x\w+) \*/")
_REGISTERS = re.compile(r"Function (\w+):\s+REG:(\d+)")
_PARAMETER = re.compile(r"(c\[0x0\]\[(?:U?R\d+\+)?)(0x[0-9a-f]+)")


@dataclass(frozen=True)
class Kernel:
    """Each instruction is its text and its two words. The second holds the scheduling."""

    instructions: list[tuple[str, str, str]]
    registers: int

    def without_offsets(self) -> list[tuple[str, str]]:
        """Parameters are numbered by first use, so reading a wrong one still shows."""
        numbers: dict[str, int] = {}

        def number(match: re.Match[str]) -> str:
            return f"{match[1]}#{numbers.setdefault(match[2], len(numbers))}"

        return [(_PARAMETER.sub(number, text), word) for text, _, word in self.instructions]


def read_listing(listing: str) -> dict[str, Kernel]:
    """The kernels in the output of `cuobjdump -sass -res-usage`."""
    registers = dict(_REGISTERS.findall(listing))
    _, *parts = re.split(r"Function : (\w+)", listing)
    kernels = {
        name: Kernel(_INSTRUCTION.findall(code), int(registers[name]))
        for name, code in zip(parts[::2], parts[1::2], strict=True)
    }
    if not kernels or not all(kernel.instructions for kernel in kernels.values()):
        raise ValueError("cuobjdump's listing has no instructions that this tool can read")
    return kernels


def verdict(old: Kernel | None, new: Kernel | None) -> str:
    if old is None or new is None:
        return "added" if old is None else "removed"
    if old == new:
        return IDENTICAL
    if old.registers == new.registers and old.without_offsets() == new.without_offsets():
        return MOVED
    return (
        f"DIFFERS: {len(old.instructions)} -> {len(new.instructions)} instructions, "
        f"{old.registers} -> {new.registers} registers"
    )


def read_payload(checkout: Path) -> manifest.Payload:
    """Another checkout has another pin, so nothing is verified."""
    folder = checkout / "payload"
    record = json.loads((folder / "manifest.json").read_text())
    files = {name: (folder / name).read_bytes() for name in record["files"]}
    return manifest.Payload(files, record["modules"])


def build(payload: manifest.Payload, target: tuple[str, str, str]) -> dict[str, Kernel]:
    if target not in payload.targets():
        return {}
    sources = payload.sources(*target)
    entry = loader.ensure_built(replace(sources, files={**sources.files, sources.host_entry: b""}))
    kernels: dict[str, Kernel] = {}
    for cubin in (entry.cubin or b"").split(compiler.CUBIN_SEPARATOR):
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            Path(file.name).write_bytes(cubin)
            command = ["cuobjdump", "-sass", "-res-usage", file.name]
            kernels |= read_listing(subprocess.check_output(command, text=True))
    return kernels


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", type=Path, help="a checkout")
    parser.add_argument("new", type=Path, nargs="?", default=ROOT, help="default: this one")
    parser.add_argument("--arch", default="sm_90a")
    parser.add_argument("--module", default="", help="only the modules whose name contains this")
    parser.add_argument("--variant", default="", help="only the variants that match this pattern")
    parser.add_argument("--diff", action="store_true", help="list the instructions that differ")
    options = parser.parse_args()
    if not shutil.which("cuobjdump"):
        sys.exit("cuobjdump is not on the PATH. It comes with the CUDA toolkit.")
    payloads = read_payload(options.old), read_payload(options.new)
    targets = [
        (module, variant, arch)
        for module, variant, arch in sorted({*payloads[0].targets(), *payloads[1].targets()})
        if arch == options.arch != "cpu"
        if options.module in module and re.search(options.variant, variant)
    ]
    if not targets:
        sys.exit("No CUDA module has such a name, variant and architecture.")
    changed = 0
    for target in targets:
        old, new = (build(payload, target) for payload in payloads)
        print("-".join(target))
        for name in sorted({*old, *new}):
            found = verdict(old.get(name), new.get(name))
            print(f"  {name}: {found}", flush=True)
            changed += found not in (IDENTICAL, MOVED)
            if options.diff and found.startswith("DIFFERS"):
                before, after = (
                    [text for text, _ in kernel.without_offsets()]
                    for kernel in (old[name], new[name])
                )
                print(*difflib.unified_diff(before, after, "old", "new", lineterm=""), sep="\n")
    print(f"Kernels that changed: {changed}.")
    return 1 if changed else 0


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # A closed pipe ends it quietly.
    try:
        sys.exit(main())
    except (BuildError, OSError, ValueError, re.error, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
