"""Collectives, errors, and the ways that trainers call: all that lies above the results."""

import contextlib
import inspect
import os
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.profiler import ProfilerActivity, profile
from torch.utils.checkpoint import checkpoint

import flashinfer_like
from distributed.test_results import assert_as_in_one_process, posed_conv, results_and_gradients
from flashinfer_like import distributed
from flashinfer_like.integrations import fla
from harness import gradients, oracle
from harness.ranks import Ranks, function_for, own_part, own_rows, step_with
from harness.targets import on

EVERY_FUNCTION = pytest.mark.parametrize("conv", [False, True], ids=["delta", "conv"])


def posed(target, conv=False, lengths=(5, 60, 7), **changes):
    problem = posed_conv(target, lengths) if conv else gradients.posed(target, lengths, raw=True)
    return problem | changes


@contextlib.contextmanager
def collectives():
    """Gives a list that gains their names."""
    names = []
    with profile(activities=[ProfilerActivity.CPU]) as trace:
        yield names
    names += [event.name for event in trace.events() if event.name.startswith("c10d::")]


@pytest.mark.parametrize("name", distributed.__all__)
def test_each_function_has_its_namesake_s_parameters_and_a_group(name):
    ours, plain = (inspect.signature(getattr(x, name)) for x in (distributed, flashinfer_like))
    *parameters, group = ours.parameters.values()
    assert parameters == list(plain.parameters.values())
    assert (group.name, group.default, group.kind) == ("group", None, group.KEYWORD_ONLY)


def count_collectives(group, problem):
    part = own_part(group, problem)
    with collectives() as forward:
        output = function_for(part)(**part, group=group)
    with collectives() as backward:
        output.sum().backward()
    return len(forward), len(backward)


@on("cpu")
@EVERY_FUNCTION
def test_each_pass_has_one_collective(target, ranks, conv):
    problem = posed(target, conv, output_final_state=False)
    problem["x" if conv else "v"].requires_grad_()
    assert ranks.run(3, count_collectives, problem) == [(1, 1)] * 3


MISTAKES = [
    (False, {"state_indices": torch.arange(3)}, "state_indices is not supported across ranks"),
    (False, {"checkpoint_every_n_tokens": 64}, "checkpoint_every_n_tokens is not supported"),
    (False, {"batch_invariant": True}, "batch_invariant is not supported"),
    (False, {"initial_state": torch.zeros(2, 4, 40, 24)}, "initial_state has shape .*sequences=3"),
    (False, {"has_initial_state": torch.ones(2).bool()}, "has_initial_state has shape"),
    (False, {"cu_seqlens": [0, 72]}, "cu_seqlens is a list"),
    (False, {"output_state": torch.zeros(3, 4, 40, 8)}, "output_state has shape"),
    (False, {"A_log": None}, "A_log is None"),
    (
        False,
        {"A_log": torch.ones(4, requires_grad=True), "output": torch.ones(72, 4, 40)},
        "so output",
    ),
    (False, {"use_cp": "yes"}, "use_cp is 'yes'"),
    (False, {"max_seqlen": 1.5}, "max_seqlen is a float"),
    (False, {"v": torch.ones(72, 3, 40)}, "heads"),
    (False, {"speed": 1}, "unexpected keyword argument 'speed'"),
    (True, {"num_accepted_tokens": torch.ones(3)}, "num_accepted_tokens is not supported"),
    (True, {"activation": "relu"}, "activation is 'relu'"),
    (True, {"weight": torch.ones(8, 5), "initial_state": None}, "weight has 5 taps"),
    (True, {"initial_state": torch.ones(2, 8, 3)}, "initial_state has shape"),
]


