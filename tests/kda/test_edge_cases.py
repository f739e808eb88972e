"""The inputs that strain a kernel, on every route of both rules and through `recurrent_kda`."""

import math

import pytest
import torch

from flashinfer_like import recurrent_kda
from harness import calls, concurrency, kda_routes, kda_steps, oracle
from harness.kda import PER_TOKEN, RULES, KdaTarget, function_for, solve
from harness.kda_routes import pose, prefill_routes, results, routes
from harness.targets import on, poison, unit

# Each test goes through the routes itself, so it needs only the targets that force none.
KERNELS = [name for name in KdaTarget.NAMES if not name.endswith(("-cut", "-cp"))]
GPUS = [name for name in KERNELS if name.startswith("cuda")]
HEAVY_GPUS = [pytest.param(name, marks=[pytest.mark.cuda, pytest.mark.heavy]) for name in GPUS]
GATES = pytest.mark.parametrize("gates", ["slow", "strong"])
everywhere, not_on_the_model = on(*KERNELS), on("cpu", *GPUS)
# The CPU runs these at a small size.
huge = pytest.mark.parametrize("target", ["cpu", *HEAVY_GPUS], indirect=True)


def inputs(problem):
    return {name: problem[name] for name in PER_TOKEN if name in problem}


def in_pool(pool, slots):
    return {"initial_state": pool, "output_state": pool, "state_indices": slots}


def repeated(target, problem, times):
    """The problem's tokens, so many times over."""
    made = {name: torch.cat([x] * times) for name, x in inputs(problem).items()}
    return problem | made | {"output": target.blank(*made["v"].shape, dtype=made["v"].dtype)}


# Lengths


@everywhere
@RULES
def test_every_tail_length(target, rule):
    """The first sequences are prefixes of one another, so they share a reference."""
    whole = pose(target, rule, [129, 1, 64], "both")
    (output, states), first = solve(whole), whole["initial_state"][:1]
    done = 0
    for length in target.pick(range(1, 130), model=(1, 17, 63, 129)):
        carried = {"initial_state": first, "cu_seqlens": None}
        first, done = solve(oracle.tokens(whole, done, length) | carried)[1], length
        rows = target.tensor([*range(length), *range(129, 194)], torch.int64)
        problem = whole | {name: x[rows] for name, x in inputs(whole).items()}
        problem["cu_seqlens"] = target.offsets([length, 1, 64])
        problem["output"] = target.blank(*problem["v"].shape, dtype=torch.bfloat16)
        poison(problem["output_state"])
        expected = output[rows], torch.cat([first, states[1:]])
        kda_routes.verify(target, problem, solve=lambda _, expected=expected: expected)


@everywhere
@RULES
@pytest.mark.parametrize("lengths", [[0, 65, 0], [0]], ids=str)
def test_empty_sequences_and_no_tokens(target, rule, lengths):
    kda_routes.verify(target, pose(target, rule, lengths, "both"))


@everywhere
@RULES
@GATES
def test_a_poisoned_neighbour_or_padding_changes_nothing(target, rule, gates):
    length = target.pick(140, cuda=1500)
    clean, end = pose(target, rule, [39, length, length], gates, padding=30), 39 + length
    for run in routes(target, clean):
        output, states = results(run, clean)
        for value in target.pick((math.nan, math.inf), model=(math.nan,)):
            spoilt = calls.copied(clean)
            for x in inputs(spoilt).values():
                x[39:end] = x[end + length :] = value
            spoilt["initial_state"][1] = value
            found, kept = results(run, spoilt)
            oracle.assert_same_bits(
                (found[:39], found[end:], kept[::2]), (output[:39], output[end:], states[::2])
            )


@everywhere
@RULES
@GATES
def test_a_wrong_hint_is_still_a_right_answer(target, rule, gates):
    problem = pose(target, rule, [target.pick(200, cuda=8192), 1, 1, 1], gates)
    hints = target.pick((None, 1, 2049, 10**9), model=(1, 10**9))
    kda_routes.verify(target, problem, [{"max_seqlen": hint} for hint in hints])


# Values


@everywhere
@RULES
def test_a_single_gate_at_a_chunk_edge(target, rule):
    problem = pose(target, rule, [130])
    problem["g"].zero_()[63] = math.log(0.5)
    kda_routes.verify(target, problem)


