"""The plan for the backward pass of a prefill."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from flashinfer_like.dispatch import backward, limits, types, winners
from flashinfer_like.dispatch.entries import HopperScansWinner
from flashinfer_like.dispatch.gdn import hopper, portable
from flashinfer_like.dispatch.gdn.routes import Choice
from flashinfer_like.dispatch.types import (
    CHUNK,
    BackwardPlan,
    Device,
    PrefillShape,
    UseCp,
    divide_up,
    divisible,
)

_WINDOW = 2 * CHUNK
_REPLAY_WORDS, _ROUND_WORDS = 12, 3  # the replay's own flags: for each block, and for the launch
_SCRATCH_BYTES = 64 * _WINDOW  # of a block of the windows' kernel
_SIDE_BY_SIDE = [HopperScansWinner(False, percent) for percent in (50, 54, 57, 60, 64)]
_IN_TURN = [HopperScansWinner(True, 100)]


class LaunchArgs(NamedTuple):
    """The Hopper launcher's trailing arguments. The first ten are the reverse scan's."""

    blocks: int
    team_heads: int
    segment_chunks: int
    shortest_part: int
    job_cost: int
    output_cost: int
    summary_cost: int
    device_chooses: bool
    bytes_per_us: int
    scan_bytes: int  # of its space, whose cuts' states the replay uses after it
    replay_blocks: int  # The replay has the same plan, but for these two.
    replay_shortest_part: int
    window_blocks: int  # 0 runs only the reverse scan


class _Scan(hopper.Route):
    summary_jobs = 2  # in the reverse scan


def plan_backward(
    shape: PrefillShape,
    device: Device,
    use_cp: UseCp = "auto",
    cp_chunk_len: int | None = None,
    batch_invariant: bool = False,
    backend: str = "auto",
    raw_gates: bool = False,
    reverse_only: bool = False,
) -> BackwardPlan:
    """Choose the module for a backward pass, or raise if it lies outside the limits.

    The options are the forward call's. No hint plays a part: the device reads the lengths.
    """
    limits.check_counts(shape)
    limits.check_heads(shape.q_heads, shape.k_heads, shape.v_heads)
    limits.check_formats(shape.dtype, shape.key_dim, shape.value_dim, device)
    limits.check_route(use_cp, cp_chunk_len)
    if device.arch == "cpu":
        return types.cpu_backward("gdn_backward_cpu", device)
    limits.check_cuda_size(shape, shape.heads)
    if batch_invariant:
        use_cp = False
    if backend == "portable" or not limits.suits_hopper(shape, device):
        figures = backward.tuning_for(device.tuning.portable_scans, shape)
        route = use_cp, cp_chunk_len, reverse_only
        scans = backward.plan_scans("gdn_portable_backward", shape, device, figures, *route)
        workspace = backward.windows_workspace(shape, scans, raw_gates)
        return BackwardPlan("gdn_backward_portable", portable.variant_for(shape), workspace, scans)

    shape = replace(shape, max_seqlen=shape.tokens)
    if reverse_only:  # It has all SMs.
        arguments = _with_cuts(shape, device, cp_chunk_len)._replace(window_blocks=0)
    elif (
        device.winners and not (use_cp and cp_chunk_len) and (won := _tuned(shape, device, use_cp))
    ):
        share = won.reverse_percent / 100
        arguments = (
            _with_cuts(shape, device, None) if won.cuts else _without_cuts(shape, device, share)
        )
    elif use_cp and (cp_chunk_len or _cuts_may_pay(shape, device)):
        arguments = _with_cuts(shape, device, cp_chunk_len)
    else:
        arguments = _without_cuts(shape, device)
    return BackwardPlan("gdn_backward_hopper", shape.dtype, _workspace(shape, arguments), arguments)


def _tuned(shape: PrefillShape, device: Device, use_cp: UseCp) -> HopperScansWinner | None:
    key = backward.tuning_key("gdn_hopper_backward", shape, device, use_cp)
    return winners.follow(device, key, lambda: _SIDE_BY_SIDE + _IN_TURN * bool(use_cp))


def _cuts_may_pay(shape: PrefillShape, device: Device) -> bool:
    """They pay most if one sequence has all the tokens."""
    figures, chunks = device.tuning.backward, shape.tokens // CHUNK
    with_cuts = figures.cuts + chunks * shape.heads * figures.cut_chunk / device.processors
    return with_cuts < chunks * figures.split_chunk


def _with_cuts(shape: PrefillShape, device: Device, cp_chunk_len: int | None) -> LaunchArgs:
    """The scans go in turn, each on all SMs."""
    route = _route(shape, device)
    team = route.teams[0]
    segment = route.within_workspace(shape, shape.tokens // CHUNK // team.most_segments + 1)
    chooses = not cp_chunk_len and 2 * team.heads <= route.sms
    choice = Choice(team.heads, False, cp_chunk_len // CHUNK if cp_chunk_len else segment)
    scan = route.build(shape, choice._replace(is_open=chooses), chooses)
    given = hopper.LaunchArgs._make(scan.launch_args)
    shared = (getattr(given, name) for name in LaunchArgs._fields[:-4])
    return LaunchArgs._make(
        (*shared, scan.workspace_bytes, given.blocks, given.shortest_part, device.processors)
    )


def _without_cuts(shape: PrefillShape, device: Device, share: float | None = None) -> LaunchArgs:
    """The scans go side by side, each on its own pairs of SMs. The reverse one has `share`."""
    jobs, pairs = shape.sequences * shape.heads, device.processors // 2
    if share is None:
        share = device.tuning.backward.reverse_share if 2 * jobs > pairs else 0.5
    route = _route(shape, device._replace(processors=2 * int(pairs * (1 - share)) or 1))
    team = route.teams[0]
    replay_blocks = team.count * team.heads
    spare = 2 * (pairs - divide_up(replay_blocks, 2))
    blocks = max(spare // team.heads * team.heads, replay_blocks)
    chooses = 2 * team.heads <= replay_blocks  # whether to split V
    shortest = route.tuning.shortest_part
    shortest *= divisible(shape, shortest)
    reverse_part, replay_part = (shortest * (jobs << chooses > n) for n in (blocks, replay_blocks))
    unreached = shape.tokens // CHUNK + 2  # The device chooses only from a plan with segments.
    job_cost, output_cost, summary_cost = route.sharing(shape, Choice(team.heads, False, 0))[3]
    return LaunchArgs(
        blocks=blocks,
        team_heads=team.heads,
        segment_chunks=chooses * unreached,
        shortest_part=reverse_part,
        job_cost=job_cost,
        output_cost=output_cost,
        summary_cost=summary_cost,
        device_chooses=chooses,
        bytes_per_us=round(route.tuning.bytes_per_us / 2),
        scan_bytes=hopper.workspace_bytes(blocks, 0, chooses, reverse_part),
        replay_blocks=replay_blocks,
        replay_shortest_part=replay_part,
        window_blocks=device.processors,
    )


def _route(shape: PrefillShape, device: Device) -> _Scan:
    return _route_for_heads(replace(shape, tokens=0, sequences=0, max_seqlen=0), device)


@lru_cache(maxsize=64)
def _route_for_heads(heads: PrefillShape, device: Device) -> _Scan:
    return _Scan(heads, device, cp=True)


def _workspace(shape: PrefillShape, arguments: LaunchArgs) -> int:
    hand_overs = arguments.replay_blocks if arguments.replay_shortest_part else 0
    scans = arguments.scan_bytes + hand_overs * 4 * shape.key_dim * shape.value_dim
    flags = 8 * (_REPLAY_WORDS * arguments.replay_blocks + _ROUND_WORDS)
    windows = (arguments.window_blocks * size for size in (_SCRATCH_BYTES, 8 * shape.heads))
    return backward.workspace_bytes(shape, _WINDOW, scans, (flags, *windows))
