"""`FLASHINFER_LIKE_CHECK=1`: name the mistakes that only the tensors' contents reveal.

These checks synchronise. Without them the same mistakes are memory-safe, but silent.
"""

import os
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch

from flashinfer_like.gdn.arguments import TENSORS, Options
from flashinfer_like.gdn.host_offsets import HostOffsets

Tensors = dict[str, Any]

# The dict behind os.environ: a miss in os.environ itself takes a microsecond.
_ENVIRONMENT: dict[bytes, bytes] = vars(os.environ)["_data"]


def wanted() -> bool:
    """Whether the environment asks for these checks."""
    return _ENVIRONMENT.get(b"FLASHINFER_LIKE_CHECK", b"0") not in (b"0", b"")


def check(arguments: Sequence[Any], options: Options, host_offsets: HostOffsets | None) -> None:
    """Raise ValueError for the first mistake found. Nothing can be read during graph capture."""
    tensors = dict(zip(TENSORS, arguments, strict=False))
    if tensors["q"].is_cuda and torch.cuda.is_current_stream_capturing():
        return
    offsets = _offsets(tensors, host_offsets)
    _check_gates(tensors, options, slice(offsets[0], offsets[-1]))
    lengths = [end - start for start, end in pairwise(offsets)]
    slots = Slots(tensors)
    _claim_states(tensors, lengths, slots)
    if options.checkpoint_every_n_tokens:
        _claim_checkpoints(tensors, lengths, options.checkpoint_every_n_tokens, slots)


def check_offsets(name: str, offsets: Sequence[int], tokens: int) -> None:
    """Refuse offsets that fall, or lie outside the tokens."""
    for index, (floor, offset) in enumerate(pairwise([0, *offsets])):
        if not floor <= offset <= tokens:
            raise ValueError(
                f"{name}[{index}] is {offset}; it must lie between {floor} and the token "
                f"count, {tokens}"
            )


def _offsets(tensors: Tensors, host_offsets: HostOffsets | None) -> list[int]:
    tokens = len(tensors["q"])
    if tensors["cu_seqlens"] is None:
        return [0, tokens]
    offsets: list[int] = tensors["cu_seqlens"].tolist()
    check_offsets("cu_seqlens", offsets, tokens)
    for index, copy in enumerate(() if host_offsets is None else host_offsets):
        if copy != offsets[index]:
            raise ValueError(
                f"cu_seqlens_cpu[{index}] is {int(copy)}; it must equal cu_seqlens[{index}], "
                f"{offsets[index]}"
            )
    return offsets


def _check_gates(tensors: Tensors, options: Options, rows: slice) -> None:
    def require(name: str, low: float, high: float, hint: str = "") -> None:
        if tensors[name] is None:
            return
        values = tensors[name][rows]
        outside = (~((values >= low) & (values <= high))).nonzero()
        if len(outside):
            row, head = outside[0].tolist()
            raise ValueError(
                f"{name}[{rows.start + row}, {head}] is {values[row, head].item():g}; "
                f"it must lie in [{low:g}, {high:g}]{hint}"
            )

    if options.use_gate_in_kernel:
        require("g", -torch.inf, torch.inf)
    elif options.gate_domain == "log":
        require("g", -torch.inf, 0, ". For linear gates pass gate_domain='linear'")
    else:
        require("g", 0, 1, ". For log gates pass gate_domain='log'")
    if options.beta_is_logit:
        require("beta", -torch.inf, torch.inf)
    else:
        require("beta", 0, 2, ". For logits pass beta_is_logit=True")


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
        states = self._tensors[pool]
        if states is None or slot == -1:
            return None
        if not 0 <= slot < len(states):
            raise ValueError(
                f"{source} names slot {slot}; it must be -1 or one of {pool}'s {len(states)} slots"
            )
        return int(states.data_ptr() + slot * states.stride(0) * states.itemsize)


def _values(tensors: Tensors, name: str, default: Sequence[int]) -> Sequence[int]:
    return default if tensors[name] is None else tensors[name].tolist()


def _claim_states(tensors: Tensors, lengths: list[int], slots: Slots) -> None:
    def source(sequence: int, *names: str) -> str:
        given = (f"{name}[{sequence}]" for name in names if tensors[name] is not None)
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
    rows = _values(tensors, "checkpoint_state_indices", range(len(tensors["state_checkpoints"])))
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