@everywhere
@RULES
def test_extreme_gates_and_betas(target, rule):
    """Head 0 is extreme at every token. Head 1 is now and then, and remembers in between."""
    problem = pose(target, rule, [target.pick(150, cuda=700)], heads=2)

    def draw(choices, like):
        return target.tensor(choices, like.dtype)[
            (target.uniform(*like.shape) * len(choices)).long()
        ]

    g = problem["g"]
    extreme = target.uniform(*g.shape) < 0.02
    extreme[:, 0] = True
    problem["g"] = torch.where(extreme, draw([-math.inf, -1e4, math.log(1e-12), 0], g), g)
    kda_routes.verify(target, problem | {"beta": draw([0, 1, 2], problem["beta"])})


@everywhere
@RULES
def test_a_zero_gate_resets_the_state(target, rule):
    problem = pose(target, rule, [200])
    problem["initial_state"] *= 1e6
    problem["g"][70] = -math.inf
    kda_routes.verify(target, problem)


@everywhere
@RULES
def test_one_key_repeated_with_no_decay(target, rule):
    """Each head is a case. With noise of 0.05 the keys' cosines are 0.9975."""
    problem = pose(target, rule, [target.pick(140, cuda=16_384)], heads=3)
    k = problem["k"]
    for head, (noise, beta) in enumerate([(0, 0.9), (0, 0.9997), (0.05, 0.9)]):
        k[:, head] = unit(target.normal(k.shape[2]) + noise * target.normal(*k[:, head].shape))
        problem["beta"][:, head] = beta
    problem["g"].zero_()
    kda_routes.verify(target, problem)


@everywhere
@RULES
def test_raw_rows_and_fp16_values_near_a_thousand(target, rule):
    problem = pose(target, rule, [target.pick(140, cuda=700)], "both", dtype=torch.float16)
    for name, zero_row in (("q", 5), ("k", 9)):
        problem[name] = (1e3 * target.normal(*problem[name].shape)).half()
        problem[name][[zero_row, 64]] = 0
    problem["v"] += 1000
    kda_routes.verify(target, problem | {"use_qk_l2norm_in_kernel": True})


# States and layouts


@everywhere
@RULES
def test_a_carried_state_continues_the_sequence(target, rule):
    """K and V differ, so only a state that is [V, K] can be passed on."""
    problem = pose(target, rule, [129], "both", sizes=(64, 128))
    (expected, final), tolerance = solve(problem), target.tolerance(torch.bfloat16)
    for run in routes(target, problem):
        state = problem["initial_state"]
        for start, end in ((0, 100), (100, 129)):
            carried = {"initial_state": state, "cu_seqlens": target.offsets([end - start])}
            output, state = results(run, problem | oracle.tokens(problem, start, end) | carried)
            oracle.assert_output_close(output, expected[start:end], [0, end - start], tolerance)
        assert state.shape == (1, 2, 128, 64)
        oracle.assert_states_close(state, final, tolerance)


@everywhere
@RULES
@GATES
def test_slots_from_a_column_of_a_block_table(target, rule, gates):
    problem = pose(target, rule, target.pick([140, 1, 70], cuda=[900, 1, 400]), gates)
    table = target.tensor([[3, 0], [-1, 1], [-1, 2]])
    kda_routes.verify(target, problem | in_pool(target.pool(problem, 5), table[:, 0]))


@everywhere
def test_a_step_takes_slots_from_a_column_of_a_block_table(target):
    table = target.tensor([[3, 0], [-1, 1], [-1, 2]])
    call = kda_steps.dense(target, 3, 1, 5, heads=(1, 1))
    kda_steps.verify(call | {"ssm_state_indices": table[:, 0], "token_counts": None})


