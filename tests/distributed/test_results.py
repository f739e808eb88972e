"""Outputs, states and every gradient, against one process and float64."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import flashinfer_like
from flashinfer_like._core import runtime
from flashinfer_like.conv import reference as conv_reference
from flashinfer_like.reference import relative_error
from flashinfer_like.residuals.reference import with_gradients
from harness import gradients, oracle
from harness.calls import as_tuple
from harness.layer import LayerTarget
from harness.ranks import PER_TOKEN, function_for, own_part, step
from harness.targets import on

RULES = on("cpu", "cpu-kda", "cuda", "cuda-portable", "cuda-portable-kda")
ONE_RULE = on("cpu", "cuda")
# In twelfths of the tokens, so that 1 to 4 ranks all have equal slices.
LAYOUTS = {
    "one long": [12],
    "on the edges": [3, 0, 1, 2, 0, 0, 3, 3, 0],
    "anywhere": [0.1, 7.3, 0, 0.2, 0.1, 3.9],
}


def lengths_of(target, layout):
    """The lengths, and the padding after them."""
    unit = target.pick(10, cuda=200)
    lengths = [round(unit * share) for share in LAYOUTS[layout]]
    return lengths, 12 * unit - sum(lengths)


def verify(target, function, problem):
    """Holds the results to float64 and to one process, and the gradients to float64."""
    target.verify(problem, lambda: function(**problem))
    tolerance = 2 * target.tolerance(problem["q"].dtype)
    found, alone = as_tuple(function(**problem)), as_tuple(gradients.prefill(**problem))
    for ours, theirs in zip(found, alone, strict=True):
        assert ours.dtype == theirs.dtype and relative_error(ours, theirs) <= tolerance
    return gradients.verify(target, problem, function=function)


@RULES
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_a_delta_rule_with_states_and_fused_options(target, ranks, count, layout):
    lengths, padding = lengths_of(target, layout)
    problem = gradients.posed(target, lengths, padding=padding, raw=count % 2 == 0)
    verify(target, ranks.joined(count, target.backend), problem)


@RULES
@pytest.mark.parametrize("heads", [(2, 2), (4, 2)], ids=str)
def test_one_sequence_with_no_decay_and_no_states(target, ranks, heads):
    problem = gradients.posed(target, [target.pick(200, cuda=4400)], heads)
    problem |= {"initial_state": None, "output_final_state": False, "cu_seqlens": None}
    # With small updates, the first rank's tokens still reach the last one's.
    problem |= {"g": None, "beta": problem["beta"] / target.pick(8, cuda=32)}
    verify(target, ranks.joined(4, target.backend), problem)


@ONE_RULE
def test_sequences_that_start_afresh_and_padding_in_front(target, ranks):
    problem = gradients.posed(target, [50, 45, 25])
    problem["cu_seqlens"][0] = 35
    problem["has_initial_state"] = target.tensor([True, False, True], torch.bool)
    problem["initial_state"][1] = torch.nan
    function = ranks.joined(4, target.backend)
    gradients.verify(target, problem, function=function)
    for ours, theirs in zip(function(**problem), gradients.prefill(**problem), strict=True):
        assert relative_error(ours, theirs) <= target.tolerance(problem["q"].dtype)


def in_pieces(group, problem, grads):
    with runtime.steered(processors=8):
        return step(group, problem, grads)


@on("cpu", "cpu-kda", "model", "model-portable-kda", "cuda", "cuda-portable-kda")
@pytest.mark.parametrize("lengths", [[3, 0, 1537, 2], [300, 700, 542]], ids=["covered", "not"])
def test_a_middle_rank_runs_in_pieces(target, ranks, lengths):
    problem = gradients.posed(target, lengths, (1, 1), sizes=(16, 24))
    problem["g"] = problem["g"] ** 0.1 if target.rule == "gdn" else problem["g"] / 100
    problem["beta"] /= 16
    function = ranks.joined(3, target.backend, in_pieces if target.backend == "cpu" else step)
    if target.backend == "cpu":
        verify(target, function, problem)
        return
    grads = [
        target.normal(1542, 1, 128, dtype=torch.bfloat16),
        target.normal(len(lengths), 1, 128, 128),
    ]
    expected = gradients.in_float32(problem, grads)
    for name, grad in gradients.differentiate(problem, grads, function).items():
        assert relative_error(grad, expected[name]) <= 2 * target.tolerance(torch.bfloat16), name


@on("cpu", "cpu-kda")
@settings(max_examples=12)
@given(data=st.data())
def test_any_offsets(target, ranks, data):
    target.seed(0)
    count, tokens = data.draw(st.integers(2, 4)), data.draw(st.integers(1, 4))
    offsets = data.draw(st.lists(st.integers(-1, count * tokens + 1), min_size=2, max_size=6))
    problem = gradients.posed(target, [0] * (len(offsets) - 1), (1, 1), padding=count * tokens)
    problem["cu_seqlens"] = target.tensor(sorted(offsets) if data.draw(st.booleans()) else offsets)
    assert_as_in_one_process(target, ranks.joined(count), gradients.prefill, problem, 1e-5)


def posed_conv(target, lengths, padding=0, width=4):
    layer = LayerTarget(target.backend, 0)
    dtype = target.pick(torch.bfloat16, cpu=torch.float32)
    problem = layer.conv(lengths, target.pick(8, cuda=264), width, dtype, padding)
    del problem["output"], problem["output_state"]
    return problem


def results_and_gradients(target, function, problem, dtype=None):
    """With the same gradients for the results on every call."""
    names = [n for n, x in problem.items() if torch.is_tensor(x) and x.is_floating_point()]
    inputs = [problem[name].to(dtype) for name in names]

    def call(*leaves):
        return as_tuple(function(**problem | dict(zip(names, leaves, strict=True))))

    target.seed(1)
    grads = [target.normal(*x.shape).bfloat16().to(x.dtype) for x in call(*inputs)]
    return with_gradients(call, inputs, grads)


def assert_as_in_one_process(target, function, plain, problem, tolerance, dtype=None):
    found = results_and_gradients(target, function, problem)
    for ours, theirs in zip(
        found, results_and_gradients(target, plain, problem, dtype), strict=True
    ):
        assert ours.shape == theirs.shape and (dtype or ours.dtype == theirs.dtype)
        assert (ours.double() - theirs).norm() <= tolerance * theirs.norm()


def convolved(x, weight, bias, cu_seqlens, initial_state, output_final_state):
    return conv_reference.causal_conv1d(x, weight, bias, initial_state, offsets=cu_seqlens.tolist())


@ONE_RULE
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_the_convolution(target, ranks, count, layout):
    problem = posed_conv(target, *lengths_of(target, layout))
    function = ranks.joined(count, target.backend)
    oracle.assert_same_bits(function(**problem), flashinfer_like.causal_conv1d(**problem))
    tolerance = target.pick(2**-8, cpu=1e-6)
    assert_as_in_one_process(target, function, convolved, problem, tolerance, torch.float64)


@ONE_RULE
@settings(max_examples=25)
@given(data=st.data())
def test_slices_shorter_than_the_filter(target, ranks, data):
    count, tokens, width = (data.draw(st.integers(*x)) for x in [(2, 4), (1, 3), (2, 4)])
    offsets = data.draw(st.lists(st.integers(0, count * tokens), min_size=2, max_size=4))
    problem = posed_conv(target, [0] * (len(offsets) - 1), count * tokens, width)
    problem["cu_seqlens"] = target.tensor(sorted(offsets))
    if data.draw(st.booleans()):
        flags = [data.draw(st.booleans()) for _ in offsets[1:]]
        problem["has_initial_state"] = target.tensor(flags, torch.bool)
    elif data.draw(st.booleans()):
        problem |= {"initial_state": None, "output_final_state": False}
    function, plain = ranks.joined(count, target.backend), flashinfer_like.causal_conv1d
    oracle.assert_same_bits(as_tuple(function(**problem)), as_tuple(plain(**problem)))
    assert_as_in_one_process(target, function, plain, problem, target.pick(2**-7, cpu=1e-6))


@RULES
@pytest.mark.parametrize("conv", [False, True], ids=["delta", "conv"])
def test_a_nan_stays_in_its_sequence(target, ranks, conv):
    lengths, rows = [40, 55, 25], slice(40, 95)  # The second comes in to one rank, and covers one.
    problem = posed_conv(target, lengths) if conv else gradients.posed(target, lengths)
    function = ranks.joined(4, target.backend)
    clean = results_and_gradients(target, function, problem)
    for name in {*problem} & {*PER_TOKEN}:
        problem[name][rows] = torch.nan
    for ours, theirs in zip(results_and_gradients(target, function, problem), clean, strict=True):
        if len(ours) in (3, 120):  # Not the filter's, which all sequences share.
            theirs[1 if len(ours) == 3 else rows] = ours[1 if len(ours) == 3 else rows]
            oracle.assert_same_bits([ours.contiguous()], [theirs.contiguous()])
    assert function(**problem)[0][rows].isnan().all()


@ONE_RULE
@pytest.mark.parametrize("lengths", [[], [0, 0]], ids=["no sequence", "no token"])
def test_nothing_to_do(target, ranks, lengths):
    for plain, problem in [
        (gradients.prefill, gradients.posed(target, lengths)),
        (flashinfer_like.causal_conv1d, posed_conv(target, lengths)),
    ]:
        assert_as_in_one_process(target, ranks.joined(3, target.backend), plain, problem, 0)


def into_buffers(group, problem):
    part = own_part(group, problem)
    output = function_for(part)(**part, group=group)
    assert output is part["output"]
    return output, part["output_state"]


@ONE_RULE
def test_an_inference_call_writes_the_caller_s_buffers(target, ranks):
    problem = target.problem([70, 0, 20], dtype=torch.bfloat16)
    problem |= {"output_state": problem["initial_state"].bfloat16(), "output_final_state": False}
    outputs, states = zip(*ranks.run(3, into_buffers, problem, target=target.backend), strict=True)
    wanted = flashinfer_like.chunk_gated_delta_rule(**problem)
    assert relative_error(torch.cat(outputs), wanted) <= 1e-2
    for state in states:
        assert relative_error(state, problem["output_state"]) <= 1e-2
        assert torch.equal(state[1], problem["output_state"][1])
