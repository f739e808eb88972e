"""Every mistake that the host can see is named before anything is launched."""

import inspect
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy
import pytest
import torch

import flashinfer_like
from flashinfer_like._core import runtime
from flashinfer_like.gdn import prefill
from flashinfer_like.gdn.signatures import PREFILL
from harness.gdn import GdnTarget

TENSORS = [tensor.label for tensor in PREFILL.tensors]
ENTRY_POINTS = [flashinfer_like.chunk_gated_delta_rule, flashinfer_like.prepare_gdn_prefill]


@pytest.fixture
def launches():
    """Records launches instead of making them."""
    made = []
    with runtime.steered(lambda *_: lambda *arguments: made.append(arguments)):
        yield made


def plain():
    """10 tokens, 2 sequences, 2/4 heads, K = 16, V = 8."""
    return GdnTarget("cpu", 0).problem([7, 3], heads=(2, 4), sizes=(16, 8))


def half(*shape):
    return torch.zeros(shape, dtype=torch.bfloat16)


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


def assert_refused(problem, error, message, launches):
    for function in ENTRY_POINTS:
        with pytest.raises(error, match=re.escape(message)):
            function(**problem)
    assert not launches


NO_BUFFERS = dict.fromkeys(("g", "beta", "initial_state", "output", "output_state"))
CHECKPOINTS = {
    "checkpoint_every_n_tokens": 64,
    "state_checkpoints": torch.zeros(1, 4, 8, 16),
    "checkpoint_cu_starts": ints(0, 0, 0),
}
WRONG_VALUES = {
    "q has shape [1, 10, 2, 16]; it must be [tokens, q_heads, K]": {"q": half(1, 10, 2, 16)},
    "k has shape [9, 2, 16]; it must be [tokens=10, k_heads, K=16]": {"k": half(9, 2, 16)},
    "k has shape [10, 2, 8]": {"k": half(10, 2, 8)},
    "v has shape [11, 4, 8]": {"v": half(11, 4, 8)},
    "q, k and v have 2, 1 and 4 heads": {"k": half(10, 1, 16)},
    "q, k and v have 2, 4 and 4 heads": {"k": half(10, 4, 16)},
    "q, k and v have 2, 2 and 3 heads": NO_BUFFERS | {"v": half(10, 3, 8)},
    "q, k and v have 2, 2 and 0 heads": NO_BUFFERS | {"v": half(10, 0, 8)},
    "head sizes 16 and 257; the CPU supports 1 to 256": NO_BUFFERS | {"v": half(10, 4, 257)},
    "output has shape [10, 2, 8]; it must be [tokens=10, heads=4, V=8]": {"output": half(10, 2, 8)},
    "g has shape [10, 2]; it must be [tokens=10, heads=4]": {"g": torch.ones(10, 2)},
    "beta has shape [4, 10]": {"beta": torch.ones(4, 10)},
    "initial_state has shape [2, 4, 16, 8]; it must be [sequences=2, heads=4, V=8, K=16]": {
        "initial_state": torch.zeros(2, 4, 16, 8)
    },
    "initial_state has shape [5, 4, 8, 16]": {"initial_state": torch.zeros(5, 4, 8, 16)},
    "output_state has shape [1, 4, 8, 16]": {"output_state": torch.zeros(1, 4, 8, 16)},
    "cu_seqlens is empty": {"cu_seqlens": ints()},
    "state_indices has shape [3]; it must be [sequences=2]": {"state_indices": ints(0, 1, 2)},
    "output_state_indices has shape [1]": {"output_state_indices": ints(0)},
    "has_initial_state has shape [1]": {"has_initial_state": torch.tensor([True])},
    "output_state is None; state_indices with output_final_state=True needs it": {
        "state_indices": ints(0, 1),
        "output_state": None,
    },
    "output_state is None; output_state_indices needs it": {
        "output_state_indices": ints(0, 1),
        "output_state": None,
    },
    "A_log is None; use_gate_in_kernel=True needs it": {"use_gate_in_kernel": True},
    "dt_bias is None": {"use_gate_in_kernel": True, "A_log": torch.zeros(4)},
    "g is None": {"use_gate_in_kernel": True, "g": None},
    "A_log was given; it must be None without use_gate_in_kernel=True": {"A_log": torch.zeros(4)},
    "dt_bias was given": {"dt_bias": torch.zeros(4)},
    "beta is None; beta_is_logit=True needs it": {"beta_is_logit": True, "beta": None},
    "state_checkpoints is None": {"checkpoint_every_n_tokens": 64},
    "checkpoint_cu_starts is None": CHECKPOINTS | {"checkpoint_cu_starts": None},
    "checkpoint_cu_starts has shape [2]; it must be [offsets=3]": CHECKPOINTS
    | {"checkpoint_cu_starts": ints(0, 0)},
    "state_checkpoints was given": CHECKPOINTS | {"checkpoint_every_n_tokens": 0},
    "prefix_lens was given": {"prefix_lens": ints(0, 0)},
    "prefix_lens has shape [1]": CHECKPOINTS | {"prefix_lens": ints(0)},
    "checkpoint_state_indices was given": {"checkpoint_state_indices": ints(0)},
    "checkpoint_every_n_tokens is 100": CHECKPOINTS | {"checkpoint_every_n_tokens": 100},
    "checkpoint_every_n_tokens is -64": CHECKPOINTS | {"checkpoint_every_n_tokens": -64},
    "checkpoint_every_n_tokens is 4294967296": CHECKPOINTS | {"checkpoint_every_n_tokens": 2**32},
    "scale is nan": {"scale": float("nan")},
    "use_cp is 'yes'": {"use_cp": "yes"},
    "_cp_chunk_len is 100": {"_cp_chunk_len": 100},
    "_cp_chunk_len is 0": {"_cp_chunk_len": 0},
    "backend is 'cudnn'": {"backend": "cudnn"},
    "gate_domain is 'log2'; it must be one of ('linear', 'log')": {"gate_domain": "log2"},
    "cu_seqlens_cpu has 2 offsets": {"cu_seqlens_cpu": [0, 10]},
    "cu_seqlens_cpu ends at 11": {"cu_seqlens_cpu": ints(0, 7, 11)},
    "cu_seqlens_cpu is [0, 8, 7]": {"cu_seqlens_cpu": ints(0, 8, 7).long()},
    "cu_seqlens_cpu is [-1, 7, 10]": {"cu_seqlens_cpu": (-1, 7, 10)},
    "cu_seqlens_cpu is []": {"cu_seqlens_cpu": ints()},
    "cu_seqlens_cpu has shape [3] on meta": {"cu_seqlens_cpu": ints(0, 7, 10).to("meta")},
    "cu_seqlens is None": NO_BUFFERS | {"cu_seqlens": None, "cu_seqlens_cpu": [0, 10]},
    "output has shape [10, 4, 8] and strides [0, 8, 1]": {"output": half(4, 8).expand(10, 4, 8)},
    "output_state has shape [2, 4, 8, 16] and strides [511, 128, 16, 1]": {
        "output_state": torch.zeros(1024).as_strided((2, 4, 8, 16), (511, 128, 16, 1))
    },
}
WRONG_TYPES = {
    "q is a NoneType; it must be a torch.Tensor": {"q": None},
    "v is a NoneType": {"v": None},
    "g is a ndarray": {"g": numpy.ones((10, 4), numpy.float32)},
    "g is sparse or nested": {"g": torch.ones(10, 4).to_sparse()},
    "k has dtype torch.float16; it must have q's, torch.bfloat16": {"k": half(10, 2, 16).half()},
    "output has dtype torch.float32": {"output": torch.zeros(10, 4, 8)},
    "cu_seqlens has dtype torch.float32": {"cu_seqlens": torch.tensor([0.0, 7, 10])},
    "has_initial_state has dtype torch.int32; it must be one of bool": {
        "has_initial_state": ints(0, 1)
    },
    "scale is a Tensor": {"scale": torch.tensor([1.0, 2.0])},
    "max_seqlen is a Tensor": {"max_seqlen": torch.tensor(7)},
    "max_seqlen is a float": {"max_seqlen": 7.5},
    "_cp_chunk_len is a str": {"_cp_chunk_len": "64"},
    "checkpoint_every_n_tokens is a NoneType": {"checkpoint_every_n_tokens": None},
    "use_cp is a list": {"use_cp": [True]},
    "output_final_state is a Tensor": {"output_final_state": ints(0, 7, 10)},
    "batch_invariant is a str": {"batch_invariant": "no"},
    "cu_seqlens_cpu is 10; it must be an integer tensor": {"cu_seqlens_cpu": 10},
    "cu_seqlens_cpu is [0.0, 7.5, 10.0]": {"cu_seqlens_cpu": torch.tensor([0, 7.5, 10])},
}


