"""The CPU decode module, through its launcher: it has the bits of a prefill of single tokens."""

import pytest
import torch

from flashinfer_like import chunk_gated_delta_rule, jit

SEQUENCES, SLOTS, HEADS = 5, 8, 4


def problem(key_dim=32, value_dim=32, dtype=torch.float32, tokens=1):
    torch.manual_seed(0)
    q, k = torch.randn(2, SEQUENCES, tokens, 2, key_dim).to(dtype)
    v = torch.randn(SEQUENCES, tokens, HEADS, value_dim).to(dtype)
    a, b = (10 * torch.randn(2, SEQUENCES, tokens, HEADS)).to(dtype)
    return q, k, v, a, b, torch.randn(HEADS) - 2, torch.randn(HEADS)


def decode(inputs, pool, reads=None, writes=None, l2norm=True):
    q, k, v, *gates = inputs
    output = torch.full_like(v, torch.nan)
    library = jit.load("gdn_decode_cpu", "default", "cpu")
    library.run(q, k, v, output, *gates, pool, reads, writes, 0.3, l2norm, 2)
    return output[:, 0]


def prefill(inputs, pool, reads, writes, l2norm=True):
    *tokens, a_log, dt_bias = inputs
    output = torch.empty_like(tokens[2][:, 0])
    chunk_gated_delta_rule(
        *(tensor[:, 0] for tensor in tokens),
        scale=0.3,
        cu_seqlens=torch.arange(SEQUENCES + 1),
        output=output,
        initial_state=pool,
        output_state=pool,
        state_indices=reads,
        output_state_indices=writes,
        use_qk_l2norm_in_kernel=l2norm,
        use_gate_in_kernel=True,
        A_log=a_log,
        dt_bias=dt_bias,
        beta_is_logit=True,
    )
    return output


@pytest.mark.parametrize("l2norm", [False, True])
@pytest.mark.parametrize("sizes", [(1, 1), (7, 65), (128, 128), (255, 17), (256, 256)])
@pytest.mark.parametrize(
    ("dtype", "state_dtype"),
    [
        (torch.float32, torch.float32),
        (torch.bfloat16, torch.bfloat16),
        (torch.float16, torch.float8_e4m3fn),
    ],
    ids=str,
)
def test_a_step_has_the_bits_of_a_prefill(dtype, state_dtype, sizes, l2norm):
    inputs = problem(*sizes, dtype)
    pool = torch.randn(SEQUENCES, HEADS, *sizes).to(state_dtype).mT
    expected = pool.contiguous().clone()
    output = decode(inputs, pool, l2norm=l2norm)
    assert torch.equal(output, prefill(inputs, expected, None, None, l2norm))
    assert torch.equal(pool.float(), expected.float())


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_a_slot_outside_the_pool_gives_zeros_and_writes_nothing(dtype, apart):
    inputs, pool = problem(), torch.randn(SLOTS, HEADS, 32, 32)
    expected_pool = pool.clone()
    reads = torch.tensor([3, -1, 0, SLOTS, 6], dtype=dtype)
    writes = torch.tensor([1, 2, SLOTS, 4, 6], dtype=dtype) if apart else None
    written = torch.tensor([1, -1, -1, -1, 6] if apart else [3, -1, 0, -1, 6])
    expected = prefill(inputs, expected_pool, torch.tensor([3, -1, 0, -1, 6]), written)
    expected[[1, 3]] = 0
    assert torch.equal(decode(inputs, pool, reads, writes), expected)
    assert torch.equal(pool, expected_pool)


@pytest.mark.parametrize(
    ("key_dim", "tokens", "message"), [(32, 2, "one token"), (257, 1, "head sizes")]
)
def test_the_launcher_refuses_what_it_cannot_do(key_dim, tokens, message):
    with pytest.raises(ValueError, match=message):
        decode(problem(key_dim, tokens=tokens), torch.zeros(SEQUENCES, HEADS, 32, key_dim))
