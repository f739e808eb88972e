"""The plan for the backward pass of a prefill."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from flashinfer_like.dispatch import limits
from flashinfer_like.dispatch.gdn import hopper
from flashinfer_like.dispatch.gdn.routes import Choice
from flashinfer_like.dispatch.types import CHUNK, CpuArgs, Device, PrefillShape, UseCp, divide_up

_WINDOW = 2 * CHUNK
_ROW_BYTES = 2 * limits.HOPPER_HEAD_SIZE
_SCRATCH_BYTES = 64 * _WINDOW  # of a block of the windows' kernel


class BackwardPlan(NamedTuple):
    """Which payload module runs a backward pass, and how."""

    module: str
    variant: str
    workspace_bytes: int
    launch_args: tuple[int, ...]  # the module's own trailing launcher arguments


class LaunchArgs(NamedTuple):
    """The Hopper launcher's trailing arguments. All but the last two are those of each scan."""

    blocks: int
    team_heads: int
    segment_chunks: int
    shortest_part: int
    job_cost: int
    output_cost: int
    summary_cost: int
    device_chooses: bool
    bytes_per_us: int
    scan_bytes: int  # of the space that they use in turn
    window_blocks: int


class _Scan(hopper.Route):
    summary_jobs = 2  # in the reverse scan


def check_backward(device: Device, key_dim: int, value_dim: int) -> None:
    """Refuse a card or a head size that has a forward pass, but no backward pass."""
    size = limits.HOPPER_HEAD_SIZE
    if device.arch != "cpu" and (device.arch, key_dim, value_dim) != ("sm_90a", size, size):
        raise ValueError(
            f"a gradient is wanted on {device.arch} with head sizes {key_dim} and {value_dim}; "
            f"training runs on the CPU, and on sm_90a with head size {size}. "
            "For inference, use torch.no_grad()"
        )


def plan_backward(
    shape: PrefillShape,
    device: Device,
    use_cp: UseCp = "auto",
    cp_chunk_len: int | None = None,
    batch_invariant: bool = False,
) -> BackwardPlan:
    """Choose the module for a backward pass, or raise if it lies outside the limits.

    The last three are the forward call's. No hint plays a part: the device reads the lengths.
    """
    limits.check_counts(shape)
    limits.check_heads(shape.q_heads, shape.k_heads, shape.v_heads)
    limits.check_formats(shape.dtype, shape.key_dim, shape.value_dim, device)
    limits.check_route(use_cp, cp_chunk_len)
    check_backward(device, shape.key_dim, shape.value_dim)
    if device.arch == "cpu":
        # The launcher can read the lengths, so it sizes its own scratch space.
        return BackwardPlan("gdn_backward_cpu", "default", 0, CpuArgs(device.processors))
    limits.check_cuda_size(shape, shape.heads)

    shape = replace(shape, max_seqlen=shape.tokens)
    route = _route(replace(shape, tokens=0, sequences=0, max_seqlen=0), device)
    team, chunks = route.teams[0], shape.tokens // CHUNK
    chooses = 2 * team.heads <= route.sms
    if batch_invariant or not use_cp:
        segment = chunks + 2  # which no sequence reaches
    elif cp_chunk_len:
        segment, chooses = cp_chunk_len // CHUNK, False
    else:
        segment = route.within_workspace(shape, chunks // team.most_segments + 1)
    scan = route.build(shape, Choice(team.heads, False, segment, is_open=chooses), chooses)
    given = hopper.LaunchArgs._make(scan.launch_args)._asdict()
    arguments = LaunchArgs._make(
        [
            *(given[name] for name in LaunchArgs._fields[:-2]),
            scan.workspace_bytes,
            device.processors,
        ]
    )
    return BackwardPlan("gdn_backward_hopper", shape.dtype, _workspace(shape, arguments), arguments)


@lru_cache(maxsize=64)
def _route(heads: PrefillShape, device: Device) -> _Scan:
    return _Scan(heads, device, cp=True)


def _workspace(shape: PrefillShape, arguments: LaunchArgs) -> int:
    rows = shape.tokens * shape.heads * _ROW_BYTES
    states = (shape.tokens // _WINDOW + shape.sequences) * shape.heads * shape.key_dim * _ROW_BYTES
    # U and the scans' space lie in the gradients of q and k, where those have room.
    parts = [states] * 2 + [rows] * ((shape.q_heads < shape.heads) + (shape.v_heads < shape.heads))
    if arguments.scan_bytes > shape.tokens * shape.k_heads * _ROW_BYTES:
        parts.append(arguments.scan_bytes)
    parts.append(8 * (12 * arguments.blocks + 3))  # the replay's own flags
    parts += [arguments.window_blocks * size for size in (_SCRATCH_BYTES, 8 * shape.heads)]
    return sum(256 * divide_up(part, 256) for part in parts)