@pytest.mark.parametrize("message", WRONG_VALUES)
def test_wrong_values(message, launches):
    assert_refused(plain() | WRONG_VALUES[message], ValueError, message, launches)


@pytest.mark.parametrize("message", WRONG_TYPES)
def test_wrong_types(message, launches):
    assert_refused(plain() | WRONG_TYPES[message], TypeError, message, launches)


def test_written_states_may_not_overlap_other_arguments(launches):
    problem, pool = plain(), torch.zeros(3, 4, 8, 16)
    flashinfer_like.chunk_gated_delta_rule(**problem | {"output_state": pool[:2]})
    launches.clear()
    flat, slots = pool.flatten(), {"state_indices": ints(0, 1)}
    for other, change in [
        ("initial_state", {"initial_state": pool[1:]}),
        ("initial_state", slots | {"initial_state": flat[4:1028].view(2, 4, 8, 16)}),
        ("initial_state", slots | {"initial_state": flat[:1024].view(2, 4, 16, 8).mT}),
        ("initial_state", {"initial_state": pool[:2].view(torch.float16)[..., :16]}),
        ("g", {"g": flat[1023:1063].view(10, 4)}),
        ("output", {"output": flat.view(torch.bfloat16)[:320].view(10, 4, 8)}),
    ]:
        overlapping = problem | {"output_state": pool[:2]} | change
        assert_refused(overlapping, ValueError, f"output_state overlaps {other}", launches)
    packed = problem | CHECKPOINTS | {"state_checkpoints": problem["initial_state"]}
    assert_refused(packed, ValueError, "state_checkpoints overlaps initial_state", launches)


