"""The file of winners that tools/tune.py writes and planning reads. See docs/tuning.md."""

import json
import logging
import os
import uuid
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import MappingProxyType
from typing import Any, get_type_hints

from flashinfer_like.dispatch.types import AnyWinner, KdaWinner, TuningKey, Winner, Winners
from flashinfer_like.jit import settings
from flashinfer_like.jit.cache import default_root
from flashinfer_like.jit.pin import MANIFEST_SHA256

FORMAT = 1
_SETTING = "FLASHINFER_LIKE_TUNING_FILE"
# Each rule has a list of entries, such as "kda_prefill". Only GDN's is always there.
_WINNERS: dict[str, type[AnyWinner]] = {"gdn": Winner, "kda": KdaWinner, "gdn2": KdaWinner}
_KEY_FIELDS = [name for name in TuningKey._fields if name != "rule"]
_FIELDS = get_type_hints(TuningKey) | get_type_hints(Winner) | get_type_hints(KdaWinner)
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
            "flashinfer_like: %s. Using the defaults; tools/tune.py makes a new one.", error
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
    document: dict[str, Any] = {"format": FORMAT, "payload": MANIFEST_SHA256, "gdn_prefill": []}
    for key, winner in sorted(winners.items()):
        entry = {name: getattr(key, name) for name in _KEY_FIELDS} | winner._asdict()
        document.setdefault(f"{key.rule}_prefill", []).append(entry)
    partial = path.with_name(f"{uuid.uuid4().hex}.partial")
    try:
        partial.write_text(json.dumps(document, indent=2) + "\n")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _parse(document: Any) -> dict[TuningKey, AnyWinner]:
    version = document.get("format") if isinstance(document, dict) else None
    if version != FORMAT:
        raise ValueError(f"its format is {version!r:.20}, and this release reads {FORMAT}")
    winners = {}
    for rule, kind in _WINNERS.items():
        section = f"{rule}_prefill"
        entries = document.get(section, None if rule == "gdn" else [])
        if not isinstance(entries, list):
            raise ValueError(f"it has no list {section}")
        for number, entry in enumerate(entries, 1):
            place = f"entry {number} of {section}"
            key = TuningKey._make([*(_field(entry, place, name) for name in _KEY_FIELDS), rule])
            winners[key] = kind._make(_field(entry, place, name) for name in kind._fields)
    if document.get("payload") != MANIFEST_SHA256:
        _log.warning(
            "flashinfer_like: the tuning file was measured on another release's kernels. "
            "It is used all the same; tools/tune.py --fresh may find quicker choices."
        )
    return winners


def _field(entry: Any, place: str, name: str) -> Any:
    value, kind = entry.get(name) if isinstance(entry, dict) else None, _FIELDS[name]
    if type(value) is not kind:
        found = "" if value is None else f", but the {type(value).__name__} {value!r:.40}"
        raise ValueError(f"{place} has no {kind.__name__} {name}{found}")
    if not isinstance(value, str):
        return value
    if not value.strip().isprintable():  # It would look right, and match no call.
        raise ValueError(f"{place} has an invisible character in its {name}, {value!r:.60}")
    return value.strip()
