"""The gated norm's forward pass, on every backend."""

import pytest
import torch

from flashinfer_like import gated_rms_norm
from flashinfer_like.norm import reference
from harness.calls import nothing_written
from harness.targets import DTYPES, on, recorded_launches


def test_the_reference_is_torch_s_norm_times_the_gate():
    torch.manual_seed(0)
    x, gate, weight = torch.randn(3, 4, 6).double().unbind()
    normed = torch.nn.functional.rms_norm(x, [6], weight[0], 0.1)
    for name, f in ("silu", torch.nn.functional.silu), ("sigmoid", torch.sigmoid):
        found = reference.gated_rms_norm(x, gate, weight[0], 0.1, name)
        torch.testing.assert_close(found, normed * f(gate))


@DTYPES
@pytest.mark.parametrize("size", [8, 128, 192, 256, 264, 2048, 8192])
def test_every_size(target, size, dtype):
    tokens = target.pick(19 if size <= 256 else 2, cuda=1 + 2**20 // size)
    problem = target.norm(tokens, 3, size, dtype=dtype)
    target.verify_norm(problem)
    more = {"activation": "sigmoid", "eps": 0.5, "weight": problem["weight"].float()}
    target.verify_norm(problem | more | {"output": None})


@on("cpu")
def test_any_size_in_fp32(target):
    for size in (1, 13, 9000):
        target.verify_norm(target.norm(40, 2, size, dtype=torch.float32))


@on("model-old", "cuda-portable-old")
def test_the_code_for_older_cards(target):
    target.verify_norm(target.norm(9, 2, 128))


@pytest.mark.parametrize("outer", [(), (5,), (2, 3, 2), (2, 0, 3), (2, 1, 2, 3)], ids=str)
def test_any_count_of_axes(target, outer):
    problem = target.norm(*outer, 16)
    target.verify_norm(problem)
    target.verify_norm(problem | {"output": None})
    if len(outer) > 1:
        output = problem["output"].transpose(0, 1).contiguous().transpose(0, 1)
        target.verify_norm(problem | {"output": output})


def test_a_gate_within_a_fused_projection_is_read_in_place(target):
    problem = target.norm(2, 5, 3, 16)
    gate = target.normal(2, 5, 200, dtype=torch.bfloat16)[..., 64:112].unflatten(2, (3, 16))
    with recorded_launches() as launches:
        target.verify_norm(problem | {"gate": gate})
    assert launches[0][1].data_ptr() == gate.data_ptr()


def test_zero_rows_extreme_gates_and_an_output_in_place(target):
    problem = target.norm(4, 1, 16, dtype=torch.float16)
    problem["x"][0], problem["x"][1] = 0, 6e4
    problem["gate"][2], problem["gate"][3] = -6e4, 100
    target.verify_norm(problem | {"output": problem["x"]})


def test_mistakes_are_named_before_any_write(target):
    problem = target.norm(2, 16)
    mistakes = [
        ({"activation": "relu"}, "activation is 'relu'"),
        ({"eps": -1.0}, "eps is -1.0"),
        ({"gate": problem["gate"][:1]}, "gate has shape"),
        ({"gate": problem["gate"].half()}, "gate has dtype"),
        ({"gate": None}, "gate is a NoneType"),
        ({"weight": problem["weight"][:8]}, "weight has shape"),
    ]
    if target.backend != "cpu":
        mistakes += [(target.norm(1, size), f"x has {size} columns") for size in (12, 8200)]
    for change, message in mistakes:
        with nothing_written(problem), pytest.raises((TypeError, ValueError), match=message):
            gated_rms_norm(**problem | change)
