"""Both rules against the float64 recurrence, on the CPU, the host model and a GPU."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from flashinfer_like import chunk_gated_delta_rule, reference
from flashinfer_like._core import runtime
from flashinfer_like.dispatch.kda import BLOCK_ROWS, LaunchArgs
from harness import oracle
from harness.kda import GPU, PER_TOKEN, RULES, nth_split, solve
from harness.targets import DTYPES, on, poison, recorded_launches, unit


@RULES
@DTYPES
def test_a_ragged_batch(target, rule, dtype):
    target.verify(target.problem(rule, dtype=dtype))


def test_head_sizes_one_after_another(target):
    for sizes in [(128, 256), (64, 128), (128, 64), (64, 256), (64, 64)]:
        target.verify(target.problem(lengths=target.pick([37, 5], cuda=[300, 5]), sizes=sizes))


@on("cpu")
@pytest.mark.parametrize("sizes", [(1, 1), (33, 70), (256, 200)])
def test_the_cpu_takes_any_size_and_fp32(target, sizes):
    target.verify(target.problem(sizes=sizes, dtype=torch.float32))


@on("model", "model-old", GPU, f"{GPU}-old")
@RULES
def test_every_split_of_v_gives_the_same_bits(target, rule):
    """The sequence is long enough to go round every ring twice."""
    problem = target.problem(
        rule, target.pick([1500, 77], model=[1100]), target.pick(None, model=(1, 1))
    )
    problem["use_qk_l2norm_in_kernel"] = True
    expected = target.verify(problem)
    for choice in range(len(BLOCK_ROWS)):
        with nth_split(choice):
            oracle.assert_same_bits(target.results(problem), expected)


@on("model", GPU)
def test_a_job_that_straddles_two_blocks_hands_its_state_over(target):
    problem = target.problem("kda", [400] * 3, (1, 1), sizes=(64, 64))
    with nth_split(0), runtime.steered(processors=2), recorded_launches() as launches:
        handed_over = target.verify(problem | {"max_seqlen": 400})
        oracle.assert_same_bits(target.results(problem | {"max_seqlen": 1}), handed_over)
    plans = [LaunchArgs(*arguments[-len(LaunchArgs._fields) :]) for arguments in launches]
    assert [plan.shortest_part > 0 for plan in plans] == [True, False]


@DTYPES
@pytest.mark.parametrize("pattern", ["scattered", "by channel", "steady", "none left"])
def test_any_log_gate_is_safe(target, dtype, pattern):
    problem = target.problem(lengths=[70], heads=(1, 1), dtype=dtype)
    shape = problem["g"].shape
    levels = [0, -1e-6, -0.1, -math.inf, 0, -5, -30, 0, -100, -1e4, -3e38]
    levels = target.tensor(levels, torch.float32)
    problem["g"] = {
        "scattered": levels[(target.uniform(*shape) * len(levels)).long()],
        "by channel": levels.repeat(shape[2])[: shape[2]].expand(shape),
        "steady": torch.full_like(problem["g"], -12),
        "none left": torch.full_like(problem["g"], -math.inf),
    }[pattern]
    target.verify(problem)


@on("cpu", "model", "model-old", GPU, f"{GPU}-old")
@pytest.mark.parametrize(("q_size", "k_size"), [(1e-15, 1e15), (1e15, 1e-15)])
def test_gates_either_side_of_steep_take_rows_of_any_size(target, q_size, k_size):
    """Up to 5.46 a token, a step's decay is shared between two factors of up to 2^64."""
    problem = target.problem("kda", [48], (1, 1))
    problem["g"][:, :, :32], problem["g"][:, :, 32:64], problem["g"][:, :, 70] = -5.45, -5.47, -5.45
    problem["q"] *= q_size
    problem["k"] *= k_size
    problem["beta"] /= max(k_size, 1) ** 2
    problem["initial_state"] /= max(k_size, 1 / k_size)
    target.verify(problem)


def test_a_closed_gate_costs_the_later_ones_no_precision(target):
    """As a difference of running sums, a mild gate would be lost beside the huge one."""
    problem = target.problem(lengths=[48], heads=(1, 1))
    problem["g"][1::16] = -1e9
    target.verify(problem)


def test_a_closed_gate_erases_a_huge_channel_and_no_other(target):
    problem = target.problem(lengths=[20], heads=(1, 1))
    problem["initial_state"][..., ::3] *= 1e30
    problem["g"][0, :, ::3] = -math.inf
    target.verify(problem)


@RULES
@pytest.mark.parametrize("strength", [0.9, 1.9])
def test_repeated_keys(target, rule, strength):
    problem = target.problem(rule, [target.pick(1000, model=150)], (1, 1))
    k = problem["k"]
    problem["k"] = unit(target.normal(1, *k.shape[1:]) + 0.02 * target.normal(*k.shape)).to(k.dtype)
    problem["beta"].fill_(strength)
    # Keys are exact without decay. Rounding each update to bf16 is what the tolerance allows for.
    target.verify(problem | {"g": None})


