"""The backward passes of the convolution and the norm, against float64 autograd."""

from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.checkpoint import checkpoint

from flashinfer_like import causal_conv1d, gated_rms_norm
from flashinfer_like.conv import reference as conv_reference
from flashinfer_like.norm import reference as norm_reference
from flashinfer_like.residuals.reference import with_gradients
from harness import oracle
from harness.layer import verify_gradients
from harness.targets import DTYPES, on


def verify_conv(target, problem, activation="silu", wanted=None):
    offsets = problem["cu_seqlens"]

    def ours(x, weight, bias, state):
        return causal_conv1d(
            x, weight, bias, activation=activation, cu_seqlens=offsets, initial_state=state,
            has_initial_state=wanted, output_final_state=True,
        )  # fmt: skip

    def exact(x, weight, bias, state):
        state = state if wanted is None else state.where(wanted.view(-1, 1, 1), 0)
        output, final = conv_reference.causal_conv1d(
            x, weight, bias, state, offsets=offsets.tolist(), activation=activation
        )
        nothing = sum(tensor[:0].sum() for tensor in (x, weight, bias, state))
        return output + nothing, final + nothing

    inputs = [problem[name] for name in ("x", "weight", "bias", "initial_state")]
    return verify_gradients(target, ours, exact, inputs)


def verify_norm(target, problem, **options):
    functions = (partial(f, **options) for f in (gated_rms_norm, norm_reference.gated_rms_norm))
    return verify_gradients(target, *functions, [problem[x] for x in ("x", "gate", "weight")])


@DTYPES
@pytest.mark.parametrize("width", [2, 3, 4])
def test_the_convolution(target, width, dtype):
    lengths = (target.pick(70, cuda=3001), 1, 0, 2, 3, 17)
    problem = target.conv(lengths, width=width, dtype=dtype, padding=3)
    problem["x"][-3:] = torch.nan
    first = verify_conv(target, problem)
    assert not first[2][-3:].any()
    verify_conv(target, problem, None, target.tensor([1, 0, 0, 1, 1, 0], torch.bool))


def test_the_convolution_without_bias_states_or_offsets(target):
    problem = target.conv((target.pick(40, cpu=3000, cuda=8192),))
    inputs = [problem["x"], problem["weight"].float().T.contiguous().T]
    verify_gradients(target, causal_conv1d, lambda *x: conv_reference.causal_conv1d(*x)[0], inputs)


@settings(max_examples=25)
@given(lengths=st.lists(st.integers(0, 20), min_size=1, max_size=6), width=st.integers(2, 4))
def test_the_convolution_on_any_batch(target, lengths, width):
    verify_conv(target, target.conv(lengths, 8, width))


@DTYPES
@pytest.mark.parametrize("size", [8, 128, 192, 264, 8192])
def test_the_norm(target, size, dtype):
    tokens = target.pick(29 if size <= 256 else 2, cuda=1 + 2**20 // size)
    problem = target.norm(tokens, 3, size, dtype=dtype)
    verify_norm(target, problem)
    problem["weight"] = problem["weight"].float()
    verify_norm(target, problem, eps=0.5, activation="sigmoid")


def test_the_norm_on_other_axes_and_on_no_rows(target):
    for shape in (16,), (2, 3, 2, 16), (0, 16):
        verify_norm(target, target.norm(*shape))


@on("cpu")
def test_odd_sizes_in_fp32(target):
    verify_conv(target, target.conv(channels=13, dtype=torch.float32))
    verify_norm(target, target.norm(900, 7, 37, dtype=torch.float32))


@on("model-old", "cuda-portable-old")
def test_the_code_for_older_cards(target):
    verify_conv(target, target.conv((20, 1)))
    verify_norm(target, target.norm(9, 2, 128))


def both(x, taps, weight):
    rows = causal_conv1d(x, taps).unflatten(1, (-1, 8))
    return gated_rms_norm(rows, x.view(rows.shape), weight)


def posed(target):
    problem = target.conv((20,), 16)
    inputs = [problem["x"], problem["weight"], target.normal(8)]
    return inputs, [target.normal(20, 2, 8, dtype=torch.bfloat16)]


@on("cpu", "cuda")
@pytest.mark.parametrize("how", ["compiled", "checkpointed", "autocast"])
def test_torch_s_tools_keep_the_bits(target, how):
    function = {
        "compiled": torch.compile(both, fullgraph=True, backend="aot_eager"),
        "checkpointed": partial(checkpoint, both, use_reentrant=False),
        "autocast": torch.autocast(target.device.type)(both),
    }[how]
    given = posed(target)
    oracle.assert_same_bits(with_gradients(function, *given), with_gradients(both, *given))


@on("cpu", "cuda")
def test_the_gradient_of_a_sum_has_no_strides(target):
    inputs, (grad,) = posed(target)
    ones = grad.new_ones(()).expand_as(grad)
    found, expected = (with_gradients(both, inputs, [x]) for x in (ones, ones.contiguous()))
    oracle.assert_same_bits(found, expected)


@on("cpu", "cuda")
def test_opcheck(target):
    calls = []

    class Recorder(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function.namespace == "flashinfer_like":
                calls.append((function, args))
            return function(*args, **kwargs or {})

    with Recorder():
        with_gradients(both, *posed(target))
    assert len(calls) == 4
    for function, args in calls:
        forward = "backward" not in function.name()
        leaves = [x.detach().requires_grad_(forward) if torch.is_tensor(x) else x for x in args]
        torch.library.opcheck(function, tuple(leaves))


@on("cpu")
def test_what_writes_the_caller_s_memory_is_refused_with_a_gradient(target):
    for function, problem in (causal_conv1d, target.conv()), (gated_rms_norm, target.norm(2, 1, 8)):
        problem["weight"].requires_grad_()
        with pytest.raises(ValueError, match="weight requires grad, so output must be None"):
            function(**problem)
