"""A call like an earlier one skips Python's checks, and must behave as if it had not."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import flashinfer_like
from flashinfer_like import runtime, shortcuts
from flashinfer_like.gdn import call as prefill_call
from flashinfer_like.gdn.arguments import TENSORS, WRITTEN
from harness import oracle
from harness.gdn import GdnTarget
from harness.targets import EVERY_BACKEND, on


def count_checks():
    return mock.patch.object(prefill_call, "layout_keys", wraps=prefill_call.layout_keys)


def small(target):
    return target.problem([5, 2], heads=(1, 2))


@pytest.mark.parametrize("results", [{}, {"output": None, "output_state": None}], ids=["in", "new"])
def test_a_second_layer_takes_the_shortcut_with_its_own_tensors(target, results):
    first, second = (target.problem() | results for _ in range(2))
    with count_checks() as checks:
        earlier = target.call(first)
        kept = [result.clone() for result in earlier]
        target.verify(second)
    assert checks.call_count == 1
    oracle.assert_same_bits(earlier, kept)


@on(*EVERY_BACKEND)
def test_a_pool_updated_in_place_takes_the_shortcut(target):
    first, second = (target.engine_step([70, 3]) for _ in range(2))
    with count_checks() as checks:
        target.call(first)
        target.verify(second)
    assert checks.call_count == 1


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


@on(*EVERY_BACKEND)
def test_check_mode_applies_to_a_repeated_call(target, monkeypatch):
    problem = small(target)
    target.call(problem)
    monkeypatch.setenv("FLASHINFER_LIKE_CHECK", "1")
    with pytest.raises(ValueError, match=r"g\[0, 0\]"):
        target.call(problem | {"g": -problem["g"]})


@on("cpu", "cuda")
def test_lazily_negated_tensors_are_refused(target):
    problem = target.engine_step([5, 2])
    target.call(problem)
    for name in set(TENSORS) - {"has_initial_state"}:
        for function in (target.call, target.prepare):
            with pytest.raises(ValueError, match=f"^{name} is a lazily negated view"):
                function(problem | {name: torch._neg_view(problem[name])})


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

    shortcuts.clear()
    alone = outcome(placements[1])
    for earlier in (placements[0], (0, 1, 2, 4), (0, 1, 2, 2)):
        shortcuts.clear()
        outcome(earlier)
        assert outcome(placements[1]) == alone


@on(*EVERY_BACKEND)
@pytest.mark.parametrize("staged", [False, True], ids=["in_place", "staged"])
def test_every_write_raises_the_version_counter(target, staged):
    problem = target.engine_step([5, 2])
    problem |= {name: problem[name].clone() for name in TENSORS}
    if staged:
        problem["output"] = problem["v"]
    written = {id(problem[name]) for name in WRITTEN}
    for run in (*[lambda: target.call(problem)] * 2, target.prepare(problem).run):
        before = {name: problem[name]._version for name in TENSORS}
        run()
        for name in TENSORS:
            assert (problem[name]._version > before[name]) == (id(problem[name]) in written), name


@on("cpu", "cuda")
def test_parameters_pass_only_while_grad_mode_is_off(target):
    problem = target.engine_step([5, 2])
    problem["A_log"] = torch.nn.Parameter(problem["A_log"])
    with torch.no_grad():
        for run in (None, None, target.prepare(problem).run):
            target.verify(problem, run)
    with pytest.raises(ValueError, match="A_log requires grad"):
        target.call(problem)


@on("cpu")
def test_inference_tensors_have_no_version_to_raise(target):
    with torch.inference_mode():
        problem = small(target)
        target.verify(problem)
    target.verify(problem)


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


@on(*EVERY_BACKEND)
def test_shortcuts_keep_no_tensor_alive(target):
    alive = []
    for _ in range(2):
        problem = small(target) | {"output": None}
        tensors = [x for x in (*problem.values(), *target.call(problem)) if torch.is_tensor(x)]
        alive += [weakref.ref(x.untyped_storage()) for x in tensors]
    del problem, tensors
    gc.collect()
    assert not any(ref() is not None for ref in alive)


@on("cpu", "cuda-cp")
def test_threads_share_and_replace_shortcuts(target, monkeypatch):
    monkeypatch.setattr(shortcuts, "_MOST", 2)
    problems = [
        target.problem(lengths, heads=(1, 1)) | {"output": None, "output_state": None}
        for lengths in ([9], [9], [4, 5], [3], [7], [8]) * 20
    ]
    expected = [target.prepare(problem).run() for problem in problems]
    with ThreadPoolExecutor(4) as pool:
        for found, wanted in zip(pool.map(target.call, problems), expected, strict=True):
            oracle.assert_same_bits(found, wanted)
    assert len(shortcuts._known) <= 2


@on("cpu")
def test_a_replaced_launcher_sees_a_call_that_has_a_shortcut(target, monkeypatch):
    problem, seen = small(target), []
    target.call(problem)
    monkeypatch.setattr(runtime, "launcher", lambda *_: lambda *arguments: seen.append(arguments))
    target.call(problem)
    target.call(problem)
    assert len(seen) == 2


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


@pytest.mark.heavy
@on("cuda-plain", "cuda-cp")
def test_a_repeated_call_follows_the_current_stream(target):
    problem = target.problem()
    expected = target.results(problem)
    late_v = torch.zeros_like(problem["v"])
    target.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        late_v.copy_(problem["v"])
        result = target.results(problem | {"v": late_v})
    target.synchronize()
    oracle.assert_same_bits(result, expected)
