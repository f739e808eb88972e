"""Check mode for states: the slots and checkpoints that a call reads and writes."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

# By the names of delta/signatures.py. One that is absent may be left out.
Tensors = Mapping[str, Any]


def without_null(tensors: Tensors, names: Sequence[str], null: int) -> Tensors:
    """The same, with -1 for the null slot in these tensors of slots."""
    slots = {name: tensors[name].long() for name in names if tensors[name] is not None}
    return {**tensors, **{name: x.masked_fill(x == null, -1) for name, x in slots.items()}}


def check_states(tensors: Tensors, offsets: list[int], checkpoint_every: int = 0) -> None:
    """Name a slot that lies outside its pool, or that one sequence writes and another uses."""
    lengths, slots = [end - start for start, end in pairwise(offsets)], Slots(tensors)
    _claim_states(tensors, lengths, slots)
    if checkpoint_every:
        _claim_checkpoints(tensors, lengths, checkpoint_every, slots)


class Slots:
    """Which sequence uses which state, by address: the three state tensors may be one pool."""

    def __init__(self, tensors: Tensors) -> None:
        self._tensors = tensors
        self._readers: dict[int, set[int]] = {}
        self._writers: dict[int, str] = {}

    def read(self, sequence: int, slot: int, source: str) -> None:
        """Record a read. All reads come before the first write."""
        if (address := self._address("initial_state", slot, source)) is not None:
            self._readers.setdefault(address, set()).add(sequence)

    def write(self, sequence: int, pool: str, slot: int, source: str) -> None:
        """Record a write, which no other write and no other sequence's read may share."""
        if (address := self._address(pool, slot, source)) is None:
            return
        clash = f"{source} writes slot {slot} of {pool}, which"
        if address in self._writers:
            raise ValueError(f"{clash} {self._writers[address]} writes too; slots must differ")
        if others := self._readers.get(address, set()) - {sequence}:
            raise ValueError(f"{clash} sequence {min(others)} reads; slots must differ")
        self._writers[address] = source

    def _address(self, pool: str, slot: int, source: str) -> int | None:
        states = self._tensors[pool.removeprefix("state_")]
        if states is None or slot == -1:
            return None
        if not 0 <= slot < len(states):
            raise ValueError(
                f"{source} names slot {slot}; it must be -1 or one of {pool}'s {len(states)} slots"
            )
        return int(states.data_ptr() + slot * states.stride(0) * states.itemsize)


def _values(tensors: Tensors, name: str, default: Sequence[int]) -> Sequence[int]:
    return default if tensors.get(name) is None else tensors[name].tolist()


def _claim_states(tensors: Tensors, lengths: list[int], slots: Slots) -> None:
    def source(sequence: int, *names: str) -> str:
        given = (f"{name}[{sequence}]" for name in names if tensors.get(name) is not None)
        return next(given, f"sequence {sequence}")

    reads = _values(tensors, "state_indices", range(len(lengths)))
    writes = _values(tensors, "output_state_indices", reads)
    has_state = _values(tensors, "has_initial_state", [True] * len(lengths))
    live = [sequence for sequence, length in enumerate(lengths) if length]
    for sequence in live:
        if has_state[sequence]:
            slots.read(sequence, reads[sequence], source(sequence, "state_indices"))
    for sequence in live:
        named_by = source(sequence, "output_state_indices", "state_indices")
        slots.write(sequence, "output_state", writes[sequence], named_by)


def _claim_checkpoints(tensors: Tensors, lengths: list[int], every: int, slots: Slots) -> None:
    starts = tensors["checkpoint_cu_starts"].tolist()
    prefixes = _values(tensors, "prefix_lens", [0] * len(lengths))
    indexed = tensors["checkpoint_state_indices"] is not None
    rows = _values(tensors, "checkpoint_state_indices", range(len(tensors["checkpoints"])))
    for sequence, (length, prefix) in enumerate(zip(lengths, prefixes, strict=True)):
        if prefix < 0:
            raise ValueError(f"prefix_lens[{sequence}] is {prefix}; it must not be negative")
        first, count = starts[sequence], (prefix + length) // every - prefix // every
        if not indexed and starts[sequence + 1] - first != count:
            raise ValueError(
                f"checkpoint_cu_starts gives sequence {sequence} {starts[sequence + 1] - first} "
                f"checkpoints; its length needs {count}"
            )
        if count and not 0 <= first <= len(rows) - count:
            table = "checkpoint_state_indices" if indexed else "state_checkpoints"
            raise ValueError(
                f"checkpoint_cu_starts[{sequence}] is {first}; the sequence's {count} checkpoints "
                f"must lie within the {len(rows)} entries of {table}"
            )
        for entry in range(first, first + count):
            source = (
                f"checkpoint_state_indices[{entry}]"
                if indexed
                else f"checkpoint_cu_starts[{sequence}]"
            )
            slots.write(sequence, "state_checkpoints", rows[entry], source)
