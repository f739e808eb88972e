"""Makes the machine's reports readable: source lines for addresses, one entry for like warps."""

import itertools
import re
import shutil
import subprocess

_ENTRY = re.compile(r"^block (\d+) warp (\d+): (.*)<stack([ 0-9a-f]*)>$", re.MULTILINE)
_OWN_FILES = ("ptx/", "machine/")


class ModelError(RuntimeError):
    """A kernel deadlocked, crashed or broke a rule of the hardware."""


def _source_lines(library, offsets):
    if not offsets or not shutil.which("addr2line"):
        return ""
    command = ["addr2line", "--inlines", "--exe", library, *offsets]
    output = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    # The build folder is gone; the paths inside it are those of the payload.
    places = re.findall(r"flashinfer-like-\w+/(?:\./)?(\S+:\d+)", output)
    return "".join(f"\n    at {place}" for place in places if not place.startswith(_OWN_FILES))


def explain(message, library):
    """The ModelError for a launcher's message, or None if the machine reported nothing."""
    entries = _ENTRY.findall(message)
    if not entries:
        return None
    lines = [message[: _ENTRY.search(message).start()].rstrip()]
    for (block, what, stack), alike in itertools.groupby(entries, lambda e: (e[0], *e[2:])):
        warps = ", ".join(entry[1] for entry in alike)
        lines.append(f"  block {block} warp {warps}: {what}{_source_lines(library, stack.split())}")
    return ModelError("\n".join(lines))
