"""What only the CPU backend has: its own float conversions, instruction sets and threads."""

import multiprocessing

import pytest
import torch

from flashinfer_like import jit, reference
from harness.instruction_sets import INSTRUCTION_SETS, load

MODULE = ("gdn_prefill_cpu", "default", "cpu")
NARROW = [torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.float8_e5m2]


@pytest.fixture(scope="module", params=INSTRUCTION_SETS)
def library(request):
    return load(MODULE, request.param)


def launch(library, q, k, v, g, beta, initial_state, state_dtype=torch.float32, threads=2):
    """One sequence, with scale 1 and the L2 norm on."""
    output = torch.full_like(v, torch.nan)
    state = torch.empty(initial_state.shape, dtype=state_dtype)
    tensors = (q, k, v, output, g, beta, *[None] * 6, initial_state, state, *[None] * 5)
    library.run(*tensors, 1.0, 0, False, True, 0, True, threads)
    return output, state


def problem(key_dim=128, value_dim=128, tokens=150):
    torch.manual_seed(0)
    q, k = torch.randn(2, tokens, 2, key_dim)
    g = torch.exp(-torch.rand(tokens, 4) * torch.tensor([0, 1e-3, 1e-1, 10]))
    v, beta = torch.randn(tokens, 4, value_dim), 2 * torch.rand(tokens, 4)
    return q, k, v, g, beta, torch.randn(1, 4, value_dim, key_dim)


def converted(library, values, dtype):
    """An empty sequence hands its initial state on, converted to the final state's dtype."""
    state = values.view(1, 1, -1, 128).unflatten(2, (-1, 2))[0]
    empty = torch.empty(0, state.shape[1], 128)
    return launch(library, empty, empty, empty[..., :2], None, None, state, dtype)[1].flatten()


def every_value(dtype):
    bits = torch.int16 if dtype.itemsize == 2 else torch.int8
    return torch.arange(256**dtype.itemsize).to(bits).view(dtype)


def assert_same(actual, expected):
    torch.testing.assert_close(actual.float(), expected.float(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_every_stored_value_widens_exactly(library, dtype):
    values = every_value(dtype)
    assert_same(converted(library, values, torch.float32), values)


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_narrowing_rounds_to_nearest_even_and_fp8_saturates(library, dtype):
    exact = every_value(dtype).double()
    ordered = exact.nan_to_num().sort().values
    ties = ((ordered + ordered.roll(1)) / 2).float()
    extremes = torch.tensor([torch.inf, -torch.inf, 65520, -1e30]).repeat(64)
    values = torch.cat([exact.float(), ties, ties.nextafter(2 * ties), ties.nextafter(0 * ties)])
    values = torch.cat([values, extremes])
    limit = torch.finfo(dtype).max if dtype.itemsize == 1 else torch.inf
    assert_same(converted(library, values, dtype), values.clamp(-limit, limit).to(dtype))


@pytest.mark.parametrize("sizes", [(1, 1), (7, 65), (96, 192), (128, 128), (255, 17), (256, 256)])
def test_any_head_size_matches_the_reference_on_any_thread_count(library, sizes):
    *tokens, initial_state = inputs = problem(*sizes)
    expected = reference.gated_delta_rule(*tokens, 1.0, initial_state, use_qk_l2norm_in_kernel=True)
    alone, shared = (launch(library, *inputs, threads=threads) for threads in (1, 5))
    for one, other, exact in zip(alone, shared, expected, strict=True):
        assert reference.relative_error(one, exact) < 1e-5
        assert torch.equal(one, other)


def test_the_caller_keeps_its_subnormals():
    launch(jit.load(*MODULE), *problem())
    assert (torch.tensor(1e-38) / 64).view(torch.int32) != 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_threads_of_its_own():
    library, inputs = jit.load(*MODULE), problem(key_dim=16, value_dim=16)
    expected = launch(library, *inputs)[1].tolist()

    def child():
        assert launch(library, *inputs)[1].tolist() == expected

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(timeout=60)
    assert process.exitcode == 0
