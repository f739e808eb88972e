"""Several tokens a step, on every backend: formats, layouts, and the bits of one-token steps."""

import pytest
import torch

from flashinfer_like import (
    gated_delta_rule_decode,
    gated_delta_rule_decode_pretranspose,
    gated_delta_rule_mtp,
)
from flashinfer_like._core import runtime
from flashinfer_like.dispatch import DecodeShape, Device
from flashinfer_like.dispatch.decode import plan_steps
from harness import decode, oracle
from harness.calls import copied, nothing_written
from harness.steps import BUFFER, dense, ragged, verify, with_buffer
from harness.targets import DTYPES, EVERY_BACKEND, on, recorded_launches

everywhere = on(*EVERY_BACKEND)
HALVES = (torch.bfloat16, torch.float16)
STATE_DTYPES = (torch.float32, *HALVES, torch.float8_e4m3fn, torch.float8_e5m2)


@everywhere
@DTYPES
@pytest.mark.parametrize("state", STATE_DTYPES, ids=str)
def test_every_dtype_is_right_and_has_the_bits_of_one_token_steps(target, dtype, state):
    call = with_buffer(target, dense(target, 2, 3, heads=(1, 2), dtype=dtype, state=state), 3)
    verify(copied(call))
    verify(call, exact=True)


@on("model-old", "cuda-portable-old")
@pytest.mark.parametrize("state", STATE_DTYPES[:4], ids=str)
def test_the_code_for_older_cards(target, state):
    verify(with_buffer(target, dense(target, 1, 2, state=state), 2), exact=True)


@everywhere
@pytest.mark.parametrize(
    ("sizes", "state"),
    list(zip([(96, 192), (256, 32), (32, 256), (128, 64)], STATE_DTYPES, strict=False)),
    ids=str,
)
def test_other_head_sizes(target, sizes, state):
    call = with_buffer(target, ragged(target, [3, 1], heads=(1, 1), state=state, sizes=sizes), 3)
    verify(copied(call))
    verify(call, exact=True)


@on("model", "cuda")
@pytest.mark.parametrize("state", STATE_DTYPES[:2], ids=str)
@pytest.mark.parametrize("parts", [1, 2, 4])
def test_every_division_of_a_state_gives_the_same_bits(target, parts, state):
    """Eight steps are staged at a time."""
    call = ragged(target, [9, 8, 2], heads=target.pick((2, 6), model=(1, 1)), state=state)
    steered = runtime.steered(pick=lambda choices: parts if 4 in choices else 1)
    with steered, recorded_launches() as launches:
        verify(with_buffer(target, call, 9), exact=True)
    assert launches[-1][-1] == parts


@on("cuda")
@pytest.mark.parametrize("state", STATE_DTYPES[:2], ids=str)
def test_a_batch_that_fills_the_card(target, state):
    call = dense(target, 70, 4, heads=(16, 32), state=state)
    verify(with_buffer(target, call, 4), exact=True)


@everywhere
@pytest.mark.parametrize("layout", ["transposed", "odd_padding", "steps_first"])
def test_pools_and_buffers_of_any_strides(target, layout):
    call = with_buffer(target, dense(target, 2, 2, heads=(1, 1)), 2)
    if layout == "transposed":
        call["initial_state"] = call["initial_state"].mT.contiguous().mT
    elif layout == "odd_padding":
        call[BUFFER] = target.blank(2, 2, 128 * 128 + 3)[..., 3:].unflatten(2, (1, 128, 128))
    else:
        call[BUFFER] = call[BUFFER].transpose(0, 1)
    verify(call, exact=True)


@everywhere
def test_scale_unnormalised_keys_and_extreme_gates(target):
    call = dense(target, 1, 5, heads=(1, 1))
    call["a"][0, :, 0] = target.tensor([-torch.inf, 0, 1e6, -8, 40], torch.float32)
    call["b"][0, :, 0] = target.tensor([torch.inf, 0, 1e4, -torch.inf, 0], torch.float32)
    call["k"][0, 1] = 0
    verify(call | {"k": call["k"] / 32, "use_qk_l2norm": False, "scale": 0.3})
    verify(call, exact=True)


@everywhere
def test_a_zero_gate_erases_an_infinite_state(target):
    call = dense(target, 1, 2, heads=(1, 1))
    call["a"][0, 0] = 1e6
    call["initial_state"][0] = torch.inf
    assert verify(call, exact=True).isfinite().all()


