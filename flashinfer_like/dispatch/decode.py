"""The plans for one token, or a few, of each sequence."""

from bisect import bisect
from dataclasses import dataclass
from typing import NamedTuple

from flashinfer_like.dispatch import limits, winners
from flashinfer_like.dispatch.entries import DecodeWinner, StepsWinner
from flashinfer_like.dispatch.types import CpuArgs, Device, divide_up, quick_init

MAX_CUDA_STATES = 2**25
_TILED_SIZE = 128  # The kernel for other head sizes has one tiling.
_PASSES = [DecodeWinner(1), DecodeWinner(2)]
_PARTS = [StepsWinner(4), StepsWinner(2), StepsWinner(1)]


@quick_init
@dataclass(frozen=True)
class DecodeShape:
    """All that the host knows about the size of a decode step."""

    sequences: int
    key_heads: int  # of q and k
    heads: int  # of v, the output and the state
    key_dim: int
    value_dim: int
    dtype: str  # of q, k and v: "bf16", "fp16" or "fp32"


@quick_init
@dataclass(frozen=True)
class DecodePlan:
    """Which payload module runs a decode step, and how."""

    module: str
    variant: str
    launch_args: tuple[int, ...]  # the module's own trailing launcher arguments
    workspace_bytes: int = 0


class LaunchArgs(NamedTuple):
    """The CUDA launcher's trailing arguments."""

    passes: int  # rows of a dense fp32 state that a thread takes


class StepsArgs(NamedTuple):
    """The same for several tokens a step."""

    parts: int  # blocks that share a dense state


def plan_decode(shape: DecodeShape, device: Device) -> DecodePlan:
    """Choose the module and tiling for a decode step, or raise if it lies outside the limits.

    Few passes spread a small batch over the card; more share out the work on q, k and the gates.
    The results have the same bits either way.
    """
    _check(shape, device)
    if device.arch == "cpu":
        return DecodePlan("gdn_decode_cpu", "default", CpuArgs(device.processors))
    passes = _choose([1, 2], [device.tuning.decode.two_passes], shape, device)
    if device.winners:
        key = winners.key_for(device, "gdn_decode", shape.dtype, _geometry(shape), shape.sequences)
        (passes,) = winners.follow(device, key, lambda: _PASSES * _is_tiled(shape)) or (passes,)
    return DecodePlan("gdn_decode_cuda", shape.dtype, LaunchArgs(passes))


def plan_steps(
    module: str,
    shape: DecodeShape,
    device: Device,
    keeps_states: bool = False,
    wide: bool = False,
    tokens: int = 0,
) -> DecodePlan:
    """The same for several tokens a step. Memory bounds one that keeps every token's state.

    If those states are `wide`, in fp32, a large batch goes back to many small blocks. `tokens`,
    of all sequences, only selects a tuned entry.
    """
    _check(shape, device)
    if device.arch == "cpu":
        return DecodePlan(f"{module}_cpu", "default", CpuArgs(device.processors))
    figures = device.tuning.decode
    parts = _choose([4, 2, 1], [figures.two_parts, figures.one_part], shape, device)
    if keeps_states and not device.pick:
        many = shape.sequences * shape.heads >= figures.streaming * device.processors
        parts = 4 if wide and many else max(parts, 2)
    if device.winners:
        geometry = *_geometry(shape), keeps_states, wide
        counts = divide_up(tokens, shape.sequences or 1), shape.sequences
        key = winners.key_for(device, module, shape.dtype, geometry, *counts)
        (parts,) = winners.follow(device, key, lambda: _PARTS * _is_tiled(shape)) or (parts,)
    return DecodePlan(f"{module}_cuda", shape.dtype, StepsArgs(parts))


def _geometry(shape: DecodeShape) -> tuple[int, ...]:
    return shape.key_heads, shape.heads, shape.key_dim, shape.value_dim


def _is_tiled(shape: DecodeShape) -> bool:
    return shape.key_dim == shape.value_dim == _TILED_SIZE


def _choose(choices: list[int], bounds: list[float], shape: DecodeShape, device: Device) -> int:
    if device.pick:
        return int(device.pick(choices))
    return choices[bisect(bounds, shape.sequences * shape.heads / device.processors)]


def _check(shape: DecodeShape, device: Device) -> None:
    if min(shape.key_heads, shape.heads) < 1 or shape.heads % shape.key_heads:
        raise ValueError(
            f"q and k have {shape.key_heads} heads and v has {shape.heads}; "
            "v must have a whole multiple of theirs, and at least one"
        )
    limits.check_formats(shape.dtype, shape.key_dim, shape.value_dim, device)
    if device.arch != "cpu" and shape.sequences * shape.heads > MAX_CUDA_STATES:
        raise ValueError(
            f"the call has {shape.sequences} sequences of {shape.heads} heads; "
            f"CUDA supports a product up to {MAX_CUDA_STATES}, so split the batch"
        )
