"""The plan for attention's backward pass."""

from functools import partial
from itertools import product
from typing import NamedTuple

from flashinfer_like.dispatch import winners
from flashinfer_like.dispatch.attention import (
    MAX_COUNT,
    RECORD_BYTES,
    AttentionPlan,
    AttentionShape,
    check_shape,
    tuning_key,
)
from flashinfer_like.dispatch.entries import AttentionBackwardWinner
from flashinfer_like.dispatch.types import CpuArgs, Device

_PORTABLE_KEYS = 64  # in a job
_TIERS = 3  # entries for each sequence in the keys' schedule


class BackwardArgs(NamedTuple):
    """The CUDA launchers' trailing arguments."""

    blocks: int  # persistent ones
    section_bytes: int  # of K and V, that the jobs for dQ work on together
    section_jobs: int  # the fewest jobs of keys that work on their KV heads together
    head_parts: int  # how many jobs share the query heads of a block of keys
    one_pass: bool  # The jobs for dK and dV also add to dQ, in no fixed order.


def plan_attention_backward(
    shape: AttentionShape, device: Device, deterministic: bool = True
) -> AttentionPlan:
    """Choose the module, its tiles and its passes. Only a deterministic plan ignores the batch."""
    check_shape(shape, device)
    if device.arch == "cpu":
        return AttentionPlan("attention_backward_cpu", "default", 0, CpuArgs(device.processors))
    figures = device.tuning.attention_backward
    module, variant, keys = "attention_backward_portable", shape.dtype, _PORTABLE_KEYS
    blocks, summed_columns, one_pass = device.processors * figures.portable_blocks, 0, False
    for tile in figures.tiles if shape.dtype != "fp32" else ():
        if tile.head_dim >= shape.head_dim and tile.value_dim >= shape.values:
            module, variant = "attention_backward_hopper", f"{shape.dtype}_{tile.name}"
            keys, blocks = tile.rows, device.processors
            if tile.one_pass_keys > 0 and not deterministic:
                summed_columns = tile.head_dim
                one_pass = shape.k_tokens >= tile.one_pass_keys * shape.sequences
            break

    jobs = (shape.k_tokens // keys + shape.sequences) * shape.kv_heads
    if jobs > MAX_COUNT:
        raise ValueError(
            f"the call has {shape.k_tokens} keys, {shape.sequences} sequences and {shape.kv_heads} "
            f"KV heads; CUDA supports (keys / {keys} + sequences) * KV heads up to {MAX_COUNT}"
        )
    wanted = blocks * (figures.one_pass_waves if one_pass else figures.waves)
    group = shape.heads // shape.kv_heads
    parts = 1 if deterministic else min(-int(-wanted // max(jobs, 1)), group)
    sections = device.tuning.attention.section_bytes, max(int(figures.section_waves * blocks), 1)
    if device.winners:
        # Each part takes workspace, so there are no more than one pass would have.
        most = min(-int(-blocks * figures.one_pass_waves // max(jobs, 1)), group)
        candidates = partial(_candidates, blocks, 1 if deterministic else most, summed_columns > 0)
        key = tuning_key("attention_backward", shape, device, deterministic)
        if winner := winners.follow(device, key, candidates):
            sections = winner.section_mib << 20, winner.section_jobs
            parts, one_pass = winner.head_parts, winner.one_pass

    rows = shape.q_tokens * shape.heads
    workspace = RECORD_BYTES * ((_TIERS + 1) * shape.sequences + 2) + 16 * -(-rows // 2)
    workspace += 4 * rows * summed_columns * one_pass
    if parts > 1:
        workspace += 4 * parts * shape.k_tokens * shape.kv_heads * (shape.head_dim + shape.values)
    launch_args = BackwardArgs(blocks, *sections, parts, one_pass)
    return AttentionPlan(module, variant, workspace, launch_args)


def _candidates(blocks: int, most_parts: int, has_one_pass: bool) -> list[AttentionBackwardWinner]:
    """The two sections only order the jobs, so they change no bit."""
    jobs = max(3 * blocks // 4, 1), 3 * blocks // 2, 3 * blocks
    sections = [(16, count) for count in jobs] + [(8, jobs[1]), (32, jobs[1])]
    parts = [1 << power for power in range(most_parts.bit_length())]
    return [
        AttentionBackwardWinner(*section, count, one_pass)
        for section, count, one_pass in product(sections, parts, (False, True)[: 1 + has_one_pass])
    ]
