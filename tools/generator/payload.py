"""Assembles the payload, its manifest and the manifest's pin, in memory."""

import hashlib
import importlib
import json
import re
from collections.abc import Mapping
from pathlib import Path

from generator import emit, wgmma
from generator.spec import ModuleSpec, SpecError

MANIFEST_FORMAT = 1
_SOURCE_SUFFIXES = {".h", ".cc", ".cuh", ".cu"}
_INCLUDE = re.compile(r'^\s*#\s*include\s*"([^"]+)"', re.MULTILINE)


def render(root: Path) -> dict[str, bytes]:
    """Every generated file of the checkout at `root`, by its path from there."""
    specs = _discover_specs(root / "tools/specs")
    sources = _authored_sources(root / "tools/kernels")
    sources["generated/wgmma.cuh"] = _banner("tools/generator/wgmma.py") + wgmma.render()
    for stem, (origin, spec) in specs.items():
        sources.update(_spec_sources(stem, origin, spec))

    files = {path: text.encode() for path, text in sorted(sources.items())}
    manifest = {
        "format": MANIFEST_FORMAT,
        "files": {path: hashlib.sha256(data).hexdigest() for path, data in files.items()},
        "modules": {
            spec.name: _module_record(stem, origin, spec, sources)
            for stem, (origin, spec) in specs.items()
        },
    }
    files["manifest.json"] = (json.dumps(manifest, indent=2) + "\n").encode()
    outputs = {f"payload/{path}": data for path, data in files.items()}
    outputs["jit/pin.py"] = _pin(files["manifest.json"])
    return outputs


def _discover_specs(folder: Path) -> dict[str, tuple[str, ModuleSpec]]:
    """Each module's spec file and spec, by the stem of its generated files."""
    specs: dict[str, tuple[str, ModuleSpec]] = {}
    for path in sorted(folder.glob("[!_.]*.py")):
        for stem, spec in importlib.import_module(f"specs.{path.stem}").SPECS.items():
            if stem in specs or any(other.name == spec.name for _, other in specs.values()):
                raise SpecError(f"{path.name}: another spec already defines module {spec.name}")
            specs[stem] = (f"tools/specs/{path.name}", spec)
    return specs


def _authored_sources(folder: Path) -> dict[str, str]:
    sources = {}
    for path in folder.rglob("[!.]*"):
        if path.suffix in _SOURCE_SUFFIXES:
            name = path.relative_to(folder).as_posix()
            # Text mode drops the carriage returns that a checkout may have added.
            sources[name] = _banner(f"tools/kernels/{name}") + path.read_text(encoding="utf-8")
    return sources


def _spec_sources(stem: str, origin: str, spec: ModuleSpec) -> dict[str, str]:
    args_path = f"generated/{stem}_args.h"
    sources = {
        args_path: emit.args_header(spec),
        f"generated/{stem}_variant.h": emit.variant_constants_header(spec),
        f"generated/{stem}_variant_types.h": emit.variant_types_header(spec),
        _launcher_path(stem): emit.launcher_source(spec, args_path),
    }
    return {path: _banner(origin) + text for path, text in sources.items()}


def _launcher_path(stem: str) -> str:
    return f"generated/{stem}_launcher.cc"


def _module_record(
    stem: str, origin: str, spec: ModuleSpec, sources: Mapping[str, str]
) -> dict[str, object]:
    entries = [_launcher_path(stem)] + ([spec.device] if spec.device else [])
    return {
        "host": _launcher_path(stem),
        "device": spec.device,
        "files": _include_closure(entries, origin, sources),
        "archs": spec.archs,
        "host_flags": spec.host_flags,
        "device_flags": spec.device_flags,
        "variants": {name: [f"-D{emit.variant_macro(name)}"] for name in spec.variants},
        "stages": spec.stages,
    }


def _include_closure(entries: list[str], origin: str, sources: Mapping[str, str]) -> list[str]:
    found: set[str] = set()
    pending = [(entry, origin) for entry in entries]
    while pending:
        path, wanted_by = pending.pop()
        if path not in sources:
            raise SpecError(
                f'{wanted_by} needs "{path}", which is neither generated nor in tools/kernels/ '
                "(includes are written from that folder)"
            )
        if path not in found:
            found.add(path)
            pending += [(included, path) for included in _INCLUDE.findall(sources[path])]
    return sorted(found)


def _banner(source: str) -> str:
    return f"// Generated from {source}. Do not edit.\n"


def _pin(manifest: bytes) -> bytes:
    return (
        '"""The SHA-256 of payload/manifest.json. Written by tools/generate_payload.py."""\n\n'
        f'MANIFEST_SHA256 = "{hashlib.sha256(manifest).hexdigest()}"\n'
    ).encode()