@everywhere
@pytest.mark.parametrize("tokens", [1, 3])
def test_an_fp32_output_holds_what_fp16_cannot(target, tokens):
    call = dense(target, 1, tokens, heads=(1, 1), dtype=torch.float16)
    call["initial_state"] *= 1e7
    call["output"] = target.blank(*call["v"].shape)
    given = {name: x for name, x in call.items() if name != "disable_state_update"}
    output = verify(call, lambda: gated_delta_rule_decode_pretranspose(state=None, **given))
    assert output.isfinite().all() and output.half().isinf().any()


@everywhere
@pytest.mark.parametrize("frozen", [False, True])
def test_the_decode_functions_take_several_tokens(target, frozen):
    call = with_buffer(target, dense(target, 2, 2, heads=(1, 1)), 3, rows=3)
    call["disable_state_update"] = frozen
    verify(call, lambda: gated_delta_rule_decode_pretranspose(state=None, **call))


@everywhere
def test_a_key_major_state_takes_several_tokens(target):
    call = dense(target, 2, 2, slots=2, heads=(1, 1), sizes=(64, 32))
    state = call["initial_state"].mT.contiguous()
    call["initial_state"] = state.mT
    inputs = {name: call[name] for name in (*decode.PER_TOKEN, "A_log", "dt_bias")}

    def run():
        output, returned = gated_delta_rule_decode(state=state, **inputs)
        assert returned is state
        return output, call["initial_state"]

    verify(call, run)


@on("cpu")
def test_by_default_flashinfer_s_function_leaves_the_pool_and_says_so(target):
    call = dense(target, 1, 2) | {"output": None, "disable_state_update": None}
    with nothing_written(call), pytest.warns(UserWarning, match="initial_state is not updated"):
        gated_delta_rule_mtp(**call)


@everywhere
@pytest.mark.parametrize("state", HALVES, ids=str)
def test_stochastic_rounding_picks_a_neighbour_without_bias(target, state):
    call = with_buffer(target, dense(target, 2, 2, heads=(1, 1), state=state), 2)
    wide = copied(call) | {name: call[name].float() for name in ("initial_state", BUFFER)}
    for each in (wide, call | {"rounding_seed": target.tensor([7, 2**40], torch.int64)}):
        gated_delta_rule_mtp(**each)
    oracle.assert_same_bits(
        [call["output"], call["initial_state"][:2]], [wide["output"], call[BUFFER][:, 1]]
    )
    exact, limits = wide[BUFFER], torch.finfo(state)
    spacing = limits.eps * exact.abs().clamp(min=limits.smallest_normal).log2().floor().exp2()
    error = (call[BUFFER].float() - exact) * exact.sign() / spacing
    assert error.abs().max() < 1 and error.abs().max() > 0.9 and error.mean().abs() < 0.01


@everywhere
def test_the_noise_follows_the_seed_and_not_the_slot_or_the_layout(target):
    call = dense(target, 1, 1, heads=(1, 2), state=torch.bfloat16)
    call["initial_state"][1] = call["initial_state"][0]

    def rounded(seed, slot, pool):
        more = {"rounding_seed": target.tensor([seed]), "initial_state": pool}
        more["initial_state_indices"] = target.tensor([slot])
        return gated_delta_rule_mtp(**call | more)[1][slot]

    pool = call["initial_state"]
    first = rounded(3, 0, pool.clone())
    assert torch.equal(first, rounded(3, 1, pool.mT.contiguous().mT))
    assert not torch.equal(first, rounded(4, 0, pool.clone()))


@on("cpu", "cuda")
def test_with_stochastic_rounding_a_bf16_state_decays_slowly(target):
    """A decay of 0.1% a token is less than half of bf16's spacing."""
    call = dense(target, 1, 1, slots=1, heads=(1, 1), state=torch.bfloat16)
    del call["disable_state_update"]
    call["A_log"].fill_(-6.54), call["dt_bias"].zero_(), call["a"].zero_()
    call["b"].fill_(-torch.inf)
    pools = [call["initial_state"].to(x, copy=True) for x in (torch.float32, *HALVES[:1] * 2)]
    for position in range(700):
        for pool, seed in zip(pools, (None, None, target.tensor([position])), strict=True):
            more = {"initial_state": pool, "rounding_seed": seed}
            gated_delta_rule_decode_pretranspose(state=None, **call | more)
    nearest, stochastic = ((x - pools[0]).norm() / pools[0].norm() for x in pools[1:])
    assert nearest > 0.9 and stochastic < 0.1


def test_the_plan_divides_a_state_less_as_the_batch_grows():
    shapes = [DecodeShape(2**power, 16, 32, 128, 128, "bf16") for power in range(12)]
    chosen = [
        plan_steps("gdn_steps", shape, Device("sm_90a", 132)).launch_args[0] for shape in shapes
    ]
    assert chosen == sorted(chosen, reverse=True) and chosen[0] > chosen[-1]