@everywhere
@RULES
def test_views_give_the_bits_of_the_contiguous_call(target, rule):
    problem = pose(target, rule, [target.pick(130, cuda=1500), 5], "both")
    qkv = [problem[name] for name in "qkv"]
    parts = torch.cat([x.flatten(1) for x in qkv], 1).split([x[0].numel() for x in qkv], 1)
    fused = {name: part.view(problem[name].shape) for name, part in zip("qkv", parts, strict=True)}
    shifted = {
        name: x.new_empty(x.numel() + 1)[1:].view(x.shape).copy_(x)
        for name, x in inputs(problem).items()
        if name not in fused
    }
    tokens_last = {"v": problem["v"].movedim(0, -1).contiguous().movedim(-1, 0)}
    for run in routes(target, problem):
        expected = results(run, problem)
        for views in target.pick((fused, shifted, tokens_last), model=(fused | shifted,)):
            oracle.assert_same_bits(results(run, problem | views), expected)


@on(*GPUS)
@RULES
def test_tensors_on_a_device_that_is_not_current(target, rule):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs a second GPU")
    problem = pose(target, rule, [1300, 1, 70], "both")
    moved = calls.mapped(problem, lambda x: x.to("cuda:1"))
    kda_routes.verify(target, moved)
    assert torch.cuda.current_device() == 0
    for run in routes(target, problem):
        with pytest.raises(ValueError, match="v is on cuda:1"):
            run(problem | {"v": moved["v"]})


# Sizes


@huge
@RULES
@pytest.mark.parametrize("slot_padding", [0, 1024])
def test_a_slot_past_2_to_the_31_elements(target, rule, slot_padding):
    """A call on the large pool must give the bits that it gives on a pool of two slots."""
    problem = pose(target, rule, [300, 5], "both", heads=target.pick(2, cuda=32))
    first, last = problem["initial_state"], target.pick(9, cuda=4099)
    buffer = torch.empty((last + 1, first[0].numel() + slot_padding), device=target.device)
    pool = buffer[:, : first[0].numel()].unflatten(1, first.shape[1:])
    slots = target.tensor([last, 1], torch.int64)

    def step(pool, slots):
        rows = (problem[name][:2, None] for name in oracle.PER_TOKEN)
        return recurrent_kda(*rows, initial_state=pool, ssm_state_indices=slots)[0]

    def prefill(route):
        given = problem | route | {"output": None}
        return lambda pool, slots: target.call(given | in_pool(pool, slots))[0]

    kda_routes.verify(target, problem)
    for run in [*map(prefill, prefill_routes(target)), *[step] * (rule == "kda")]:
        poison(buffer)
        pool[slots], small = first, first.clone()
        expected = run(small, target.tensor([0, 1], torch.int64))
        oracle.assert_same_bits([run(pool, slots), pool[slots]], [expected, small])
        oracle.bits(pool)[slots] = -1
        assert bool((oracle.bits(buffer) == -1).all())


@huge
@RULES
def test_tokens_past_32_bit_offsets(target, rule):
    """Each period starts with a zero gate, so all have the same reference."""
    period, counts = target.pick((37, [3, 2]), cuda=(2731, [183, 9]))
    one = pose(target, rule, [period], "both", heads=target.pick(2, cuda=32))
    one["g"][0] = -math.inf
    (expected, final), tolerance = solve(one), target.tolerance(torch.bfloat16)
    problem = repeated(target, one, sum(counts)) | {
        "cu_seqlens": target.offsets([period * count for count in counts]),
        "initial_state": target.pool(one, 2),
        "output_state": None,
    }
    assert problem["output"].numel() > target.pick(0, cuda=2**31)
    for run in routes(target, problem, segment=8192):
        poison(problem["output"])
        output, states = run(problem)
        for part in output.split(period):
            oracle.assert_output_close(part, expected, [0, period], tolerance)
        oracle.assert_states_close(states, final.expand_as(states), tolerance)


def check_many_sequences(target, rule, count):
    """Ten sequences recur. The least and the greatest of each element's copies must be right."""
    lengths, times = [1, 2, 3, 0, 5, 1, 17, 2, 4, 140], count // 10
    ten = pose(target, rule, lengths, "both")
    (expected, final), tolerance = solve(ten), target.tolerance(torch.bfloat16)
    problem = repeated(target, ten, times) | {
        "cu_seqlens": target.offsets(lengths * times),
        "initial_state": ten["initial_state"].repeat(times, 1, 1, 1),
        "output_state": None,
    }
    for run in routes(target, problem, segment=128):
        poison(problem["output"])
        copies = [x.unflatten(0, (times, -1)) for x in run(problem)]
        for extreme in (torch.amin, torch.amax):
            output, states = (extreme(x, 0) for x in copies)
            oracle.assert_output_close(output, expected, ten["cu_seqlens"].tolist(), tolerance)
            oracle.assert_states_close(states, final, tolerance)
        del copies  # They take gigabytes.