def test_cuda_refuses_what_only_the_cpu_serves(launches):
    fp32 = GdnTarget("cpu", 0).problem([3], dtype=torch.float32)
    with runtime.steered(arch="sm_90a", processors=132):
        message = "head sizes 16 and 8; CUDA supports the multiples"
        assert_refused(plain(), ValueError, message, launches)
        assert_refused(fp32, TypeError, "q, k and v are fp32", launches)


def test_too_many_tokens_are_refused_before_anything_is_allocated(launches):
    huge = half(1, 64, 256).expand(2**31, 64, 256)
    assert_refused(dict.fromkeys("qkv", huge), ValueError, "2147483648 tokens", launches)


@pytest.mark.parametrize(
    ("change", "hint"),
    [
        ({}, 10),
        ({"cu_seqlens_cpu": [0, 7, 10]}, 7),
        ({"cu_seqlens_cpu": numpy.array([0, 2, 8])}, 6),
        ({"cu_seqlens_cpu": ints(0, 2, 7)}, 5),
        ({"cu_seqlens_cpu": ints(0, 9, 4, 9, 8)[::2].long()}, 4),
        ({"cu_seqlens_cpu": ints(0, 9, 3, 9, 6)[::2]}, 3),
        ({"cu_seqlens_cpu": [0, 7, 10], "max_seqlen": 2}, 2),
        ({"max_seqlen": numpy.int64(10**9)}, 10),
        ({"max_seqlen": -1}, 1),
    ],
)
def test_the_hint_that_dispatch_gets(change, hint, launches):
    with mock.patch.object(prefill, "plan_prefill", wraps=prefill.plan_prefill) as spy:
        flashinfer_like.prepare_gdn_prefill(**plain() | change)
    assert spy.call_args.args[0].max_seqlen == hint


def test_host_offsets_rewritten_in_place_are_read_again(launches):
    problem = plain() | {"cu_seqlens_cpu": ints(0, 7, 10)}
    flashinfer_like.prepare_gdn_prefill(**problem)
    problem["cu_seqlens_cpu"][2] = 12
    assert_refused(problem, ValueError, "cu_seqlens_cpu ends at 12", launches)


def test_both_entry_points_pass_the_same_arguments_to_the_launcher(launches):
    problem = GdnTarget("cpu", 0).engine_step() | {"scale": 0.5}
    problem |= {name: problem[name].clone() for name in TENSORS}
    flashinfer_like.chunk_gated_delta_rule(**problem)
    flashinfer_like.prepare_gdn_prefill(**problem).run()
    for arguments in launches:
        assert all(problem[name] is x for name, x in zip(TENSORS, arguments, strict=False))
    assert launches[0][len(TENSORS) :] == launches[1][len(TENSORS) :]


@pytest.mark.parametrize("function", ENTRY_POINTS)
def test_positional_arguments_are_in_flashinfers_order(function):
    parameters = inspect.signature(function).parameters.values()
    assert " ".join(p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD) == (
        "q k v g beta scale initial_state output_final_state cu_seqlens use_qk_l2norm_in_kernel "
        "output output_state state_checkpoints checkpoint_cu_starts checkpoint_every_n_tokens "
        "use_cp state_indices _cp_chunk_len backend max_seqlen"
    )


def test_imports_are_lazy():
    """Planning needs no torch, and the API does not touch CUDA or tvm-ffi, so a fork is safe."""
    script = """
import sys, flashinfer_like
flashinfer_like.dispatch.plan_prefill, flashinfer_like.BuildError
assert "torch" not in sys.modules
assert flashinfer_like.chunk_gated_delta_rule is flashinfer_like.gdn_prefill.chunk_gated_delta_rule
assert "tvm_ffi" not in sys.modules and not sys.modules["torch"].cuda.is_initialized()
assert not hasattr(flashinfer_like, "nothing")
"""
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], check=True)
