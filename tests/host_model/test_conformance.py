"""Each primitive gives the same, independently computed, results on the model and on the GPU."""

import functools
import math

import pytest
import torch

import host_model
from flashinfer_like.jit import BuildError, compiler, toolchain
from host_model import probing
from host_model.probing import as_bytes

FORMATS = (torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.float8_e5m2)
EITHER_FP8 = pytest.mark.parametrize("arch", [900, 800], ids=["instructions", "software"])


@pytest.fixture(
    params=[
        pytest.param("cpu", marks=pytest.mark.host_model, id="model"),
        pytest.param("cuda", marks=pytest.mark.cuda),
    ]
)
def probe(request):
    torch.manual_seed(0)
    if request.param == "cpu":
        host_model.set_seed(0)
    return functools.partial(probing.launch, "conformance", request.param)


def per_thread(probe, kernel, rows, width):
    """For a kernel of one-warp blocks in which each thread reads a row and writes `width` words."""
    return probe(kernel, rows, len(rows) * width, blocks=len(rows) // 32).view(-1, width)


def assert_same(actual, expected):
    torch.testing.assert_close(actual.double(), expected.double(), rtol=0, atol=0, equal_nan=True)


def fragments(matrix, width=2):
    """[32 lanes, registers]: 8-row blocks, down then across, with `width` neighbours to a lane."""
    blocks = [block for strip in matrix.split(4 * width, 1) for block in strip.split(8)]
    return torch.cat([block.reshape(32, width) for block in blocks], 1)


def group_fragments(matrix):
    return torch.cat([fragments(rows) for rows in matrix.split(16)])


def swizzled(tile):
    """A 64x64 tile as it lies in shared memory."""
    rows = torch.arange(64)[:, None]
    return tile.reshape(64, 8, 8)[rows, torch.arange(8) ^ (rows % 8)].reshape(64, 64)


def test_warp_collectives(probe):
    value = torch.randint(1, 2**32, (2, 32))
    source = torch.randint(0, 32, (2, 32))
    lane = torch.arange(32)
    expected = torch.broadcast_tensors(
        value.gather(1, source),
        torch.cat([value[:, :3], value[:, :-3]], 1),
        (value % 2 * 2**lane).sum(1, keepdim=True),
        value.sum(1, keepdim=True),
        value.amax(1, keepdim=True),
        torch.tensor(1),  # Lane 0 is elected.
        (value & -value).log2().round().long(),
        torch.tensor(2),
    )
    given = torch.stack([value, source], 2).int().view(64, 2)
    assert_same(
        per_thread(probe, "probe_warp", given, 8), torch.stack(expected, 2).int().view(64, 8)
    )


@EITHER_FP8
def test_packing_rounds_to_nearest_even_and_fp8_saturates(probe, arch):
    probe = functools.partial(probe, arch=arch)
    # Few mantissa bits make many exact ties, in the subnormal ranges too.
    ties = torch.randint(-4095, 4096, (2048,)) >> torch.randint(0, 9, (2048,))
    edges = torch.tensor([math.inf, -math.inf, math.nan, 65519, 65520, 464, 1e-40, 1e38])
    numbers = torch.cat([ties, torch.randn(2032)]) * 2.0 ** torch.randint(-30, 14, (4080,))
    pairs = torch.stack([torch.zeros(8), edges], 1)
    pairs = torch.cat([numbers.view(-1, 2), pairs])
    packed = per_thread(probe, "probe_pack", pairs, 5)

    for column, dtype in enumerate(FORMATS):
        limit = torch.finfo(dtype).max if dtype.itemsize == 1 else math.inf
        actual = packed[:, column, None].contiguous().view(dtype)[:, :2]
        assert_same(actual, pairs.clamp(-limit, limit).to(dtype))
    mantissa, exponent = pairs[:, 0].double().frexp()
    away_from_zero = (mantissa.abs() * 2048 + 0.5).floor() * mantissa.sign() / 2048
    assert_same(packed.view(torch.float32)[:, 4], away_from_zero.ldexp(exponent))


@EITHER_FP8
def test_unpacking_every_code(probe, arch):
    probe = functools.partial(probe, arch=arch)
    codes = torch.arange(2**16)
    pairs = torch.stack([codes, codes.flip(0)], 1).short()
    unpacked = per_thread(probe, "probe_unpack", pairs, 8).view(torch.float32)
    for actual, dtype in zip(unpacked.split(2, 1), FORMATS, strict=True):
        assert_same(actual, pairs.view(dtype)[:, :2])


def test_arithmetic_on_bf16_pairs_rounds_once(probe):
    given = (1 + torch.rand(64, 4)).bfloat16()
    sums, pair = given.double().split(2, 1)
    joined = given[:, [0, 2, 1, 3]]
    expected = torch.cat([sums + pair.square(), sums + pair, sums * pair, joined], 1)
    actual = per_thread(probe, "probe_add_squares", given, 5).view(torch.bfloat16)
    assert_same(actual, expected.bfloat16())


def test_multiples_are_added_with_one_rounding(probe):
    given = (1 + torch.rand(64, 6)).half()
    sums, pair, factors = given.double().split(2, 1)
    expected = torch.cat([sums + pair * factor for factor in factors.split(1, 1)], 1)
    actual = per_thread(probe, "probe_add_multiple", given, 2).view(torch.float16)
    assert_same(actual, expected.half())


def test_asynchronous_copies_land_by_groups_and_fill_with_zeros(probe):
    words = torch.randint(1, 2**31, (32, 4), dtype=torch.int32)
    lanes = torch.arange(32)
    expected = torch.cat([words, words * (lanes % 2 == 0)[:, None]], 1)[lanes ^ 1]
    assert_same(per_thread(probe, "probe_copy_async", words, 8), expected)


@pytest.mark.parametrize("which", [0, 1], ids=["bf16", "fp16"])
def test_products_with_fp32_sums(probe, which):
    a, b_t = torch.randint(-64, 64, (16, 16)), torch.randint(-64, 64, (8, 16))
    given = torch.cat([fragments(a), fragments(b_t)], 1).to(FORMATS[which])
    sums = per_thread(probe, "probe_wide_mma", given, 8).view(torch.float32)
    assert_same(sums.split(4, 1)[which], fragments(1 + a @ b_t.T))


def test_a_bulk_load_is_a_plain_copy(probe):
    words = torch.randint(1, 2**31, (4 + 2048,), dtype=torch.int32)
    assert_same(probe("probe_bulk_load", words, 2048, threads=128), words[4:])


def test_predicated_loads(probe):
    words = torch.randint(-(2**31), 2**31, (32,), dtype=torch.int32)
    expected = torch.stack([words, words & 0xFFFF], 1)
    expected[::2] = 7
    assert_same(per_thread(probe, "probe_load_if", words, 2), expected)


def test_approximate_functions_flush_subnormals(probe):
    x = torch.cat([torch.tensor([0, 1e-40, 1, 130, 2e38, math.inf]), torch.logspace(-8, 2, 58)])

    def flush(values):
        return values * (values >= 2.0**-126)

    wide = x.double()
    expected = torch.stack([flush((-wide).exp2()), flush(wide).rsqrt(), flush(1 / flush(wide))], 1)
    actual = per_thread(probe, "probe_functions", x, 4).view(torch.float32)
    torch.testing.assert_close(actual[:, :3], expected.float(), rtol=2**-21, atol=0)
    # Near 1, the approximate logarithm's error is absolute.
    torch.testing.assert_close(actual[:, 3], flush(wide).log2().float(), rtol=2**-21, atol=2**-21)


def test_bulk_sums_of_several_blocks_add_up(probe):
    given = torch.randint(1, 1000, (2048,)).float()
    sums = probe("probe_bulk_add", given, 2048, blocks=3, threads=128).view(torch.float32)
    assert_same(sums, 3 * given * (torch.arange(2048) < 2044))


def test_the_maximum_of_three_is_right_if_one_is_positive(probe):
    given = torch.randn(256, 3)
    given[0, :2] = torch.tensor([-math.inf, 1])
    found = per_thread(probe, "probe_positive_maximum", given, 1).view(torch.float32)[:, 0]
    assert_same(found.clamp(min=0), given.amax(1).clamp(min=0))


def test_multiply_add_rounds_once(probe):
    a, b = torch.randn(2, 32)
    actual = per_thread(probe, "probe_multiply_add", torch.stack([a, b, -a * b], 1), 1)
    assert_same(actual.view(torch.float32)[:, 0], a.double() * b.double() - a * b)


def test_matrix_loads_stores_and_transpose(probe):
    def in_registers(matrices):
        return torch.cat([fragments(matrix) for matrix in matrices], 1)

    def in_memory(matrices):
        return matrices.reshape(32, 8)[(torch.arange(32) * 5 % 32).argsort()]

    plain = torch.randperm(256).short().view(4, 8, 8)
    expected = [in_memory(plain), in_registers(plain), in_registers(plain.mT), in_memory(plain.mT)]
    actual = per_thread(probe, "probe_matrices", in_registers(plain), 17)
    assert_same(actual.view(torch.int16), torch.cat([*expected, fragments(plain[0].T)], 1))


def run_mma(probe, a, b, c):
    """The registers after each kind of mma. Small integers keep every partial sum exact."""
    width = 4 // a.itemsize
    operands = (fragments(a, width), fragments(b.T, width), fragments(c.float()))
    return per_thread(probe, "probe_mma", torch.cat([x.view(torch.int32) for x in operands], 1), 6)


def test_mma_tf32_ignores_the_low_bits(probe):
    def with_low_bits(integers):
        return (integers.float().view(torch.int32) | 0x1FFF).view(torch.float32)

    a, b, c = (torch.randint(1, 60, shape) for shape in [(16, 8), (8, 8), (16, 8)])
    actual = run_mma(probe, with_low_bits(a), with_low_bits(b), c).view(torch.float32)
    assert_same(actual[:, :4], fragments(a @ b + c))


def test_mma_fp16_rounds_once_to_nearest_even(probe):
    a, b, c = (torch.randint(-60, 60, shape) for shape in [(16, 16), (16, 8), (16, 8)])
    exact = (a @ b + c).float()
    assert (exact.half() != exact).sum() > 32
    actual = run_mma(probe, a.half(), b.half(), c).view(torch.float16)
    assert_same(actual[:, 8:], fragments(exact.half()))


@pytest.mark.parametrize(("dtype", "name"), [(torch.bfloat16, "bf16"), (torch.float16, "fp16")])
def test_wgmma(probe, dtype, name):
    a, b, c = torch.randint(-60, 60, (3, 64, 64))
    given = as_bytes(*(x.to(dtype) for x in (*map(swizzled, (a, b, c)), group_fragments(a))))
    actual = probe(f"probe_wgmma_{name}", given, 128 * 128, threads=128).view(torch.float32)
    expected = torch.cat([a @ b.T, 1 + a @ b.T, a @ torch.cat([b, c], 1)], 1)
    assert_same(actual.view(128, 128), group_fragments(expected))


def test_wgmma_reads_fragments_as_a_right_operand_with_no_swizzle(probe):
    a, b = torch.randint(-60, 60, (64, 64)), torch.randint(-60, 60, (64, 128))
    blocks = b.view(4, 2, 8, 16, 8).permute(0, 3, 1, 2, 4).contiguous()
    given = as_bytes(swizzled(a).bfloat16(), blocks.bfloat16())
    actual = probe("probe_wgmma_unswizzled", given, 128 * 64, threads=128).view(torch.float32)
    assert_same(actual.view(128, 64), group_fragments(a @ b))


# A tensor [200 tokens, 3 heads, 128] under a map whose second and fourth axes both step by a token.
# The fifth steps back by WINDOW tokens, so the fourth coordinate says where the rows run out.
WINDOW, TOKEN_BYTES = 2**30, 3 * 128 * 2
SEQUENCES = pytest.mark.parametrize(("start", "end"), [(7, 150), (90, 129), (130, 130), (140, 130)])


def window(start, end, buffer, offset):
    at = torch.tensor([64, WINDOW - (end - start), 1, end, WINDOW, 0, 0, 0], dtype=torch.int32)
    extents = (128, WINDOW, 3, 201, WINDOW + 1)
    strides = (TOKEN_BYTES, 256, TOKEN_BYTES, 2**34 - TOKEN_BYTES)
    return at, (buffer, offset, extents, strides), min(max(end - start, 0), 64)


@SEQUENCES
def test_tma_load_swizzles_and_fills_with_zeros(probe, start, end):
    tensor = torch.randint(1, 2**15, (200, 3, 128), dtype=torch.int16)
    at, tensor_map, rows = window(start, end, "in", 32)
    actual = probe("probe_tma_load", as_bytes(at, tensor), 2048, threads=128, tensor_map=tensor_map)
    expected = torch.zeros(64, 64)
    expected[:rows] = tensor[start : start + rows, 1, 64:]
    assert_same(actual.view(torch.int16).view(64, 64), swizzled(expected))


@SEQUENCES
def test_tma_store_is_clipped(probe, start, end):
    tile = torch.randint(1, 2**15, (64, 64), dtype=torch.int16)
    at, tensor_map, rows = window(start, end, "out", 0)
    given = as_bytes(at, swizzled(tile))
    actual = probe("probe_tma_store", given, 50 * TOKEN_BYTES, threads=128, tensor_map=tensor_map)
    expected = torch.zeros(200, 3, 128)
    expected[start : start + rows, 1, 64:] = tile[:rows]
    assert_same(actual.view(torch.int16).view(200, 3, 128), expected)


@pytest.mark.parametrize(
    ("offset", "extents", "strides"),
    [
        (8, (64, 64, 1, 1), (128, 128, 128)),
        (0, (64, 0, 1, 1), (128, 128, 128)),
        (0, (64, 2**32 + 1, 1, 1), (128, 128, 128)),
        (0, (64, 64, 1, 1), (136, 128, 128)),
        (0, (64, 64, 1, 2), (128, 128, 2**40)),
    ],
)
def test_the_driver_refuses_a_bad_tensor_map(probe, offset, extents, strides):
    tensor_map = ("in", offset, (*extents, 1), (*strides, 128))
    with pytest.raises(RuntimeError, match=r"must be|invalid argument"):
        probe("probe_functions", torch.ones(32), 128, tensor_map=tensor_map)


def test_barriers_and_register_handover(probe):
    rows = torch.randperm(512).int().view(4, 128)
    for _ in range(10):
        actual = probe("probe_barriers", rows, 512, threads=512)
        assert_same(actual.view(4, 128), rows.flip(1).roll(-40, 1))


def test_an_arrival_lets_a_waiting_warp_draw_the_next_numbers(probe):
    for _ in range(10):
        drawn = probe("probe_turns", torch.tensor([5, 0, 0, 0], dtype=torch.int32), 64, threads=64)
        assert_same(drawn.view(2, 32).sort().values.flatten(), torch.arange(5, 69))


def test_predicated_stores(probe):
    words = torch.randint(1, 2**31, (32, 2), dtype=torch.int32)
    expected = words * (torch.arange(32)[:, None] % 2)
    assert_same(per_thread(probe, "probe_store_pair_if", words, 2), expected)


def test_extremes_pass_over_nan(probe):
    values = torch.tensor([-math.inf, -2, 0.5, 1, 3, 1e30, math.inf, math.nan])
    pairs = torch.cartesian_prod(values, values)
    actual = per_thread(probe, "probe_extremes", pairs, 4).view(torch.float32)
    a, b = pairs.T
    assert_same(actual, torch.stack([a.fmax(b), a.fmin(b), a.abs().fmin(b), a.maximum(b)], 1))


def test_flags_order_blocks(probe):
    numbers = torch.randint(1, 1000, (10,), dtype=torch.int32)
    given = as_bytes(numbers, torch.zeros(11, dtype=torch.int64))
    for _ in range(10):
        assert_same(probe("probe_flags", given, 10, blocks=10), numbers.cumsum(0))


def test_each_block_draws_its_own_number(probe):
    drawn = probe("probe_counter", as_bytes(torch.tensor([5])), 10, blocks=10)
    assert_same(drawn.sort().values, 5 + 3 * torch.arange(10))


def test_one_block_comes_first_at_an_exchange_and_at_a_replacement(probe):
    zeros = torch.zeros(2, dtype=torch.int64)
    exchanged, replaced, loaded = (
        probe("probe_atomics", zeros, 30, blocks=10).view(10, 3).T.tolist()
    )
    assert len(set(exchanged)) == 10 and min(exchanged) == 0 and max(exchanged) <= 10
    winner = replaced.index(0) + 1
    assert sorted(replaced) == [0] + [winner] * 9 and loaded == [winner] * 10


def test_the_probes_compile_for_the_gpu():
    try:
        compilers = toolchain.find("sm_90a")
    except BuildError:
        pytest.skip("needs nvcc")
    log = compiler.compile_module(probing.sources("conformance"), compilers).log
    # With fewer, the warpgroup that grows would wait for registers for ever.
    assert "Used 128 registers" in log.partition("'probe_barriers'")[2].partition("Compiling")[0]