def make_mistakes(group, problems):
    for conv, change, message in MISTAKES:
        part = own_part(group, problems[conv] | change)
        with collectives() as names, pytest.raises((TypeError, ValueError), match=message):
            function_for(part)(**part, group=group)
        assert not names, message
    for wrong, message in [
        ("dp", "group is a str"),
        (dist.GroupMember.NON_GROUP_MEMBER, "members"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            distributed.causal_conv1d(**problems[True], group=wrong)


@on("cpu")
def test_mistakes_are_named_before_any_collective(target, ranks):
    ranks.run(3, make_mistakes, [posed(target), posed(target, True)])


def in_check_mode(group, problem, change):
    part = own_part(group, problem) | (change if dist.get_rank(group) == 1 else {})
    try:
        with mock.patch.dict(os.environ, FLASHINFER_LIKE_CHECK="1"):
            function_for(part)(**part, group=group)
    except (TypeError, ValueError) as error:
        return str(error)


@on("cpu")
def test_check_mode_raises_on_every_rank(target, ranks):
    delta, conv = posed(target), posed(target, True)
    for problem, change, message in [
        (
            delta,
            {"cu_seqlens": target.offsets([6, 59, 7])},
            "cu_seqlens is [0, 5, 65, 72] on rank 0",
        ),
        (delta, {"cu_seqlens": target.offsets([6, 59, 8])}, "on rank 1, cu_seqlens[3] is 73"),
        (delta, {"g": delta["g"][:24] * torch.nan}, "on rank 1, g[0, 0] is nan"),
        (delta, {"scale": 0.5}, "scale is None on rank 0, and 0.5 on rank 1"),
        (delta, {"k": None}, "on rank 1, k is a NoneType"),
        (delta, {"v": delta["v"][:24].clone().requires_grad_()}, "with a gradient on rank 1"),
        (conv, {"x": conv["x"][:25]}, "x is [24, 8] in torch.float32 on rank 0, and [25, 8]"),
    ]:
        messages = ranks.run(3, in_check_mode, problem, change)
        assert len(set(messages)) == 1 and message in messages[0]
    for problem in delta, conv:
        assert ranks.run(3, in_check_mode, problem, {}) == [None] * 3


def die_or_call(group, problem):
    if dist.get_rank() == 1:
        os._exit(1)
    with pytest.raises(RuntimeError) as failure:
        distributed.chunk_gated_delta_rule(**own_part(group, problem))
    return failure.type


@on("cpu", "cuda")
def test_a_rank_that_dies_gives_the_other_the_group_s_error(target, tmp_path):
    with contextlib.closing(Ranks(tmp_path, 2)) as pair:
        survivor, dead = pair.run(2, die_or_call, posed(target), target=target.backend)
    assert issubclass(survivor, RuntimeError) and isinstance(dead, EOFError)


def wrapped_step(group, problem, grads):
    way, problem = problem["way"], {name: x for name, x in problem.items() if name != "way"}
    names = list(problem)

    def call(*values):
        return function_for(problem)(**dict(zip(names, values, strict=True)), group=group)

    def run(**part):
        if way == "compiled":
            return torch.compile(call, fullgraph=True, backend="aot_eager")(*part.values())
        if way == "autocast":
            with torch.autocast("cpu"):
                return call(*part.values())
        if grads is None:
            return call(*part.values())
        return checkpoint(call, *part.values(), use_reentrant=way == "reentrant")

    return step_with(run, group, problem, grads)


@on("cpu")
@EVERY_FUNCTION
@pytest.mark.parametrize("way", ["reentrant", "checkpointed", "autocast", "compiled"])
def test_a_trainer_s_wrappers_change_no_bit(target, ranks, way, conv):
    problem, count = posed(target, conv), 2 if way == "compiled" else 3
    wanted = results_and_gradients(target, ranks.joined(count), problem)
    wrapped = ranks.joined(count, step=wrapped_step)
    found = results_and_gradients(target, wrapped, problem | {"way": way})
    oracle.assert_same_bits(*([x.contiguous() for x in both] for both in (found, wanted)))


def second_derivative(group, problem):
    part = own_part(group, problem)
    output, _ = function_for(part)(**part, group=group)
    (grad,) = torch.autograd.grad(output.square().sum(), part["v"], create_graph=True)
    with pytest.raises(RuntimeError, match=r"second derivative|twice"):
        grad.sum().backward()


@on("cpu")
def test_a_second_derivative_is_refused(target, ranks):
    problem = posed(target)
    problem["v"].requires_grad_()
    ranks.run(2, second_derivative, problem)


def fla_context(group, offsets, tokens, on_device):
    """With the fields of FLA's, for the sequences that have tokens on this rank."""
    rank = dist.get_rank(group)
    start, stop = rank * tokens, (rank + 1) * tokens
    first, last = offsets[offsets <= start].max(), offsets[offsets >= stop].min()
    counts = {"pre": rank - first // tokens, "post": (last - 1) // tokens - rank}
    fields = {f"{side}_num_ranks": 0 if on_device else int(n) for side, n in counts.items()}
    fields |= {f"{side}_num_ranks_dev": n for side, n in counts.items() if on_device}
    local = (offsets.clamp(start, stop) - start).unique()
    return SimpleNamespace(group=group, cu_seqlens=local, layout="contiguous", **fields)


def as_in_fla(problem, **more):
    name = "chunk_gated_delta_rule"
    if "lower_bound" in problem:
        name = "chunk_gdn2" if "w" in problem else "chunk_kda"
    rows = [problem[x][None] for x in gradients.per_token(problem)]
    output, state = getattr(fla, name)(*rows, use_qk_l2norm_in_kernel=True, **more)
    assert state is None
    return output[0]


def fla_step(group, problem, grads):
    tokens = len(own_rows(group, problem["q"]))
    context = fla_context(group, problem["cu_seqlens"], tokens, on_device="w" in problem)
    with mock.patch.dict(os.environ, FLASHINFER_LIKE_CHECK="1"):
        return step_with(lambda **part: as_in_fla(part, cp_context=context), group, problem, grads)


@on(*gradients.every_rule("cpu"), "cuda")
@pytest.mark.parametrize("lengths", [[7, 88, 0, 2, 23], [30, 60, 30]], ids=["inside", "on edges"])
def test_fla_s_functions_take_its_context(target, ranks, lengths):
    problem = gradients.posed(target, lengths) | {"initial_state": None}
    problem["g"] = problem["g"].log() if target.rule == "gdn" else problem["g"]

    def plain(**whole):
        return as_in_fla(whole, cu_seqlens=whole["cu_seqlens"])

    function, tolerance = ranks.joined(4, target.backend, fla_step), target.pick(2e-2, cpu=1e-5)
    assert_as_in_one_process(target, function, plain, problem, tolerance)


@on("cpu")
def test_what_fla_s_context_cannot_serve_is_refused(target, group):
    problem = gradients.posed(target, [8])
    context = fla_context(group, problem["cu_seqlens"], 8, on_device=False)
    for change, more, message in [
        ({"layout": "zigzag"}, {}, "the layout 'zigzag'"),
        ({"pre_num_ranks": None}, {}, "cp_context.pre_num_ranks is None"),
        ({}, {"output_final_state": True}, "output_final_state is not supported with cp_context"),
        ({}, {"initial_state": problem["initial_state"]}, "initial_state is not supported"),
    ]:
        with pytest.raises(ValueError, match=message):
            as_in_fla(problem, cp_context=SimpleNamespace(**vars(context) | change), **more)
