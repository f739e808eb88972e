"""Calls of `recurrent_kda` that take a token at a time, checked by the rules of GDN's steps."""

import torch

from flashinfer_like import recurrent_kda
from harness import kda, steps

PER_TOKEN = ("q", "k", "v", "g", "beta", "output")
_GATES = ("A_log", "dt_bias", "lower_bound", "use_gate_in_kernel", "beta_is_logit")
_OPTIONS = (*_GATES, "scale", "use_qk_l2norm_in_kernel")


def ragged(target, lengths, slots=None, state=torch.float32, raw=True, **more):
    """Keywords for a call that updates slots 0, 1 and so on in place."""
    problem = target.problem("kda", lengths, **{"heads": (1, 2)} | more)
    problem |= target.raw_gates(problem) if raw else {"use_qk_l2norm_in_kernel": False}
    pool = target.pool(problem, len(lengths) + 1 if slots is None else slots, state)
    del problem["output_state"]
    return problem | {
        **{name: problem[name][None] for name in PER_TOKEN},
        "initial_state": pool,
        "ssm_state_indices": target.tensor(range(len(lengths))),
        "token_counts": target.tensor(lengths),  # Or it would be a prefill.
    }


def dense(target, sequences=2, tokens=4, slots=None, **more):
    call = ragged(target, [tokens] * sequences, slots, **more)
    del call["cu_seqlens"]
    return call | {name: call[name][0].unflatten(0, (sequences, tokens)) for name in PER_TOKEN}


def _options(call):
    return {name: call[name] for name in _OPTIONS if name in call}


def _in_float64(call, inputs, state):
    token = {name: x[None] for name, x in zip(PER_TOKEN, inputs, strict=False)}
    options = {"use_qk_l2norm_in_kernel": True} | _options(call)
    output, state = kda.solve(token | options | {"initial_state": state[None]})
    return output[0], state[0]


def _by_one_token(call, inputs, state):
    state = state[None].float().clone()
    token = (x[None, None] for x in inputs)
    return recurrent_kda(*token, initial_state=state, **_options(call))[0][0, 0], state[0]


def verify(call, run=None, exact=False):
    """As `steps.verify`."""
    theirs = call | {"a": call["g"], "b": call["beta"]}
    if call.get("ssm_state_indices") is None:
        sequences = len(call["cu_seqlens"]) - 1 if "cu_seqlens" in call else len(call["q"])
        theirs["initial_state_indices"] = torch.arange(sequences)
    elif call["ssm_state_indices"].ndim == 1:
        theirs["initial_state_indices"] = theirs.pop("ssm_state_indices")
    advance = _by_one_token if exact else _in_float64
    return steps.verify(theirs, run or (lambda: recurrent_kda(**call)), exact, advance)
