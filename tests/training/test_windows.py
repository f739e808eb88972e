"""What only the backward passes by mma.sync have: head sizes, plans, workspaces and schedules."""

from itertools import product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import host_model
from flashinfer_like._core import runtime
from flashinfer_like.dispatch import Device, PrefillShape, backward, limits
from flashinfer_like.dispatch.gdn.backward import plan_backward as plan_gdn
from flashinfer_like.dispatch.kda import KEY_DIMS, VALUE_DIMS
from flashinfer_like.dispatch.kda.backward import plan_backward as plan_kda
from flashinfer_like.dispatch.tuning import TABLES
from harness.gradients import (
    PORTABLE_ROUTES,
    WINDOW_MODELS,
    assert_same_bits,
    by_channel,
    differentiate,
    every_rule,
    posed,
    random_grads,
    verify,
)
from harness.targets import DTYPES, intercepted, on


@on(*PORTABLE_ROUTES)
@DTYPES
@pytest.mark.parametrize(
    "sizes", [(32, 32), (64, 256), (96, 192), (128, 32), (160, 96), (224, 224), (256, 256)], ids=str
)
def test_gdn_at_any_head_size(target, sizes, dtype):
    for heads in (2, 4), (4, 2):
        verify(target, posed(target, [300, 1, 70], heads, dtype, 2, raw=True, gpu=sizes))


@on(*by_channel(*PORTABLE_ROUTES))
@DTYPES
@pytest.mark.parametrize("sizes", list(product(KEY_DIMS, VALUE_DIMS)), ids=str)
def test_channel_gates_at_every_head_size(target, sizes, dtype):
    verify(target, posed(target, [300, 1, 70], (4, 2), dtype, 2, raw=True, gpu=sizes))


@pytest.mark.parametrize(
    ("sizes", "heads"), [((96, 192), (1, 2)), ((128, 32), (2, 1)), ((160, 96), (2, 1))], ids=str
)
@on("model-portable-old-cut")
def test_gdn_at_other_head_sizes_on_the_model(target, sizes, heads):
    dtype = torch.float16 if sizes[0] > 128 else torch.bfloat16
    verify(target, posed(target, [200, 9], heads, dtype, raw=True, gpu=sizes))


@on("model-cut-gdn2")
def test_channel_gates_at_other_head_sizes_on_the_model(target):
    verify(target, posed(target, [200, 1, 9], (2, 1), torch.float16, raw=True, gpu=(64, 256)))


@on(*WINDOW_MODELS)
def test_every_schedule_gives_the_same_bits(target):
    # Five equal jobs do not divide among four blocks, so states are handed over.
    problem = posed(target, [390] * 5, (1, 1)) | {"_cp_chunk_len": None, "use_cp": False}
    grads = random_grads(target, problem)
    arch = "sm_86" if target.old else "sm_90a"
    with host_model.installed(sm_count=4, arch=arch), runtime.steered(pick=lambda each: each[0]):
        expected = differentiate(problem, grads)
    with host_model.installed(sm_count=7, arch=arch), runtime.steered(pick=lambda each: each[-1]):
        assert_same_bits(differentiate(problem, grads), expected)


@on(*every_rule("cuda-portable"))
def test_every_choice_is_right_and_only_cuts_change_a_bit(target):
    problem = posed(target, [3, 9000, 70], (1, 2)) | {"g": None}
    problem["beta"] /= 64  # Every segment then passes on most of what it gets.
    grads, offered = random_grads(target, problem), []
    whole = verify(target, problem | {"use_cp": False}, grads)

    def differentiated(choice):
        def pick(choices):
            if not isinstance(choices[0], backward.Choice):
                return choices[0]
            offered[:] = choices
            return choice or choices[0]

        with runtime.steered(pick=pick):
            return (
                verify(target, problem, grads)
                if choice and choice.segment_chunks
                else differentiate(problem, grads)
            )

    differentiated(None)
    assert {choice.side_by_side for choice in offered} == {False, True}
    for choice in list(offered):
        found = differentiated(choice)
        same = [torch.equal(found[name], whole[name]) for name in ("q", "v")]
        assert same == [not choice.segment_chunks] * 2  # from the replay, and the reverse scan


