"""Decode steps for a GDN target, and their check as prefills of one token."""

import torch

from flashinfer_like.gdn_decode import gated_delta_rule_decode_pretranspose as decode
from harness import oracle
from harness.targets import DirtyMemory

# Every backend computes in fp32. The oracle adds the rounding of what is stored.
TOLERANCE = 1e-5
PER_TOKEN = {"q": "q", "k": "k", "v": "v", "a": "g", "b": "beta", "output": "output"}


def step(
    target, reads=(2, 0), slots=3, heads=None, dtype=torch.bfloat16, state=torch.float32, **more
):
    """Keywords for a call on a pool."""
    problem = target.problem([1] * len(reads), heads, dtype, **more)
    problem |= target.raw_gates(problem)
    return {name: problem[theirs][:, None] for name, theirs in PER_TOKEN.items()} | {
        "state": None,
        "A_log": problem["A_log"],
        "dt_bias": problem["dt_bias"],
        "initial_state": target.pool(problem, slots, state),
        "initial_state_indices": target.tensor(reads),
    }


def without_pool(call):
    return call | {
        "state": call["initial_state"][: len(call["q"])],
        "initial_state": None,
        "initial_state_indices": None,
    }


def states_of(call):
    return call["initial_state"] if call["state"] is None else call["state"]


def as_prefill(call):
    """The same step in prefill's terms, except that prefill computes skipped rows' outputs."""
    states, count = states_of(call), len(call["q"])
    reads, writes = call["initial_state_indices"], call.get("output_state_indices")
    reads = torch.arange(count, device=states.device) if reads is None else reads.long()
    skipped = (reads < 0) | (reads >= len(states))
    problem = {
        theirs: call[name][:, 0] for name, theirs in PER_TOKEN.items() if call[name] is not None
    }
    return skipped, problem | {
        "cu_seqlens": torch.arange(count + 1, device=states.device),
        "initial_state": states,
        "output_state": states,
        "state_indices": reads,
        "output_state_indices": (reads if writes is None else writes.long()).where(~skipped, -1),
        "scale": call.get("scale"),
        "use_qk_l2norm_in_kernel": call.get("use_qk_l2norm", True),
        "use_gate_in_kernel": True,
        "A_log": call["A_log"],
        "dt_bias": call["dt_bias"],
        "beta_is_logit": True,
    }


def verify(call, run=None):
    """Make the call, or `run` it, and check all that it must write and must leave alone."""
    skipped, problem = as_prefill(call)
    expectation = oracle.Expectation(problem, TOLERANCE)
    expectation.expect_zero_rows(skipped)
    if run:
        output, states = run()
    else:
        with DirtyMemory():
            output, states = decode(**call)
    assert states is states_of(call) and output.shape == call["v"].shape
    assert call["output"] is None or output is call["output"]
    assert not output[skipped].any()
    expectation.check(problem.get("output", output[:, 0]))
    return output
