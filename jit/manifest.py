"""Verifies the payload (pin, manifest, files) and hands out the bytes that were verified."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from . import machine
from .errors import PayloadIntegrityError
from .pin import MANIFEST_SHA256

FORMAT = 1
PAYLOAD_DIR = Path(__file__).parent.parent / "payload"
_REMEDY = "Reinstall the package or, in a checkout, run tools/generate_payload.py."


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


@dataclass(frozen=True)
class Sources:
    """One variant of one module for one architecture: all that a compiler is given."""

    module: str
    variant: str
    arch: str
    files: Mapping[str, bytes]
    host_entry: str
    device_entry: str | None
    host_flags: tuple[str, ...]
    device_flags: tuple[str, ...]
    instruction_set: tuple[str, ...] | None = None  # Flags, to build for a CPU other than this one.

    @property
    def label(self) -> str:
        return f"{self.module}-{self.variant}-{self.arch}"

    def write_to(self, folder: Path) -> None:
        for name, data in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)


@dataclass(frozen=True)
class Payload:
    """A verified payload, held in memory so that nothing can change it before it is compiled."""

    files: Mapping[str, bytes]
    modules: Mapping[str, Mapping[str, Any]]

    def targets(self, *cards: str) -> list[tuple[str, str, str]]:
        """Every (module, variant, arch) that is listed, or that serves one of these other cards."""
        return [
            (module, variant, arch)
            for module, record in self.modules.items()
            for variant in record["variants"]
            for arch in _archs(record, *cards)
        ]

    def sources(self, module: str, variant: str, arch: str) -> Sources:
        if module not in self.modules:
            raise ValueError(f"no module {module!r}; the payload has {list(self.modules)}")
        record = self.modules[module]
        for kind, wanted, known in (
            ("variant", variant, list(record["variants"])),
            ("arch", arch, _archs(record, arch)),
        ):
            if wanted not in known:
                raise ValueError(f"module {module} has no {kind} {wanted!r}; it has {known}")
        defines = record["variants"][variant]
        return Sources(
            module=module,
            variant=variant,
            arch=arch,
            files={name: self.files[name] for name in record["files"]},
            host_entry=record["host"],
            device_entry=record["device"],
            host_flags=(*record["host_flags"], *defines),
            device_flags=(*record["device_flags"], *defines),
        )


def verify() -> Payload:
    """Reads the whole payload, or raises PayloadIntegrityError naming each file that differs."""
    manifest = json.loads(_read_checked({"manifest.json": MANIFEST_SHA256})["manifest.json"])
    if manifest.get("format") != FORMAT:
        raise _refusal(
            f"manifest.json has format {manifest.get('format')!r}, and this loader reads {FORMAT}"
        )
    for name in manifest["files"]:
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
            raise _refusal(f"manifest.json lists {name}, which is outside the payload")
    for module, record in manifest["modules"].items():
        for name in filter(None, (*record["files"], record["host"], record["device"])):
            if name not in manifest["files"]:
                raise _refusal(f"manifest.json has no hash for {name}, a file of {module}")
    return Payload(_read_checked(manifest["files"]), manifest["modules"])


def _archs(record: Mapping[str, Any], *cards: str) -> list[str]:
    """A module that lists sm_80 is portable, and so serves the cards that it does not list."""
    listed = record["archs"]
    others = {card for card in cards if machine.is_unlisted_card(card, listed)}
    return [*listed, *sorted(others if "sm_80" in listed else ())]


def _read_checked(digests: Mapping[str, str]) -> dict[str, bytes]:
    files, problems = {}, []
    for name, expected in digests.items():
        try:
            files[name] = (PAYLOAD_DIR / name).read_bytes()
        except OSError as error:
            problems.append(f"{name} cannot be read ({error.strerror})")
            continue
        if (found := sha256(files[name])) != expected:
            problems.append(f"{name} has SHA-256 {found[:12]}..., expected {expected[:12]}...")
    if problems:
        raise _refusal(*problems)
    return files


def _refusal(*problems: str) -> PayloadIntegrityError:
    listed = "".join(f"  {problem}\n" for problem in problems)
    return PayloadIntegrityError(f"The payload in {PAYLOAD_DIR} is refused:\n{listed}{_REMEDY}")
