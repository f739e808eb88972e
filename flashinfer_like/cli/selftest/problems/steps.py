"""Decode and speculation by GDN and KDA, on a pool of states."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

import flashinfer_like
from flashinfer_like.cli.selftest import problems
from flashinfer_like.cli.selftest.comparison import Bound
from flashinfer_like.cli.selftest.problems import FP32_ERROR, Draw, Problem, indices, rules

_SLOTS = (4, -1, 0, 6, 2)
_TREE = (-1, 0, 0, 2, 1)  # each draft's parent
_BUFFER = "intermediate_states_buffer"


def chain(
    draw: Draw,
    rule: str,
    tokens: int = 1,
    sizes: tuple[int, int] = (128, 128),
    state: torch.dtype = torch.float32,
    stochastic: bool = False,
) -> Problem:
    """Each sequence takes its tokens and updates its slot. One has no slot."""
    given = rules.inputs(draw, rule, len(_SLOTS) * tokens, (2, 4), sizes, raw=True)
    for name in given.keys() & rules.PER_TOKEN:
        given[name] = given[name].unflatten(0, (len(_SLOTS), tokens))
    given |= {"pool": draw.normal(7, 4, *sizes[::-1], dtype=state), "slots": indices(_SLOTS)}
    if stochastic:
        given["rounding_seed"] = indices(range(len(_SLOTS)))
    # Stochastic rounding may take the further neighbour.
    rounding = stochastic * torch.finfo(state).eps / 2
    results = {"output": Bound(10 * FP32_ERROR), "pool": Bound(FP32_ERROR + rounding)}
    return Problem(partial(_step, rule), partial(_step_exactly, rule), given, results, {})


def tree(draw: Draw, rule: str) -> Problem:
    """Drafts are verified: each one's state goes to a buffer, and the pool stays as it is."""
    problem = chain(draw, rule, len(_TREE))
    shape = len(_SLOTS), len(_TREE), *problem.arguments["pool"].shape[1:]
    drafts = {
        _BUFFER: draw.normal(*shape, dtype=torch.float32),
        "verify_parents": indices([_TREE] * len(_SLOTS)),
    }
    results = problem.results | {"drafts' states": Bound(FP32_ERROR)}
    return problem._replace(arguments=problem.arguments | drafts, results=results)


def key_major(draw: Draw) -> Problem:
    """GDN's decode on states of shape [N, H, K, V]."""
    problem = chain(draw, "gdn")
    own = {"pool": problem.arguments["pool"][: len(_SLOTS)], "slots": indices(range(len(_SLOTS)))}

    def ours(pool: Tensor, **x: Any) -> list[Tensor]:
        gates = x["A_log"], x["g"], x["dt_bias"], x["beta"]
        decode = flashinfer_like.gated_delta_rule_decode
        output, states = decode(x["q"], x["k"], x["v"], pool.mT.contiguous(), *gates)
        return [output, states.mT]

    return problem._replace(ours=ours, arguments=problem.arguments | own)


def _step(rule: str, pool: Tensor, slots: Tensor, **given: Any) -> list[Tensor]:
    kept = [given[_BUFFER]] if _BUFFER in given else []
    given |= {"initial_state": pool, "disable_state_update": bool(kept)}
    if rule == "kda":  # Without counts, several tokens would be a prefill.
        counts = torch.full_like(slots, given["q"].shape[1])
        output = flashinfer_like.recurrent_kda(
            **given, ssm_state_indices=slots, token_counts=counts
        )[0]
        return [output, pool, *kept]
    given = {name: x for name, x in given.items() if name not in rules.FUSED}  # They are always on.
    given |= {"a": given.pop("g"), "b": given.pop("beta"), "initial_state_indices": slots}
    if kept:
        return [*flashinfer_like.gated_delta_rule_mtp(**given), *kept]
    return [*flashinfer_like.gated_delta_rule_decode_pretranspose(state=None, **given)]


def _step_exactly(rule: str, pool: Tensor, slots: Tensor, **given: Any) -> list[Tensor]:
    """At each step every sequence is a prefill of one token."""
    live, outputs = slots >= 0, []
    states = {-1: problems.read_slots(pool, slots)}
    for token in range(given["q"].shape[1]):
        step = {name: given[name][:, token] for name in given.keys() & rules.PER_TOKEN}
        step["initial_state"] = states[_TREE[token] if _BUFFER in given else token - 1]
        step["cu_seqlens"] = range(len(slots) + 1)
        output, states[token] = rules.solve(rule, given | step)
        outputs.append(output * live[:, None, None])
    _, *after = states.values()
    if _BUFFER not in given:
        return [torch.stack(outputs, 1), problems.write_slots(pool, slots, after[-1], live)]
    given[_BUFFER][live] = torch.stack(after, 1)[live]
    return [torch.stack(outputs, 1), pool, given[_BUFFER]]
