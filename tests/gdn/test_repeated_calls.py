"""A call like an earlier one skips Python's checks, and must behave as if it had not."""

import gc

import pytest
import torch
from flashinfer_like._core import runtime
from hypothesis import given, settings
from hypothesis import strategies as st

import flashinfer_like
from harness import oracle
from harness.gdn import GdnTarget
from harness.targets import EVERY_BACKEND, on, recorded_launches


def small(target):
    return target.problem([5, 2], heads=(1, 2))


def shifted(tensor):
    return tensor.new_empty(tensor.numel() + 1)[1:].view_as(tensor).copy_(tensor)


@on(*EVERY_BACKEND)
def test_a_call_that_differs_in_one_respect_is_still_right(target):
    base = small(target)
    for change in [
        {"g": base["g"].T.contiguous().T},
        {"beta": base["beta"].half()},
        {"beta": None},
        {"has_initial_state": target.tensor([True, False], torch.bool)},
        {"cu_seqlens": base["cu_seqlens"].short()},
        {"k": shifted(base["k"])},
        {"scale": 0.3},
        {"output": None},
        {"output_state": None},
        {"output_state": base["initial_state"]},
        {"output": base["v"]},
    ]:
        target.verify(base)
        target.verify(base | change)


@on(*EVERY_BACKEND)
def test_mistakes_are_named_after_a_good_call_too(target):
    base = small(target)
    pool = target.pool(base, 3)
    base |= {"initial_state": pool[:2], "output_state": pool[:2]}
    target.call(base)
    before = oracle.storage(pool).clone()
    for change, message in [
        ({"output_state": pool[1:]}, "output_state overlaps initial_state"),
        ({"g": pool.flatten()[:14].view(7, 2)}, "output_state overlaps g"),
        ({"g": base["g"].clone().requires_grad_()}, "g requires grad"),
        ({"g": base["g"][:6]}, "g has shape"),
        ({"g": base["g"].int()}, "g has dtype"),
        ({"g": base["g"].to("meta")}, "g is on meta"),
        ({"g": base["g"].to_sparse()}, "g is sparse"),
        ({"g": base["g"].cpu().numpy()}, "g is a ndarray"),
        ({"k": None}, "k is a NoneType"),
        ({"prefix_lens": [0, 0]}, "prefix_lens is a list"),
        ({"scale": [1]}, "scale is a list"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            target.call(base | change)
    assert torch.equal(oracle.storage(pool), before)


@settings(max_examples=150)
@given(st.lists(st.tuples(*[st.integers(0, 5)] * 4), min_size=2, max_size=2))
def test_overlaps_end_alike_with_and_without_an_earlier_call(placements):
    problem = GdnTarget("cpu", 0).problem([1, 1], heads=(1, 1), sizes=(2, 2), dtype=torch.float32)

    def outcome(placement):
        memory = torch.linspace(0, 1, 32)
        names = ("v", "output", "initial_state", "output_state")
        views = {
            name: memory[4 * at :][: problem[name].numel()].view_as(problem[name])
            for name, at in zip(names, placement, strict=True)
        }
        try:
            flashinfer_like.chunk_gated_delta_rule(**problem | views)
        except ValueError as error:
            return str(error), memory.tolist()
        return None, memory.tolist()

    runtime.forget()
    alone = outcome(placements[1])
    for earlier in (placements[0], (0, 1, 2, 4), (0, 1, 2, 2)):
        runtime.forget()
        outcome(earlier)
        assert outcome(placements[1]) == alone


@on(*EVERY_BACKEND)
def test_a_prepared_call_follows_a_moved_tensor_and_refuses_a_changed_one(target):
    problem = small(target)
    prepared = target.prepare(problem)
    problem["v"].set_(-problem["v"])
    target.verify(problem, prepared.run)
    before = problem["output"].clone()
    problem["v"].set_(problem["output"])
    with pytest.raises(ValueError, match="prepare it again"):
        prepared.run()
    problem["v"].set_(before.clone()).resize_(3, 2, 128)
    with pytest.raises(ValueError, match="prepare it again"):
        prepared.run()
    oracle.assert_same_bits([problem["output"]], [before])


@on("model", "cuda")
def test_views_that_start_at_one_address_get_their_own_tensor_maps(target):
    problem = target.problem([70], heads=(2, 2))
    wide = target.normal(140, 4, 128, dtype=torch.bfloat16)
    for v in (wide[:70, :2], wide[::2, :2], wide[:70, ::2]):
        target.verify(problem | {"v": v})


@on("cpu")
def test_a_steered_launcher_sees_a_call_that_has_a_binding(target):
    problem = small(target)
    target.call(problem)
    with recorded_launches() as launches:
        target.call(problem)
        target.call(problem)
    assert len(launches) == 2


@on("cuda-cp")
def test_a_repeated_call_takes_its_workspace_from_torch_and_returns_it(target):
    problem = target.problem() | target.route
    flashinfer_like.chunk_gated_delta_rule(**problem)
    gc.collect()
    before = torch.cuda.memory_stats()
    flashinfer_like.chunk_gated_delta_rule(**problem)
    after = torch.cuda.memory_stats()
    for counter in ("allocation.all.allocated", "allocation.all.freed"):
        assert after[counter] == before[counter] + 1
