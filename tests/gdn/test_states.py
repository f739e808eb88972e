"""Initial and final states: carrying, pools, slots, dtypes and strides."""

import pytest
import torch

from harness import oracle
from harness.gdn import GPU_ROUTES
from harness.targets import EVERY_BACKEND, on, poison

STATE_DTYPES = [
    torch.float32,
    torch.bfloat16,
    torch.float16,
    torch.float8_e4m3fn,
    torch.float8_e5m2,
]


def in_pool(target, problem, pool, slots):
    return problem | {
        "initial_state": pool,
        "output_state": pool,
        "state_indices": target.tensor(slots),
    }


def test_one_token_by_hand_shows_the_layout_is_v_by_k(target):
    problem = target.problem([1], heads=(1, 1)) | {"scale": 1.0}
    q, k, v, initial = (problem[name].zero_() for name in ("q", "k", "v", "initial_state"))
    q[0, 0, 3] = k[0, 0, 3] = 1
    v[0, 0, 100] = 8
    initial[0, 0, 100, 3], initial[0, 0, 7, 90] = 4, 6
    problem["g"].fill_(0.5)
    problem["beta"].fill_(0.25)
    output, state = target.call(problem)
    assert output.nonzero().tolist() == [[0, 0, 100]]
    assert state.nonzero().tolist() == [[0, 0, 7, 90], [0, 0, 100, 3]]
    found = [float(x) for x in (output[0, 0, 100], state[0, 0, 100, 3], state[0, 0, 7, 90])]
    assert found == pytest.approx([2 + 0.25 * (8 - 2), 3.5, 3], rel=1e-3)


def test_a_carried_state_continues_the_sequence(target):
    problem = target.problem([129])
    state, outputs = problem["initial_state"], []
    for start, end in ((0, 100), (100, 129)):
        carried = {"initial_state": state, "output_final_state": True}
        output, state = target.call(oracle.tokens(problem, start, end) | carried)
        outputs.append(output)
    expected_output, expected_state = oracle.solve(problem)
    tolerance = target.tolerance(output.dtype)
    oracle.assert_output_close(torch.cat(outputs), expected_output, [0, 100, 129], tolerance)
    oracle.assert_states_close(state, expected_state, tolerance)


@pytest.mark.parametrize(
    "change",
    [
        {"initial_state": None},
        {"output_state": None},
        {"output_state": None, "output_final_state": False},
        {"output_final_state": False},
    ],
    ids=["from_zeros", "allocated", "not_wanted", "written_but_not_returned"],
)
def test_states_that_are_absent(target, change):
    target.verify(target.problem([130, 5], heads=(1, 1)) | change)


def test_state_updated_in_place(target):
    problem = target.problem(target.pick([900, 700], cuda=[5000, 900]))
    target.verify(problem | {"output_state": problem["initial_state"]})


@pytest.mark.parametrize("index", range(5), ids=[str(dtype) for dtype in STATE_DTYPES])
def test_each_state_dtype_is_read_and_another_written(target, index):
    problem = target.problem([70], heads=(1, 1))
    problem["initial_state"] = target.pool(problem, 1, STATE_DTYPES[index])
    problem["output_state"] = target.pool(problem, 1, STATE_DTYPES[index - 1])
    target.verify(problem)


@pytest.mark.parametrize("dtype", STATE_DTYPES[3:], ids=str)
def test_fp8_states_saturate(target, dtype):
    problem = target.problem([3], heads=(1, 1))
    problem["initial_state"] *= torch.finfo(dtype).max
    _, state = target.verify(problem | {"output_state": target.pool(problem, 1, dtype)})
    assert state.float().max() == -state.float().min() == torch.finfo(dtype).max


