"""Prefill by each delta rule, as a model trains it and as an engine serves it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from flashinfer_like.cli.names import PREFILLS
from flashinfer_like.cli.selftest import problems
from flashinfer_like.cli.selftest.comparison import Bound
from flashinfer_like.cli.selftest.problems import RAGGED, Draw, Problem, indices, rules

_CPU_ERROR = 1e-4
_CUDA_ERRORS = {torch.bfloat16: 1e-2, torch.float16: 2e-3}  # Tensor cores round their operands.
_CHECKPOINT_TOKENS = 128


def packed(
    draw: Draw,
    rule: str,
    sizes: tuple[int, int] = (128, 128),
    heads: tuple[int, int] = (2, 4),
    lengths: Sequence[int] = RAGGED,
    raw: bool = False,
    **route: Any,
) -> Problem:
    """States in sequence order, and results that the call allocates."""
    offsets = problems.offsets_of(lengths)
    given = rules.inputs(draw, rule, offsets[-1], heads, sizes, raw)
    per_token = [name for name in rules.PER_TOKEN if name in given]
    given |= {name: problems.padded(given[name]) for name in per_token} | route
    states = draw.normal(len(lengths), max(heads), *sizes[::-1], dtype=torch.float32)
    given |= {"initial_state": states, "cu_seqlens": indices(offsets), "output_final_state": True}
    error = _CPU_ERROR if draw.on_cpu else _CUDA_ERRORS[draw.dtype]
    results = {"output": Bound(error, offsets), "final state": Bound(error)}
    # On tensor cores a gradient is rounded in three kernels, where an output is in one.
    error *= 1 if draw.on_cpu else 2
    gradients = dict.fromkeys(per_token, Bound(error, offsets, by_row=False))
    gradients["initial_state"] = Bound(error)
    gradients |= dict.fromkeys(("A_log", "dt_bias") if raw else (), Bound(error, whole=True))
    return Problem(PREFILLS[rule], lambda **x: rules.solve(rule, x), given, results, gradients)


def forgetful(draw: Draw) -> Problem:
    """One of two heads soon forgets, so KDA replays a few chunks for it instead of a fix-up."""
    problem = packed(draw, "kda", heads=(1, 2), lengths=(1100, 3), use_cp=True, max_seqlen=1100)
    problem.arguments["g"][:, 1] -= 1
    return problem


def pooled(draw: Draw, rule: str, **options: Any) -> Problem:
    """Raw gates, q, k and v as views of one buffer, and states and checkpoints in pools."""
    problem = packed(draw, rule, raw=True, **options)
    state = problem.arguments["initial_state"].shape[1:]
    starts = problems.offsets_of([length // _CHECKPOINT_TOKENS for length in RAGGED])
    given = problem.arguments | {
        "initial_state": draw.normal(8, *state, dtype=torch.float32),
        "state_indices": indices([6, 0, 3, -1, 5, 2]),
        "state_checkpoints": draw.normal(starts[-1] + 1, *state, dtype=torch.float32),
        "checkpoint_cu_starts": indices(starts),
        "checkpoint_every_n_tokens": _CHECKPOINT_TOKENS,
    }
    output, states = problem.results.values()
    results = {"output": output, "pool": states, "checkpoints": states}
    return Problem(partial(_serve, rule), partial(_serve_exactly, rule), given, results, {})


def _serve(rule: str, q: Tensor, k: Tensor, v: Tensor, **given: Any) -> list[Tensor]:
    fused = torch.cat([x.flatten(1) for x in (q, k, v)], 1)
    parts = fused.split_with_sizes([x[0].numel() for x in (q, k, v)], 1)
    views = [part.view(x.shape) for part, x in zip(parts, (q, k, v), strict=True)]
    output, pool = PREFILLS[rule](*views, output_state=given["initial_state"], **given)
    return [output, pool, given["state_checkpoints"]]


def _serve_exactly(rule: str, **given: Any) -> list[Tensor]:
    pool, slots, offsets = given["initial_state"], given["state_indices"], given["cu_seqlens"]
    initial = problems.read_slots(pool, slots)
    output, states = rules.solve(rule, given | {"initial_state": initial})
    checkpoints, row = given["state_checkpoints"], 0
    for state, begin, end in zip(initial, offsets.tolist(), offsets[1:].tolist(), strict=False):
        for stop in range(begin + _CHECKPOINT_TOKENS, end + 1, _CHECKPOINT_TOKENS):
            prefix = {"initial_state": state[None], "cu_seqlens": [begin, stop]}
            checkpoints[row] = rules.solve(rule, given | prefix)[1][0]
            row += 1
    return [output, problems.write_slots(pool, slots, states, offsets.diff() > 0), checkpoints]
