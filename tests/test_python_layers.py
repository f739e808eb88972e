"""Python modules import only lower layers, so no family of operations depends on another."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "flashinfer_like"

# What each shared layer may import beside itself. Any other folder is a family.
BASE = {"jit", "dispatch", "tuning_file"}
LAYERS = {
    "jit": set(),
    "dispatch": set(),
    "tuning_file": BASE,
    "_core": BASE,
    "delta": BASE | {"_core"},
}
ABOVE = {"cli", "distributed", "integrations"}
FAMILIES = {path.parent.name for path in PACKAGE.glob("*/__init__.py")} - set(LAYERS) - ABOVE


def imports(text):
    """The dotted names that a source imports, anywhere in it."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{'.' * node.level}{node.module}.{alias.name}" for alias in node.names)


def faults(path, text):
    """`path` is below the package, or is a spec. A family also owns its part of dispatch."""
    parts = path.removesuffix(".py").split("/")
    own = parts[1] if parts[0] == "specs" else parts[0]
    family = next((part for part in parts[:2] if part in FAMILIES), None)
    allowed = {own, *LAYERS.get(own, {*LAYERS, "reference"})}
    found = []
    for name in imports(text):
        top, *rest = name.split(".")
        others = FAMILIES.intersection(rest[:2]) - {family}
        if top == "flashinfer_like":
            exports = path == "dispatch/__init__.py"  # It re-exports GDN's planners.
            if not rest or rest[0] not in allowed or (others and not exports):
                found.append(name)
        elif (top == "specs" and others) or name.startswith(".."):
            found.append(name)
    return found


def test_every_module_keeps_to_its_layer():
    paths = {"tuning_file.py": PACKAGE / "tuning_file.py"}
    for folder in (FAMILIES | set(LAYERS)) - {"tuning_file"}:
        paths |= {str(path.relative_to(PACKAGE)): path for path in (PACKAGE / folder).rglob("*.py")}
    paths |= {f"specs/{path.name}": path for path in (ROOT / "tools/specs").glob("*.py")}
    assert {"gdn", "kda", "attention", "residuals"} <= FAMILIES
    found = {name: faults(name, path.read_text()) for name, path in paths.items()}
    assert {name: wrong for name, wrong in found.items() if wrong} == {}


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("kda/prefill.py", "from flashinfer_like.gdn import signatures"),
        ("kda/prefill.py", "from ..gdn import signatures"),
        ("kda/prefill.py", "from flashinfer_like.dispatch.gdn import cost"),
        ("gdn/decode.py", "def f():\n  from flashinfer_like import chunk_gated_delta_rule"),
        ("_core/op.py", "import flashinfer_like.delta.prefill"),
        ("dispatch/kda.py", "from flashinfer_like.dispatch.gdn.cost import Choice"),
        ("dispatch/kda.py", "from flashinfer_like._core import runtime"),
        ("specs/kda.py", "from specs.gdn import SPECS"),
        ("specs/_modules.py", "from flashinfer_like.gdn.signatures import PREFILL"),
    ],
)
def test_an_import_against_the_layers_is_found(path, text):
    assert faults(path, text)


def test_signatures_and_planners_need_no_torch():
    modules = [f"flashinfer_like.{family}.signatures" for family in FAMILIES]
    script = f"import sys, flashinfer_like.dispatch, {', '.join(modules)}\n"
    subprocess.run(
        [sys.executable, "-c", script + "assert 'torch' not in sys.modules"], cwd=ROOT, check=True
    )
