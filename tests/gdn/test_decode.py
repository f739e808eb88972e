"""Decode, on every backend: one token for each sequence, with the states updated in place."""

import pytest
import torch

from flashinfer_like._core import runtime
from flashinfer_like.dispatch import DecodeShape, Device, plan_decode
from flashinfer_like.dispatch.decode import MAX_CUDA_STATES
from flashinfer_like.gdn_decode import gated_delta_rule_decode_pretranspose as decode
from harness import oracle
from harness.calls import nothing_written
from harness.decode import PER_TOKEN, step, verify, without_pool
from harness.targets import DTYPES, EVERY_BACKEND, on, recorded_launches

everywhere = on(*EVERY_BACKEND)
STATE_DTYPES = (
    torch.float32, torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.float8_e5m2
)  # fmt: skip


@everywhere
@DTYPES
@pytest.mark.parametrize("state", STATE_DTYPES, ids=str)
def test_every_dtype(target, dtype, state):
    verify(step(target, dtype=dtype, state=state))


@everywhere
@pytest.mark.parametrize("heads", [(1, 1), (2, 6), (1, 7)], ids=str)
def test_head_layouts(target, heads):
    count = target.pick(2, cuda=67)
    verify(step(target, range(count, 0, -1), count + 1, heads))


@on("model", "cuda")
@pytest.mark.parametrize(
    ("sizes", "state"),
    list(zip([(96, 192), (256, 32), (32, 256), (128, 64), (160, 128)], STATE_DTYPES, strict=True)),
    ids=str,
)
def test_other_head_sizes(target, sizes, state):
    call = step(target, (2, -1, 0, 4), 6, state=state, sizes=sizes)
    verify(call)
    call["a"][0] = 1e4  # erases the state
    pool = call["initial_state"].mT.contiguous().mT
    verify(call | {"initial_state": pool, "output_state_indices": target.tensor([1, 5, -1, 3])})


@on("model-old", "cuda-portable-old")
@pytest.mark.parametrize("state", STATE_DTYPES, ids=str)
def test_the_code_for_older_cards(target, state):
    verify(step(target, state=state))


@everywhere
def test_a_state_for_each_sequence_and_an_allocated_output(target):
    verify(without_pool(step(target)) | {"output": None})


@everywhere
def test_scale_and_unnormalised_keys(target):
    call = step(target)
    verify(call | {"k": call["k"] / 32, "use_qk_l2norm": False, "scale": 0.3})


