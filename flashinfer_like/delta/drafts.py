"""The rules on speculation's tables, which the delta rule and the convolution share."""

from collections.abc import Sequence

from flashinfer_like._core.call import Call, Sizes
from flashinfer_like.delta.debug_checks import Slots, Tensors

_BUFFER = "intermediate_states_buffer"
# The tables with an entry for each token, by the callers' names.
_TABLES = {"buffer": _BUFFER, "parents": "verify_parents", "step_slots": "ssm_state_indices"}


def check(call: Call) -> None:
    """Refuse tables that exclude each other."""
    if "buffer" not in call.layouts:
        call.forbid(_BUFFER, "buffer_rows")
    exclude(call, "parents", "path")
    if not -(2**63) <= (null := call.options["null_block_id"]) < 2**63:
        raise ValueError(f"null_block_id is {null}; it must fit an int64")


def exclude(call: Call, first: str, *others: str) -> None:
    """Refuse a call that has `first` and one of the others."""
    given = {x.name: x.label for x in call.signature.tensors if x.name in call.layouts}
    for other in others:
        if first in given and other in given:
            raise ValueError(f"{given[other]} was given; it must be None with {given[first]}")


def check_sizes(call: Call, sizes: Sizes, length: int = 0) -> None:
    """Refuse a table that is too small for the sequences, or for a length that the host knows."""
    rows, sequences = sizes.get("buffer_slots"), sizes["sequences"]
    if rows is not None and rows < sequences and "buffer_rows" not in call.layouts:
        raise ValueError(
            f"{_BUFFER} has {rows} rows; it needs one for each of {sequences} sequences"
        )
    for name, label in _TABLES.items():
        if name in call.layouts and (steps := call.layouts[name].shape[1]) < length:
            raise ValueError(f"{label} has room for {steps} tokens; a sequence has {length}")


def check_contents(call: Call, tensors: Tensors, lengths: Sequence[int]) -> list[list[int]]:
    """Check mode. Returns each sequence's positions that take a token. A skipped one is empty."""
    names = ("counts", "parents", "path", "buffer_rows")
    lists = {name: tensors[name].tolist() for name in names if tensors[name] is not None}
    check_sizes(call, call.sizes, max(lengths, default=0))
    buffer, taken = Slots({_BUFFER: tensors["buffer"]}), []
    for n, length in enumerate(lengths):
        count = length
        if length and "path" in lists:
            count = min(length, len(lists["path"][n]))
        if length and "counts" in lists:
            count = within(f"token_counts[{n}]", lists["counts"][n], 0, count)
        positions = list(range(count))
        for t in positions if "parents" in lists else ():
            within(f"verify_parents[{n}, {t}]", lists["parents"][n][t], -1, max(t - 1, 0))
        if "path" in lists:
            row = lists["path"][n]
            tokens = [within(f"token_indices[{n}, {t}]", row[t], -1, length - 1) for t in positions]
            positions = [t for t in positions if tokens[t] >= 0]
        if positions:
            row = lists["buffer_rows"][n] if "buffer_rows" in lists else n
            buffer.write(n, _BUFFER, row, f"intermediate_state_indices[{n}]")
        taken.append(positions)
    return taken


def within(name: str, value: int, low: int, high: int) -> int:
    """Return the value, or refuse it."""
    if not low <= value <= high:
        raise ValueError(f"{name} is {value}; it must lie between {low} and {high}")
    return value