STATE_VIEWS = {
    "transposed": lambda blank: blank(4, 2, 128, 128).mT,
    "heads_outermost": lambda blank: blank(2, 4, 128, 128).transpose(0, 1),
    "heads_innermost": lambda blank: blank(4, 128, 128, 2).permute(0, 3, 1, 2),
    "padded_slots": lambda blank: blank(4, 2 * 128 * 128 + 24)[:, :-24].unflatten(1, (2, 128, 128)),
    "odd_slots": lambda blank: blank(4, 2 * 128 * 128 + 1)[:, 1:].unflatten(1, (2, 128, 128)),
    "odd_rows": lambda blank: blank(4, 2, 128, 129)[..., 1:],
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("view", STATE_VIEWS)
def test_pools_of_any_strides(target, view, dtype):
    pool = STATE_VIEWS[view](lambda *shape: target.blank(*shape, dtype=dtype))
    pool.copy_(target.normal(*pool.shape))
    lengths = target.pick([66, 2], cuda=[700, 2])
    target.verify(in_pool(target, target.problem(lengths, heads=(1, 2)), pool, [3, 0]))


def test_one_initial_state_broadcast_to_every_sequence(target):
    problem = target.problem([5, 9])
    shared = problem["initial_state"][:1].expand_as(problem["initial_state"])
    target.verify(problem | {"initial_state": shared})


def test_slots_from_a_column_of_a_block_table(target):
    problem = target.problem()
    table = target.tensor([[3, 0], [-1, 1], [-1, 2]])
    problem = in_pool(target, problem, target.pool(problem, 5), [])
    target.verify(problem | {"state_indices": table[:, 0]})


def test_an_empty_sequence_leaves_its_slot_alone(target):
    problem = target.problem([0, 66, 0], heads=(1, 1))
    problem = in_pool(target, problem, target.pool(problem, 4), [0, 1, -1])
    target.verify(problem | {"output_state_indices": target.tensor([2, 1, 3])})


def test_separate_write_slots_fork_a_shared_prefix(target):
    problem = target.problem([130, 3, 70, 2], heads=(1, 1))
    problem = in_pool(target, problem, target.pool(problem, 6), [4, 4, -1, 0])
    target.verify(problem | {"output_state_indices": target.tensor([1, 5, 2, -1])})


def test_pools_of_different_sizes(target):
    problem = target.problem([66, 3], heads=(1, 1))
    small, large = target.pool(problem, 2), target.pool(problem, 5)
    slots = {"state_indices": target.tensor([4, 1])}
    target.verify(problem | slots | {"initial_state": small, "output_state": large})
    target.verify(problem | slots | {"initial_state": large, "output_state": small})


def test_indices_on_one_side_only(target):
    problem = target.problem([66, 3], heads=(1, 1))
    pool, slots = target.pool(problem, 4), target.tensor([3, 1])
    target.verify(problem | {"output_state": pool, "output_state_indices": slots})
    read_only = {"initial_state": pool, "output_state": None, "output_final_state": False}
    target.verify(problem | read_only | {"state_indices": slots})


def test_has_initial_state_hides_whatever_the_slot_holds(target):
    problem = target.problem()
    pool = target.pool(problem, 4)
    pool[[2, 3]] = torch.nan
    mask = target.tensor([[0, 1], [0, 1], [1, 0]], torch.bool)[:, 0]
    target.verify(in_pool(target, problem, pool, [2, 3, 0]) | {"has_initial_state": mask})


@on(*EVERY_BACKEND)
@pytest.mark.parametrize("dtype", [torch.int64, torch.int16, torch.uint8, torch.uint32], ids=str)
def test_indices_of_any_integer_dtype_and_stride(target, dtype):
    def strided(values):
        return target.tensor([[value, 99] for value in values], dtype)[:, 0]

    problem = target.problem([40, 30], heads=(1, 1))
    problem = in_pool(target, problem, target.pool(problem, 6), [])
    indices = {
        "cu_seqlens": strided([0, 40, 70]),
        "state_indices": strided([2, 0]),
        "output_state_indices": strided([1, 3]),
        "checkpoint_cu_starts": strided([1, 0]),
        "checkpoint_state_indices": strided([4, 5]),
        "prefix_lens": strided([30, 120]),
    }
    pool = problem["initial_state"]
    target.verify(problem | indices | {"state_checkpoints": pool, "checkpoint_every_n_tokens": 64})


@pytest.mark.heavy
@on(*GPU_ROUTES)
@pytest.mark.parametrize("slot_padding", [0, 1024])
def test_a_slot_past_2_to_the_31_elements(target, slot_padding):
    row = 32 * 128 * 128
    buffer = poison(torch.empty((4100, row + slot_padding), device=target.device))
    pool = buffer[:, :row].unflatten(1, (32, 128, 128))
    pool[[4099, 1]] = target.normal(2, 32, 128, 128)
    problem = in_pool(target, target.problem([300, 5], heads=(16, 32)), pool, [4099, 1])
    checkpoint = {
        "state_checkpoints": pool,
        "checkpoint_every_n_tokens": 256,
        "checkpoint_cu_starts": target.tensor([0, 1]),
        "checkpoint_state_indices": target.tensor([4098]),
    }
    target.verify(problem | checkpoint)


@on("model-plain", "model-cut", "cuda-plain", "cuda-cut")
@pytest.mark.parametrize("layout", ["in_place", "padded", "only_read_fp32", "only_written_fp32"])
def test_states_between_the_jobs_of_one_block(target, layout):
    """Those that TMA can move pass through shared memory, among others that it cannot."""
    count = target.pick(9, cuda=150)
    problem = target.problem([(1, 0, 70, 3, 200, 64, 1)[i % 7] for i in range(count)])
    pool = target.pool(problem, count)
    if layout == "padded":
        wide = target.blank(count, pool.shape[1] + 1, 128, 132)
        pool = wide[:, 1:, :, 4:].copy_(pool)
    problem = in_pool(target, problem, pool, [-1 if i % 6 == 2 else i for i in range(count)][::-1])
    problem["has_initial_state"] = target.tensor([i % 4 != 3 for i in range(count)], torch.bool)
    if layout.startswith("only"):
        other = "output_state" if layout == "only_read_fp32" else "initial_state"
        problem[other] = target.pool(problem, count, torch.bfloat16)
    target.verify(problem)