@not_on_the_model
@RULES
def test_thousands_of_sequences(target, rule):
    check_many_sequences(target, rule, 2050)


@pytest.mark.heavy
@on(*GPUS)
@RULES
def test_more_sequences_than_a_grid_dimension_holds(target, rule):
    check_many_sequences(target, rule, 70_000)


# Repetition


@not_on_the_model
@RULES
def test_a_graph_with_cuts_follows_other_lengths_slots_and_gates(target, rule):
    """The CPU has no graphs, and repeats a prepared call."""
    long = target.pick(90, cuda=3000)
    problem = pose(target, rule, [long, 70, 1]) | {"use_cp": "auto", "max_seqlen": long}
    problem |= in_pool(target.pool(problem, 5), target.tensor([0, 1, 2]))
    prepared = target.prepare(problem)
    assert prepared.plan.route != "plain"
    run, written = prepared.run, prepared.run()  # No kernel may be loaded during capture.
    if target.backend == "cuda":
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            function_for(problem)(**problem)
        run = lambda: graph.replay() or written  # noqa: E731
    for lengths, slots, gates in [
        ([long, 70, 1], [4, -1, 0], "strong"),
        ([1, 0, long - 9], [2, 3, 1], "slow"),
        ([long // 2, long // 2, 65], [3, 0, 4], "both"),
    ]:
        problem["cu_seqlens"].copy_(target.offsets(lengths))
        problem["state_indices"].copy_(target.tensor(slots))
        problem["g"].copy_(pose(target, rule, [long + 71], gates)["g"])
        poison(problem["output"])
        target.verify(problem, run)


@not_on_the_model
@RULES
@GATES
def test_threads_with_the_same_shape_equal_serial_runs(target, rule, gates):
    lengths = target.pick([20, 1], cuda=[3000, 1, 703])
    buffers = {"output": None, "output_state": None}
    problems = [pose(target, rule, lengths, gates) | buffers for _ in range(3)]
    for run in routes(target, problems[0]):
        concurrency.run_on_threads(target, run, problems)


@pytest.mark.heavy
@on(*GPUS)
@RULES
@pytest.mark.parametrize(
    ("heads", "lengths"),
    [(8, [512] + [6] * 48), (48, [1238, 1199, 1240, 1216, 1187, 1203, 519])],
    ids=["one_long", "48_heads"],
)
def test_thousands_of_replays_of_uneven_batches(target, rule, heads, lengths):
    """The plan of `use_cp="auto"` is one of these two."""
    hint = {"max_seqlen": max(lengths)}
    problems = [pose(target, rule, lengths, gates, heads) | hint for gates in ("both", "strong")]
    kda_routes.verify(target, problems[0])
    for use_cp in (False, True):
        routed = [problem | {"use_cp": use_cp} for problem in problems]
        concurrency.replay_on_two_streams(target, routed, [lengths], 2000)


@everywhere
@RULES
def test_batch_invariance(target, rule):
    length, count = target.pick(140, cuda=3000), target.pick(61, model=4)
    others = [1 + 37 * index % target.pick(20, cuda=900) for index in range(count)]
    batch = pose(target, rule, [*others[:3], length, *others[3:]], "both")
    start = sum(others[:3])
    alone = batch | oracle.tokens(batch, start, start + length)
    alone |= {"cu_seqlens": target.offsets([length]), "initial_state": batch["initial_state"][3:4]}
    alone |= {"output": None, "output_state": None}
    expected, promise = target.verify(alone), {"batch_invariant": True}
    for run in routes(target, batch):
        if run is kda_routes.token_by_token:  # It is another kernel, with bits of its own.
            expected = run(alone)
        output, states = results(run, batch | promise)
        oracle.assert_same_bits((output[start : start + length], states[3:4]), expected)
        oracle.assert_same_bits(run(alone | promise), expected)
