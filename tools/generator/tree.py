"""Compares generated files with a checkout, and brings the checkout up to date."""

from collections.abc import Mapping
from pathlib import Path


def drift(root: Path, outputs: Mapping[str, bytes]) -> dict[str, str]:
    """The paths that differ from `outputs`, each as "stray", "missing" or "changed"."""
    present = (path for path in sorted((root / "payload").rglob("*")) if not path.is_dir())
    names = (path.relative_to(root).as_posix() for path in present)
    differences = {name: "stray" for name in names if name not in outputs}
    for name, data in outputs.items():
        if not (root / name).is_file():
            differences[name] = "missing"
        elif (root / name).read_bytes() != data:
            differences[name] = "changed"
    return differences


def update(root: Path, outputs: Mapping[str, bytes]) -> dict[str, str]:
    """Mends the drift and returns it. Files that are already right are not touched."""
    differences = drift(root, outputs)
    for name in differences:
        path = root / name
        if name in outputs:
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_name(f"{path.name}.partial")
            partial.write_bytes(outputs[name])
            partial.replace(path)
        else:
            path.unlink()
    # Python trusts bytecode whose source has the same size and second, as a new pin may.
    if "jit/pin.py" in differences:
        for bytecode in root.glob("jit/__pycache__/pin.*.pyc"):
            bytecode.unlink()
    for path in sorted((root / "payload").rglob("*"), reverse=True):
        if path.is_dir() and not any(path.iterdir()):
            path.rmdir()
    return differences
