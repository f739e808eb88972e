"""The file of winners that `flashinfer-like tune` writes and planning reads. See docs/tuning.md."""

import json
import logging
import os
import uuid
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import MappingProxyType
from typing import Any, get_type_hints

from flashinfer_like.dispatch.entries import FLAGS, OPERATIONS, AnyWinner, TuningKey, Winners
from flashinfer_like.jit import settings
from flashinfer_like.jit.cache import default_root
from flashinfer_like.jit.pin import MANIFEST_SHA256

FORMAT = 1
_SETTING = "FLASHINFER_LIKE_TUNING_FILE"
_ALWAYS_LISTED = "gdn_prefill"  # The first release needs it. Other lists are left out when empty.
_CARD_FIELDS = {"card": str, "arch": str, "processors": int}
_log = logging.getLogger("flashinfer_like.tuning")


def location() -> Path:
    """Where the file is looked for."""
    return settings.path(_SETTING) or default_root() / "tuning.json"


def is_expected() -> bool:
    """Whether there is a file, or a setting that names one."""
    return bool(settings.path(_SETTING)) or os.path.lexists(location())


@cache
def load() -> Winners | None:
    """The process's winners, read once. A file that cannot be used costs a warning, no more."""
    if not is_expected():
        return None
    try:
        return Winners(MappingProxyType(read(location())))
    except ValueError as error:
        _log.warning(
            "flashinfer_like: %s. Using the defaults; `flashinfer-like tune` makes a new one.",
            error,
        )
        return None


def read(path: Path) -> dict[TuningKey, AnyWinner]:
    """All of a file's winners, or a ValueError that says what is wrong with it."""
    try:
        if not path.is_file():  # Reading a pipe or a device might never end.
            raise ValueError("there is no such file")
        return _parse(json.loads(path.read_bytes()))
    except json.JSONDecodeError as error:
        found = repr(error.doc[error.pos :][:20]) if error.doc[error.pos :] else "its end"
        cause = f"it is not plain JSON from line {error.lineno}, at {found} ({error.msg})"
    except (OSError, ValueError, RecursionError) as error:
        cause = str(error)
    raise ValueError(f"the tuning file {path} cannot be used: {cause}")


def write(path: Path, winners: Mapping[TuningKey, AnyWinner]) -> None:
    """Replace the file in one step: a process that starts meanwhile sees the old or the new."""
    document: dict[str, Any] = {"format": FORMAT, "payload": MANIFEST_SHA256, _ALWAYS_LISTED: []}
    for key, winner in sorted(winners.items()):
        geometry, bucket, choice = named(key, winner)
        card = {name: getattr(key, name) for name in _CARD_FIELDS}
        entry = card | geometry | {"dtype": key.dtype} | bucket | choice
        document.setdefault(key.operation, []).append(entry)
    partial = path.with_name(f"{uuid.uuid4().hex}.partial")
    try:
        partial.write_text(json.dumps(document, indent=2) + "\n")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def named(key: TuningKey, winner: AnyWinner) -> tuple[dict[str, int], ...]:
    """An entry's geometry, bucket and winner, by the names that they have in the file."""
    names = (*OPERATIONS[key.operation][:2], _winner_fields(key.operation))
    return tuple(
        dict(zip(*part, strict=True))
        for part in zip(names, (key.geometry, key.bucket, winner), strict=True)
    )


@cache
def _winner_fields(operation: str) -> dict[str, type]:
    return get_type_hints(OPERATIONS[operation].winner)


def _parse(document: Any) -> dict[TuningKey, AnyWinner]:
    version = document.get("format") if isinstance(document, dict) else None
    if version != FORMAT:
        raise ValueError(f"its format is {version!r:.20}, and this release reads {FORMAT}")
    winners = {}
    for operation in OPERATIONS:
        entries = document.get(operation, None if operation == _ALWAYS_LISTED else [])
        if not isinstance(entries, list):
            raise ValueError(f"it has no list {operation}")
        for number, entry in enumerate(entries, 1):
            key, winner = _parse_entry(operation, entry, f"entry {number} of {operation}")
            winners[key] = winner
    if document.get("payload") != MANIFEST_SHA256:
        _log.warning(
            "flashinfer_like: the tuning file was measured on another release's kernels. "
            "It is used all the same; `flashinfer-like tune --fresh` may find quicker choices."
        )
    return winners


def _parse_entry(operation: str, entry: Any, place: str) -> tuple[TuningKey, AnyWinner]:
    def values(fields: Mapping[str, type]) -> tuple[Any, ...]:
        return tuple(_field(entry, place, name, kind) for name, kind in fields.items())

    layout = OPERATIONS[operation]
    card, arch, processors, dtype = values(_CARD_FIELDS | {"dtype": str})
    geometry, bucket = (
        values({x: bool if x in FLAGS else int for x in part}) for part in layout[:2]
    )
    key = TuningKey(card, arch, processors, operation, dtype, geometry, bucket)
    return key, layout.winner(*values(_winner_fields(operation)))


def _field(entry: Any, place: str, name: str, kind: type) -> Any:
    value = entry.get(name) if isinstance(entry, dict) else None
    if type(value) is not kind:
        found = "" if value is None else f", but the {type(value).__name__} {value!r:.40}"
        raise ValueError(f"{place} has no {kind.__name__} {name}{found}")
    if not isinstance(value, str):
        return value
    if not value.strip().isprintable():  # It would look right, and match no call.
        raise ValueError(f"{place} has an invisible character in its {name}, {value!r:.60}")
    return value.strip()