@RULES
@DTYPES
def test_the_l2_norm_takes_rows_of_any_size(target, rule, dtype):
    problem = target.problem(rule, [45], dtype=dtype)
    for name in ("q", "k"):
        problem[name] *= 10 ** (7 * target.uniform(*problem[name].shape[:2], 1) - 3)
        problem[name][7] = 0
    target.verify(problem | {"use_qk_l2norm_in_kernel": True, "scale": 0.3})


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=["bf16", "fp16"])
@pytest.mark.parametrize("key_dim", [64, 128])
def test_narrow_log_gates_and_betas(target, dtype, key_dim):
    problem = target.problem("kda", [35], sizes=(key_dim, 64))
    problem["g"][3, :, ::7] = -math.inf
    target.verify(problem | {name: problem[name].to(dtype) for name in ("g", "beta")})


@pytest.mark.parametrize("absent", ["g", "beta", "w", "initial_state", "cu_seqlens"])
def test_defaults(target, absent):
    target.verify(target.problem(lengths=[21], heads=(1, 1)) | {absent: None})


@pytest.mark.parametrize("heads", [(3, 1, 1), (2, 2, 1), (1, 2, 2), (2, 2, 6)], ids=str)
def test_grouped_heads(target, heads):
    problem = target.problem(lengths=[19], heads=heads[::2], sizes=(64, 64))
    target.verify(problem | {"k": unit(target.normal(19, heads[1], 64, dtype=torch.bfloat16))})


def test_constant_channels_are_gdn(target):
    problem = target.problem("kda")
    log_gate, beta = problem["g"][..., 3], problem["beta"].bfloat16()
    scalar = problem | {"g": log_gate, "beta": beta, "gate_domain": "log"}
    exact = reference.gated_delta_rule(
        **{name: x for name, x in scalar.items() if not name.startswith("output")}
    )
    gdn = chunk_gated_delta_rule(**scalar) if target.backend != "model" else exact
    kda = problem | {"g": log_gate[..., None].expand(-1, -1, 128), "beta": beta}
    wide = beta[..., None].expand(-1, -1, 128)
    for posed in (kda, kda | {"beta": wide, "w": wide}):
        for ours, theirs, solved, right in zip(
            target.results(posed), gdn, solve(posed), exact, strict=True
        ):
            assert reference.relative_error(solved, right) < 1e-12
            assert reference.relative_error(ours, theirs.double()) < 1e-2


@RULES
def test_padding_and_neighbours_are_never_read(target, rule):
    problem = target.problem(rule, [3, 18, 0, 9], padding=20)
    problem["cu_seqlens"][0] = 2
    for name in problem.keys() & PER_TOKEN:
        problem[name][:2] = problem[name][30:] = math.nan
    target.verify(problem)
    target.verify(problem | {"output_state": None})


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e4m3fn], ids=str)
def test_a_pool_updated_in_place(target, dtype):
    problem = target.problem(lengths=[17, 4, 0, 20, 3], heads=(1, 1))
    pool = target.pool(problem, 6, dtype)
    pool = pool.mT if dtype == torch.bfloat16 else pool
    slots = target.tensor([4, -1, 0, 2, 6], torch.int64)
    target.verify(problem | {"initial_state": pool, "output_state": pool, "state_indices": slots})


@RULES
@pytest.mark.parametrize("layout", ["columns", "unaligned", "strided"])
def test_views(target, rule, layout):
    problem = target.problem(rule, [19, 6])
    for name in problem.keys() & {*PER_TOKEN, "output"}:
        *rows, width = problem[name].shape
        buffer = poison(problem[name].new_empty(*rows, 2 * width + 8))
        view = {
            "columns": slice(8, None),
            "unaligned": slice(1, None),
            "strided": slice(0, None, 2),
        }
        problem[name] = buffer[..., view[layout]][..., :width].copy_(problem[name])
    target.verify(problem)


@settings(max_examples=10)
@given(
    rule=st.sampled_from(["gdn2", "kda"]),
    offsets=st.lists(st.integers(-5, 150), min_size=1, max_size=5),
    hint=st.none() | st.integers(-1, 10**6),
    seed=st.integers(0, 2**32),
)
def test_any_offsets_and_any_hint(target, rule, offsets, hint, seed):
    target.seed(seed)
    problem = target.problem(rule, [0] * (len(offsets) - 1), padding=140, sizes=(64, 64))
    target.verify(problem | {"cu_seqlens": target.tensor(offsets), "max_seqlen": hint})