@on(*WINDOW_MODELS)
@pytest.mark.parametrize(("heads", "raw"), [((1, 2), False), ((2, 1), True)], ids=str)
def test_the_plan_sizes_the_workspace_exactly_and_the_launcher_checks_it(target, heads, raw):
    problem, checked = posed(target, [130, 5], heads, raw=raw), []
    grads, fields = random_grads(target, problem), backward.LaunchArgs._fields

    def launch(run, *arguments):
        if any(
            isinstance(x, torch.Tensor) and x.data_ptr() == grads[0].data_ptr() for x in arguments
        ):
            (place,) = (i for i, x in enumerate(arguments) if getattr(x, "dtype", 0) == torch.uint8)
            for index, value, message in [
                (place, arguments[place][:-1], "the workspace has"),
                (fields.index("window_blocks") - len(fields), -1, "blocks are out of range"),
                (-len(fields), 3, "blocks are out of range"),
            ]:
                changed = list(arguments)
                changed[index] = value
                with pytest.raises(ValueError, match=message):
                    run(*changed)
            checked.append(place)
        run(*arguments)

    with intercepted(launch):
        differentiate(problem, grads)
    assert checked


def shape_of(tokens, sequences, heads, sizes):
    return PrefillShape(tokens, sequences, 0, heads, heads, heads, *sizes, "bf16", 0)


@pytest.mark.parametrize("arch", TABLES)
def test_each_pair_of_head_sizes_has_its_own_tiles(arch):
    device = Device(arch, 132)
    wide, narrow = (shape_of(32768, 32, 32, (size, 128)) for size in (128, 64))
    for table in device.tuning.kda_scans, device.tuning.portable_scans:
        entries = [backward.tuning_for(table, shape) for shape in (wide, narrow)]
        assert [entry.key_dim for entry in entries] == [128, 64]
        assert entries[0].tiles != entries[1].tiles
    first, second, again = (plan_kda(shape, device, True) for shape in (wide, narrow, wide))
    assert first == again and (first.variant, second.variant) == ("bf16_k128", "bf16_k64")
    assert first.launch_args.slots < second.launch_args.slots


@pytest.mark.parametrize(("heads", "tokens", "cuts"), [(32, 1024, False), (2, 65536, True)])
def test_only_few_heads_on_many_tokens_are_cut(heads, tokens, cuts):
    shape, device = shape_of(tokens, 1, heads, (128, 128)), Device("sm_90a", 132)
    for plan in plan_kda(shape, device, False, "auto"), plan_gdn(shape, device, backend="portable"):
        assert bool(plan.launch_args.segment_chunks) == cuts
    assert not plan_kda(shape, device, False).launch_args.segment_chunks


@given(
    arch=st.sampled_from(list(TABLES)),
    sms=st.integers(1, 160),
    tokens=st.integers(0, 10**6),
    sequences=st.integers(0, 500),
    heads=st.integers(1, 64),
    sizes=st.tuples(*[st.sampled_from(limits.CUDA_HEAD_SIZES)] * 2),
)
def test_any_plan_has_whole_pairs_and_teams_that_hold_a_state(
    arch, sms, tokens, sequences, heads, sizes
):
    shape = shape_of(tokens, sequences, heads, sizes)
    plan = plan_gdn(shape, Device(arch, sms), backend="portable").launch_args
    assert plan.blocks % max(2, 1 << plan.split_values) == 0 < plan.blocks <= max(sms, 4)
    rows = max(sizes) if plan.segment_chunks else sizes[1]
    assert rows <= (128 if sizes[0] <= 128 else 64) << plan.split_values
    assert plan.scan_bytes < 64 * 2**20
