"""Kernel sources include only lower layers, so no family of operations depends on another."""

import re
from pathlib import Path

import pytest

KERNELS = Path(__file__).parent.parent / "tools" / "kernels"

# What each shared folder may use beside itself. Any other folder is a family, and may use all.
BASE = {"common", "ptx", "host"}
LAYERS = {
    "ptx": {"common"},
    "common": {"ptx"},  # in turn, ptx/ may use only its .h files
    "host": {"common"},
    "mma": {"common", "ptx"},
    "cpu": {"common", "host"},
    "scheduler": BASE,
    "delta": BASE | {"mma", "cpu", "scheduler"},
}
FAMILIES = {path.name for path in KERNELS.iterdir() if path.is_dir()} - set(LAYERS)
INCLUDE = re.compile(r'^\s*#\s*include\s*"([^"]+)"', re.MULTILINE)


def owner(path):
    """A generated header's name starts with its family. The one that has none is ptx/'s."""
    folder, _, rest = path.partition("/")
    if folder != "generated":
        return folder
    return "ptx" if rest == "wgmma.cuh" else rest.partition("_")[0]


def faults(path, text):
    own = owner(path)
    allowed = {own, *LAYERS.get(own, LAYERS)}
    found = [
        included
        for included in INCLUDE.findall(text)
        if owner(included) not in allowed
        or ".." in included
        or (own == "ptx" and owner(included) == "common" and not included.endswith(".h"))
    ]
    # Naming another family's namespace would also tie the two, whoever included it.
    for family in sorted(FAMILIES - {own}):
        found += re.findall(rf"\bnamespace {family}\b|\b{family}::", text)
    return found


def test_every_source_keeps_to_its_layer():
    paths = [path for path in KERNELS.rglob("*") if path.is_file()]
    found = {
        (name := path.relative_to(KERNELS).as_posix()): faults(name, path.read_text())
        for path in paths
    }
    assert {"gdn", "kda", "attention", "residuals"} <= FAMILIES
    assert {name: wrong for name, wrong in found.items() if wrong} == {}


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("kda/cpu/task.h", '#include "gdn/prefill/cpu/task.h"'),
        ("kda/cpu/task.h", '#include "generated/gdn_cpu_args.h"'),
        ("kda/cpu/task.h", '#include "kda/../gdn/traits.h"'),
        ("attention/cpu/task.h", "using namespace gdn::cpu;"),
        ("delta/state_io.cuh", '#include "gdn/traits.h"'),
        ("scheduler/chunks.cuh", '#include "delta/state_io.cuh"'),
        ("ptx/tma.cuh", '#include "common/tile.cuh"'),
    ],
)
def test_a_use_against_the_layers_is_found(path, text):
    assert faults(path, text)
