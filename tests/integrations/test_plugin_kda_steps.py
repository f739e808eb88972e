"""The plugins' KDA decode and verification, with each engine's layouts and no engine."""

from unittest import mock

import pytest
import torch

from flashinfer_like.integrations import _engine_kda_steps as hooks
from harness import kda_steps, oracle, steps
from harness.kda import KdaTarget
from harness.targets import on

HEADS = {"heads": (2, 2)}


def _decode(target, slots, bound):
    """The call that is meant, and the convolution's output, whose rows have more after v."""
    call = kda_steps.dense(target, len(slots), 1, 4, **HEADS)
    call |= {"token_counts": None, "ssm_state_indices": target.tensor(slots), "lower_bound": bound}
    mixed = torch.cat([call[name].flatten(1) for name in "qkvv"], 1)
    return call, mixed[:, : -call["v"][0].numel()]


def _parameters(call):
    flat = {"A_log": call["A_log"], "dt_bias": call["dt_bias"].flatten()}
    return flat | {"lower_bound": call["lower_bound"]}


def vllm_decode(target, bound):
    """The slots are a column of the block table, and slot 0 is padding."""
    call, mixed = _decode(target, [3, 0, 1], bound)
    given = _parameters(call) | {"mixed_qkv": mixed, "initial_state": call["initial_state"]}
    given |= {"raw_g": call["g"].transpose(0, 1), "raw_beta": call["beta"].transpose(0, 1)}
    given["state_indices"] = call["ssm_state_indices"][:, None].repeat(1, 2)[:, 0]

    def run():
        output, pool = hooks.vllm_decode(**given)
        return output.transpose(0, 1), pool

    return call | {"output": None, "null_block_id": 0}, run


def vllm_verify(target, bound):
    """The tables have a spare row, one sequence is padding, and another is empty."""
    call = kda_steps.ragged(target, [3, 2, 2, 0], 7, **HEADS)
    table = target.tensor([[3, 4, 6], [0, 0, 0], [1, 2, 5], [0, 0, 0], [0, 0, 0]])
    call |= {"ssm_state_indices": table, "num_accepted_tokens": target.tensor([2, 1, 3, 1, 1])}
    call |= {"token_counts": None, "null_block_id": 0, "lower_bound": bound}
    same = "q", "k", "v", "initial_state", "cu_seqlens", "ssm_state_indices", "num_accepted_tokens"
    given = _parameters(call) | {name: call[name] for name in same}
    given |= {"raw_g": call["g"], "raw_beta": call["beta"], "out": call["output"]}
    return call, lambda: hooks.vllm_verify(**given)


def _sglang_keywords(call):
    given = _parameters(call) | {"A_log": call["A_log"].view(1, 1, -1, 1)}
    return given | {"ssm_states": call["initial_state"], "cache_indices": call["ssm_state_indices"]}


def sglang_decode(target, bound, theirs=None, **more):
    """The gate is flat, and slot -1 is padding."""
    call, mixed = _decode(target, [2, -1, 0], bound)
    call |= {"output": None, "scale": 0.3}
    gates = call["g"].flatten(1), call["beta"].transpose(0, 1)
    given = _sglang_keywords(call) | {"scale": 0.3, "replayssm_d": None} | more

    def run():
        output = hooks.sglang_decode(theirs, mixed, *gates, **given)
        return output.transpose(0, 1), call["initial_state"]

    return call, run


def sglang_verify(target, bound, theirs=None, **more):
    """A fork, a padded sequence and a chain."""
    call = kda_steps.ragged(target, [3, 3, 3], **HEADS)
    call = steps.with_buffer(target, call, 3, rows=4) | {
        "output": None,
        "token_counts": None,
        "lower_bound": bound,
        "disable_state_update": True,
        "ssm_state_indices": target.tensor([2, -1, 0]),
        "intermediate_state_indices": target.tensor([2, 0, 1, 3]),
        "verify_parents": target.tensor([[0, 0, 0], [0, 0, 0], [0, 0, 1]]),
    }
    same = "q", "k", "v", steps.BUFFER, "intermediate_state_indices"
    given = _sglang_keywords(call) | {name: call[name] for name in same}
    given |= {"a": call["g"][0].flatten(1), "b": call["beta"], "cache_ring": False}
    given |= {"query_start_loc": call["cu_seqlens"]}
    given |= {"retrieve_parent_token": call["verify_parents"]} | more
    return call, lambda: (hooks.sglang_verify(theirs, **given), call["initial_state"])


FORMS = pytest.mark.parametrize("form", [vllm_decode, vllm_verify, sglang_decode, sglang_verify])


@on("cpu", "model", "cuda")
@FORMS
@pytest.mark.parametrize(("bound", "checked"), [(None, ""), (-5.0, "1")])
def test_an_engines_step(target, form, bound, checked, monkeypatch):
    monkeypatch.setenv("FLASHINFER_LIKE_CHECK", checked)
    kda_steps.verify(*form(KdaTarget(target.backend, 0), bound))


@on("cuda")
@FORMS
def test_a_step_is_captured_in_a_graph(target, form):
    (eager, run), (captured, capture) = (form(KdaTarget("cuda", 0), None) for _ in range(2))
    expected, graph = run(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = capture()
    graph.replay()
    oracle.assert_same_bits(found, expected)
    if steps.BUFFER in eager:
        oracle.assert_same_bits([captured[steps.BUFFER]], [eager[steps.BUFFER]])


@on("cpu", "cuda")
def test_vllms_decode_writes_a_given_output(target):
    call, mixed = _decode(KdaTarget(target.backend, 0), [3, 1], None)
    given = {"raw_g": call["g"], "raw_beta": call["beta"], "out": call["output"].transpose(0, 1)}
    given |= {"initial_state": call["initial_state"], "state_indices": call["ssm_state_indices"]}
    given |= _parameters(call)
    kda_steps.verify(call, lambda: (call["output"], hooks.vllm_decode(mixed_qkv=mixed, **given)[1]))


@pytest.mark.parametrize(
    ("form", "change"),
    [
        (sglang_decode, {"replayssm_d": torch.zeros(1)}),
        (sglang_verify, {"cache_ring": True}),
        (sglang_verify, {steps.BUFFER: None}),
        (sglang_verify, {"a": torch.zeros(12, 9)}),
    ],
    ids=["replay", "ring", "no buffer", "trimmed gate"],
)
def test_sglang_keeps_a_step_that_asks_for_more(form, change):
    theirs = mock.Mock()
    call, run = form(KdaTarget("cpu", 0), None, theirs, **change)
    untouched = oracle.Untouched(call)
    run()
    untouched.check({})
    assert all(theirs.call_args.kwargs[name] is value for name, value in change.items())