@everywhere
@pytest.mark.parametrize("gates", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_gates_of_any_dtype_and_stride(target, gates):
    call = step(target)
    for name in ("a", "b", "A_log", "dt_bias"):
        buffer = target.blank(*call[name].shape, 3, dtype=gates)
        call[name] = buffer[..., 1].copy_(call[name])
    verify(call)


@everywhere
def test_extreme_gates_and_a_zero_key(target):
    call = step(target, range(4), 4, heads=(1, 1))
    call["a"][:, 0, 0] = target.tensor([-torch.inf, 1e6, -8, 40], torch.float32)
    call["b"][:, 0, 0] = target.tensor([torch.inf, 1e4, -torch.inf, 0], torch.float32)
    call["k"][3] = 0
    verify(call)


@everywhere
def test_a_zero_gate_erases_an_infinite_state(target):
    call = without_pool(step(target))
    call["a"].fill_(1e6)
    clean = decode(**call | {"state": torch.zeros_like(call["state"]), "output": None})
    call["state"].fill_(torch.inf)
    for ours, expected in zip(decode(**call), clean, strict=True):
        assert torch.equal(ours, expected)


@everywhere
def test_stores_to_fp8_saturate(target):
    call = step(target, state=torch.float8_e4m3fn)
    verify(call | {"v": 1e4 * call["v"]})


@everywhere
@pytest.mark.parametrize(
    ("dtype", "outside"),
    [(torch.int32, -(2**31)), (torch.int64, 2**32 + 1), (torch.int64, -(2**32)), (torch.int8, -2)],
    ids=str,
)
def test_slots_outside_the_pool_touch_nothing_and_output_zeros(target, dtype, outside):
    reads = [-1, 2, 3, outside]
    call = step(target, [0] * 4, heads=(1, 1))
    call["initial_state_indices"] = target.tensor([[0, slot] for slot in reads], dtype)[:, 1]
    for name in ("q", "k", "v", "a", "b"):
        call[name][0] = torch.nan
    verify(call)


@everywhere
def test_separate_write_slots(target):
    call = step(target, [0, 0, 1, -1, 1], 5, heads=(1, 1))
    verify(call | {"output_state_indices": target.tensor([4, 2, -1, 3, 5], torch.int64)})


@everywhere
@pytest.mark.parametrize("state", STATE_DTYPES[::2], ids=str)
@pytest.mark.parametrize("layout", ["padded", "odd_padding", "transposed", "heads_first"])
def test_pools_of_any_strides(target, layout, state):
    call = step(target, heads=(1, 2), state=state)
    pool = call["initial_state"]
    if layout == "transposed":
        view = target.blank(*pool.shape, dtype=state).mT
    elif layout == "heads_first":
        view = target.blank(2, 3, 128, 128, dtype=state).transpose(0, 1)
    else:
        size, padding = pool[0].numel(), 48 if layout == "padded" else 3
        view = target.blank(3, size + padding, dtype=state)[:, :size].view(pool.shape)
    verify(call | {"initial_state": view.copy_(pool)})


@everywhere
def test_views_of_one_buffer_are_used_in_place(target):
    call = step(target, heads=(2, 4))
    fused = torch.cat([call[name] for name in ("q", "k", "v", "output")], 2)
    call |= dict(zip(("q", "k", "v", "output"), fused.split([2, 2, 4, 4], 2), strict=True))
    with recorded_launches() as launches:
        verify(call)
    (arguments,) = launches
    passed = [tensor.data_ptr() for tensor in arguments[:4]]
    assert passed == [call[name].data_ptr() for name in ("q", "k", "v", "output")]


@everywhere
def test_layouts_that_need_a_copy(target):
    call = step(target)

    def moved(name, stride, offset):
        *outer, size = call[name].shape
        buffer = target.blank(*outer, stride * size + 8, dtype=call[name].dtype)
        return buffer[..., offset::stride][..., :size].copy_(call[name])

    verify(call | {"q": moved("q", 1, 1), "v": moved("v", 2, 0), "output": moved("output", 1, 3)})
    verify(call | {"k": call["k"][:1].expand_as(call["k"]), "output": moved("output", 2, 0)})


@pytest.mark.heavy
@on("model", "cuda")
def test_strides_of_four_gibibytes(target):
    call = step(target, [1, 0], 2, heads=(1, 1)) | {"output": None}

    def spread(tensor):
        strides = (2**32 // tensor.itemsize, *tensor.stride()[1:])
        view = torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype, device=tensor.device)
        return view.copy_(tensor)

    for name in ("a", "initial_state"):
        results = decode(**call | {"initial_state": call["initial_state"].clone()})
        far = {"initial_state": call["initial_state"].clone(), name: spread(call[name])}
        oracle.assert_same_bits(decode(**call | far), results)


@everywhere
def test_the_output_may_overwrite_an_input(target):
    call = step(target, heads=(2, 2))
    verify(call | {"output": call["k"]})


@everywhere
def test_no_sequences_and_no_slots(target):
    call = step(target)
    verify(call | {"initial_state": call["initial_state"][:0]})
    empty = {name: call[name][:0] for name in (*PER_TOKEN, "initial_state_indices")}
    verify(call | empty | {"output": None})


@everywhere
def test_decode_continues_a_prefill_on_its_pool(target):
    problem = target.problem([73], heads=(1, 2))
    problem |= target.raw_gates(problem)
    output, final = oracle.solve(problem)
    pool, slot = target.pool(problem, 3), target.tensor([1])
    pool[1] = problem["initial_state"][0]
    in_pool = {"initial_state": pool, "output_state": pool, "state_indices": slot}
    target.call(
        problem | oracle.tokens(problem, 0, 70) | in_pool | {"output": None, "cu_seqlens": None}
    )
    rows = []
    for token in range(70, 73):
        q, k, v, a, b = (x[None] for x in oracle.tokens(problem, token, token + 1).values())
        gates = (problem["A_log"], a, problem["dt_bias"], b)
        rows.append(decode(q, k, v, None, *gates, None, None, True, pool, slot)[0][0])
    tolerance = target.tolerance(torch.bfloat16)
    oracle.assert_output_close(torch.cat(rows), output[70:], [0, 3], tolerance)
    oracle.assert_states_close(pool[1:2], final, tolerance)


@on("model", "cuda")
def test_every_tiling_and_stride_gives_the_same_bits(target):
    call = step(target) | {"output": None}
    pool, results = call["initial_state"], []
    for passes in (1, 2):
        copy = pool.clone()
        with runtime.steered(pick=lambda _, passes=passes: passes), recorded_launches() as launches:
            results.append((verify(call | {"initial_state": copy}), copy))
        assert launches[0][-1] == passes
    results.append(decode(**call | {"initial_state": pool.mT.contiguous().mT}))
    for result in results[1:]:
        oracle.assert_same_bits(result, results[0])


@on("cpu")
def test_other_head_sizes_in_fp32(target):
    problem = target.problem([1, 1], (2, 2), torch.float32, sizes=(96, 192))
    call = {name: problem[theirs][:, None] for name, theirs in PER_TOKEN.items()}
    gates = {name: target.normal(2) for name in ("A_log", "dt_bias")}
    verify(call | gates | {"state": problem["initial_state"], "initial_state_indices": None})


@pytest.mark.heavy
@on("cuda")
def test_a_slot_past_two_to_the_31_elements_and_70000_sequences(target):
    call = step(target, [0], 1, heads=(16, 32))
    pool = torch.empty((4100, 32, 128, 128), device=target.device)
    pool[4099] = call["initial_state"][0]
    far = {"initial_state": pool, "initial_state_indices": target.tensor([4099]), "output": None}
    output, _ = decode(**call | far)
    oracle.assert_same_bits((output, pool[4099:]), (verify(call), call["initial_state"]))

    call = without_pool(step(target, [0], 1, heads=(1, 1)))
    many = {
        name: call[name].repeat_interleave(70_000, 0) for name in ("q", "k", "v", "a", "b", "state")
    }
    results = decode(**call | many | {"output": None})
    for ours, expected in zip(results, (verify(call), call["state"]), strict=True):
        assert bool((ours == expected).all())


def changed(name, change):
    return lambda call: {name: change(call[name])}


MISTAKES = [
    (lambda c: {n: c[n].expand(2, 2, *c[n].shape[2:]) for n in "qkvab"}, "output has shape"),
    (lambda c: {"intermediate_states_buffer": c["v"]}, "intermediate_states_buffer has shape"),
    (lambda c: {"backend": "rubin"}, "backend is 'rubin'"),
    (lambda c: {"state": c["initial_state"]}, "both given"),
    (lambda c: {"initial_state": None, "initial_state_indices": None}, "both None"),
    (lambda c: {"initial_state_indices": None}, "initial_state_indices is None"),
    (lambda c: without_pool(c) | {"output_state_indices": c["a"]}, "output_state_indices was"),
    (lambda c: without_pool(c) | {"state": c["initial_state"]}, r"state has shape \[3,"),
    (lambda c: {"scale": float("nan")}, "scale is nan"),
    (lambda c: {"scale": [1]}, "scale is a list"),
    (lambda c: {"use_qk_l2norm": "yes"}, "use_qk_l2norm is a str"),
    (lambda c: {"A_log": None}, "A_log is a NoneType"),
    (lambda c: {n: c[n].repeat(1, 1, 3, 1) for n in "qk"}, "have 3 heads and v has 2"),
    (changed("q", lambda x: x[:, 0]), "q has shape"),
    (changed("k", torch.Tensor.half), "k has dtype"),
    (changed("v", lambda x: x.to("meta")), "v is on meta"),
    (changed("a", lambda x: x[:, 0]), "a has shape"),
    (changed("b", lambda x: x.clone().requires_grad_()), "b requires grad"),
    (changed("dt_bias", lambda x: x[:1]), "dt_bias has shape"),
    (changed("output", torch.Tensor.half), "output has dtype"),
    (changed("initial_state", torch.Tensor.double), "initial_state has dtype"),
    (changed("initial_state", lambda x: x[:1].expand_as(x)), "must not overlap"),
    (changed("initial_state_indices", torch.Tensor.tolist), "initial_state_indices is a list"),
    (changed("initial_state_indices", lambda x: x[:1]), "initial_state_indices has shape"),
    (lambda c: {"A_log": c["initial_state"][1, 0, 0, :2]}, "initial_state overlaps A_log"),
]


@everywhere
def test_mistakes_are_named_before_any_write_on_first_and_repeated_calls(target):
    call = step(target, heads=(1, 2))
    for _ in range(2):
        for change, message in MISTAKES:
            with nothing_written(call), pytest.raises((TypeError, ValueError), match=message):
                decode(**call | change(call))
        verify(call)


@everywhere
def test_check_mode_names_bad_slots(target, monkeypatch):
    monkeypatch.setenv("FLASHINFER_LIKE_CHECK", "1")
    call = step(target, [0, -1, 1], heads=(1, 1))
    verify(call | {"output_state_indices": target.tensor([2, 2, 1])})
    for name, slots, message in [
        ("initial_state_indices", [0, 3, 1], r"initial_state_indices\[1\] names slot 3"),
        ("initial_state_indices", [1, -1, 1], "slots must differ"),
        ("output_state_indices", [1, -1, 2], r"output_state_indices\[0\] .* sequence 2 reads"),
    ]:
        with pytest.raises(ValueError, match=message):
            decode(**call | {name: target.tensor(slots)})


def test_the_plan_gives_threads_more_rows_as_the_batch_grows():
    def passes(sequences, size=128):
        shape = DecodeShape(sequences, 16, 32, size, size, "bf16")
        return plan_decode(shape, Device("sm_90a", 132)).launch_args[0]

    chosen = [passes(2**power) for power in range(21)]
    assert chosen == sorted(chosen) and set(chosen) == {1, 2}
    with pytest.raises(ValueError, match="split the batch"):
        passes(MAX_CUDA_STATES // 32 + 1)
    with pytest.raises(ValueError, match="head sizes 48"):
        passes(1, size=48)


@everywhere
def test_check_mode_names_bad_gates_but_for_skipped_sequences(target, monkeypatch):
    monkeypatch.setenv("FLASHINFER_LIKE_CHECK", "1")
    call = step(target, [0, -1, 1], heads=(1, 2))
    for name in ("b", "a"):
        call[name][1] = torch.nan
    assert decode(**call)[0].isfinite().all()
    for name in ("b", "a"):
        call[name][2, 0, 1] = torch.nan
        with pytest.raises(ValueError, match=rf"^{name}\[2, 0, 1\] is nan"):
            decode(**call)
