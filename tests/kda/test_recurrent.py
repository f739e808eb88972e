"""`recurrent_kda`: decode, speculation, and its prefill in FlashInfer's convention."""

import math

import pytest
import torch

from flashinfer_like import chunk_kda, recurrent_kda
from harness import kda_steps, oracle
from harness.kda import GPU
from harness.kda_steps import PER_TOKEN, dense, ragged, verify
from harness.targets import on, recorded_modules

everywhere = on("cpu", "model", GPU)
ONE_HEAD = {"heads": (1, 1)}


@everywhere
@pytest.mark.parametrize("form", ["log", "softplus", "bounded"])
def test_decode_with_each_form_of_gate(target, form):
    call = dense(target, 3, 1, raw=form != "log") | {"token_counts": None}
    call["ssm_state_indices"][1] = -1
    call["g"][0, ..., ::3], call["g"][1] = -math.inf, math.nan
    verify(call | {"lower_bound": -5.0 if form == "bounded" else None})


@everywhere
@pytest.mark.parametrize(
    ("state", "sizes", "gate"),
    [
        (torch.float32, (128, 128), torch.float32),
        (torch.bfloat16, (128, 128), torch.bfloat16),
        (torch.float16, (128, 128), torch.float16),
        (torch.float8_e4m3fn, (128, 128), torch.bfloat16),
        (torch.float32, (96, 32), torch.float32),
    ],
    ids=str,
)
def test_drafts_have_the_bits_of_single_steps(target, state, sizes, gate):
    call = ragged(target, [3, 0, target.pick(11, model=2)], 40, state, sizes=sizes, **ONE_HEAD)
    call |= {"g": call["g"].to(gate), "token_counts": None, "num_spec_tokens": 10}
    call["ssm_state_indices"] = target.tensor(range(33)).view(3, 11)
    call["num_accepted_tokens"] = target.tensor([2, 1, 11])
    verify(call)
    verify(call, exact=True)


@everywhere
def test_a_tree_is_verified_and_a_path_committed(target):
    call = dense(target, 1, 4, **ONE_HEAD) | {"token_counts": None}
    verify(call | {"verify_parents": target.tensor([[-1, 0, 0, 2]]), "disable_state_update": True})
    verify(call | {"token_indices": target.tensor([[0, 2, 3]])})


@on("cpu", GPU)
def test_stochastic_rounding_lets_a_slow_channel_decay(target):
    call = dense(target, 1, 1, state=torch.bfloat16, raw=False, **ONE_HEAD)
    call["g"].fill_(-1e-3), call["beta"].zero_()
    before = call["initial_state"][0].float().norm()
    for seed in range(100):
        recurrent_kda(**call, rounding_seed=target.tensor([seed]))
    assert abs(call["initial_state"][0].float().norm() / before - math.exp(-0.1)) < 0.005


@on("cpu")
def test_with_no_table_each_draft_has_the_next_slot(target):
    call = dense(target, 2, 3, 6) | {"num_spec_tokens": 2, "token_counts": None}
    table = {"ssm_state_indices": target.tensor(range(6)).view(2, 3)}
    verify(call | table, lambda: recurrent_kda(**call | {"ssm_state_indices": None}))


@on("cpu", GPU)
@pytest.mark.parametrize("packed", [False, True])
def test_more_tokens_than_sequences_are_a_prefill_in_place(target, packed):
    call = ragged(target, [70, 70]) if packed else dense(target, 2, 70)
    del call["token_counts"]
    pool, slots = call["initial_state"], call.pop("ssm_state_indices") + 1
    rows = {name: call[name].flatten(0, 1) for name in PER_TOKEN}
    rows |= {"cu_seqlens": target.offsets([70, 70]), "state_indices": slots, "output_state": pool}

    def run():
        output, states = recurrent_kda(**call, ssm_state_indices=slots)
        assert output is call["output"]
        return rows["output"], states

    with recorded_modules() as used:
        target.verify(call | rows, run)
    assert all("prefill" in str(module) for module in used)


@on("cpu")
@pytest.mark.parametrize("tokens", [1, 5])
def test_with_no_state_it_starts_from_zeros(target, tokens):
    call = dense(target, 1, tokens, raw=False)
    inputs = [call[name] for name in PER_TOKEN[:5]]
    output, state = chunk_kda(*(x[0] for x in inputs), output_final_state=True)
    found = recurrent_kda(*inputs, use_qk_l2norm_in_kernel=False, output_final_state=True)
    torch.testing.assert_close(found, (output[None], state))
    assert recurrent_kda(*inputs)[1] is None


@on("cpu")
def test_a_prefill_returns_its_checkpoints(target):
    call = ragged(target, [130]) | {"token_counts": None, "output_final_state": False}
    kept, first = torch.zeros_like(call["initial_state"]), call["initial_state"].clone()
    _, state, returned = recurrent_kda(
        **call,
        state_checkpoints=kept,
        checkpoint_cu_starts=target.offsets([2]),
        checkpoint_every_n_tokens=64,
        checkpoint_state_indices=target.tensor([1, -1]),
    )
    start = {name: call[name][:, :64] for name in PER_TOKEN} | {"cu_seqlens": None}
    recurrent_kda(**call | start | {"initial_state": first})
    assert state is None and returned is kept and not kept[0].any()
    oracle.assert_same_bits([kept[1]], [first[0]])


@on("cpu")
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"num_spec_tokens": 2}, "num_spec_tokens is 2; a sequence has room for 1 . 3"),
        ({"num_spec_tokens": 3.0}, "num_spec_tokens is a float"),
        ({"num_spec_tokens": 3, "ssm_state_indices": None}, "too few slots; the tokens need 8"),
        ({"initial_state": None}, "ssm_state_indices needs a pool"),
        ({"checkpoint_every_n_tokens": 64}, "need checkpoint_state_indices"),
        ({"batch_invariant": True}, "batch_invariant is not offered"),
        ({"seq_order": torch.zeros(2)}, "seq_order is not offered"),
        ({"cu_seqlens": [0, 4]}, "cu_seqlens is a list"),
        ({"q": torch.zeros(3)}, r"q has shape \[3\]"),
        ({"A_log": None}, "A_log is None"),
        ({"output": torch.zeros(2, 5, 2, 128)[:, :4], "token_counts": None}, "output has gaps"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(target, change, message):
    call = kda_steps.dense(target)
    untouched = oracle.Untouched(call)
    with pytest.raises((TypeError, ValueError), match=message):
        recurrent_kda(**call | change)
    untouched.check({})


@on("cpu")
def test_check_mode_names_kdas_arguments(target, monkeypatch):
    monkeypatch.setenv("FLASHINFER_LIKE_CHECK", "1")
    call = dense(target)
    with pytest.raises(ValueError, match=r"ssm_state_indices\[1\] names slot 9"):
        recurrent_kda(**call | {"ssm_state_indices": target.tensor([0, 9])})
    call["g"][1, 2, 0, 5] = math.nan
    with pytest.raises(ValueError, match=r"g\[1, 2, 0, 5\] is nan"):
        recurrent_kda(**call)
