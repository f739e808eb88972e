"""Each stage of the context-parallel route against its own maths, read from the workspace."""

import math
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from flashinfer_like._core import runtime
from flashinfer_like.dispatch import CHUNK, PrefillShape, types
from flashinfer_like.dispatch.gdn import hopper, portable, routes
from flashinfer_like.gdn.signatures import PREFILL
from harness import oracle
from harness.targets import DTYPES, intercepted, on, position, unit

SIZE = 128
# Two that need a fix-up, one with a single cut, and some with none between them.
RAGGED = [300, 5, 0, 100, 64, 193]


class Stopped(NamedTuple):
    """What the first rounds left. Slots that nothing wrote are NaN."""

    launch: hopper.LaunchArgs
    states: torch.Tensor  # [cut, head, V, K]
    transitions: torch.Tensor  # [cut, head, K, K]


def run_rounds(rounds, target, problem):
    """Returns the launcher's trailing arguments and the workspace."""
    launch_args = (portable if target.portable else hopper).LaunchArgs
    count, seen = len(launch_args._fields), []

    def stop_early(real, *arguments):
        launch = launch_args._make(arguments[-count:])._replace(rounds=rounds)
        seen.extend((launch, arguments[position(PREFILL, "workspace")]))
        real(*arguments[:-count], *launch)

    with intercepted(stop_early):
        target.call(problem)
    return seen


def stop_after(rounds, target, problem):
    launch, workspace = run_rounds(rounds, target, problem)
    (tokens, heads), sequences = problem["g"].shape, len(problem["cu_seqlens"]) - 1
    cuts = most_cuts(tokens, sequences, launch.segment_chunks)
    hand_overs = launch.blocks if launch.shortest_part else 0
    slots = workspace.view(torch.float32)[hand_overs * SIZE**2 :][: 2 * cuts * heads * SIZE**2]
    states, transitions = slots.view(2, cuts * heads, SIZE**2).cpu()
    if not target.portable:
        states, transitions = stored_states(states), stored_transitions(transitions)
    return Stopped(launch, *(x.reshape(cuts, heads, SIZE, SIZE) for x in (states, transitions)))


def stored_states(slots):
    """From the order of StoredRows in hopper/workspace.cuh."""
    # The bits of a row are, from the top, a b c d; those of a column are x y.
    return torch.einsum("saxdcyb->sabcdxy", slots.view(-1, 8, 16, 2, 4, 8, 2))


def stored_transitions(slots):
    """From StoredTransition."""
    fragments, diagonal, scales = slots[:, : SIZE**2 // 2 + SIZE + 8].split([8192, SIZE, 8], 1)
    blocks = fragments.contiguous().view(torch.float16).view(-1, 8, 8, 8, 4, 2, 2, 2).float()
    # The bits of a row are a b c d, and those of a column x y z.
    m = torch.einsum("sxazcbyd,sx->sabcdxyz", blocks, scales).reshape(-1, SIZE, SIZE)
    return m + diagonal.diag_embed()


def most_cuts(tokens, sequences, segment_chunks):
    shape = PrefillShape(tokens, sequences, tokens, 1, 1, 1, SIZE, SIZE, "bf16", 8)
    return types.most_cuts(shape, segment_chunks)


def cut_positions(length, prefix, segment_chunks, even, first_share=1):
    """Where a sequence is cut, in tokens from its start. Chunks lie on absolute positions."""
    skew = prefix % CHUNK
    chunks = -(-(length + skew) // CHUNK) if length else 0
    first = segment_chunks
    if even and chunks > segment_chunks:
        segment_chunks = math.ceil(chunks / ((chunks - 1) // segment_chunks + first_share))
        first = math.ceil(segment_chunks * first_share)
    return [chunk * CHUNK - skew for chunk in range(first, chunks, segment_chunks)]


def per_head(problem, start, end):
    """k, v, alpha and beta in float64, as [head, token, ...]."""
    heads = problem["g"].shape[1]
    tensors = (problem[name][start:end].cpu().double() for name in ("k", "v", "g", "beta"))
    return [x.repeat_interleave(heads // x.shape[1], 1).transpose(0, 1) for x in tensors]


def summary(problem, start, end):
    """M and N, such that these tokens turn any state S into S M + N."""
    k, v, alpha, beta = per_head(problem, start, end)
    m = torch.eye(SIZE, dtype=torch.float64).repeat(len(k), 1, 1)
    n = torch.zeros_like(m)
    for t in range(end - start):
        key, rate, decay = k[:, t, None], beta[:, t, None, None], alpha[:, t, None, None]
        m = decay * (m - (rate * m @ key.mT) * key)
        n = decay * (n - (rate * n @ key.mT) * key) + rate * v[:, t, :, None] * key
    return m, n


class Cut(NamedTuple):
    sequence: int
    first: bool
    m: torch.Tensor  # of the segment that ends here
    n: torch.Tensor
    state: torch.Tensor


def expected_cuts(problem, launch):
    offsets = problem["cu_seqlens"].tolist()
    prefixes = problem["prefix_lens"].tolist() if "prefix_lens" in problem else [0] * len(offsets)
    joint = isinstance(launch, hopper.LaunchArgs)
    first_share = Fraction(launch.summary_cost, launch.output_cost) if joint else 1
    rule, cuts = (launch.segment_chunks, launch.even_segments, first_share), []
    for sequence, (start, end) in enumerate(pairwise(offsets)):
        state = problem["initial_state"][sequence].cpu().double()
        for left, right in pairwise([0, *cut_positions(end - start, prefixes[sequence], *rule)]):
            m, n = summary(problem, start + left, start + right)
            state = state @ m + n
            cuts.append(Cut(sequence, left == 0, m, n, state))
    return cuts


def assert_holds(slots, expected, tolerance, name):
    """The first slots hold `expected`, and the rest were not written."""
    oracle.assert_states_close(slots[: len(expected)], torch.stack(expected), tolerance, name)
    assert slots[len(expected) :].isnan().all()


def with_one_chunk_that_shows_t(target, problem, start, cosine):
    """With V = I, a chunk turns a zero state into T^T diag(w) K. Returns T and diag(w) K."""
    rows, k = slice(start, start + CHUNK), problem["k"]
    shared = unit(target.normal(1, *k.shape[1:]))
    k[rows] = unit(cosine**0.5 * shared + (1 - cosine) ** 0.5 * k[rows])
    problem["v"][rows] = torch.eye(CHUNK, SIZE, device=target.device)[:, None]
    # Mild decay and no small beta keep w well away from zero.
    problem["g"][rows] = 1 - 0.04 * target.uniform(*problem["g"][rows].shape)
    problem["beta"][rows] = 0.3 + 1.2 * target.uniform(*problem["beta"][rows].shape)

    k, _, alpha, beta = per_head(problem, start, start + CHUNK)
    c = alpha.cumprod(-1)
    decays = c[:, :, None] / c[:, None, :]
    system = torch.eye(CHUNK) + (decays * (k @ k.mT) * beta[:, None, :]).tril(-1)
    return torch.linalg.inv(system), (beta * c[:, -1:] / c)[:, :, None] * k


def assert_shows_t(state, t, factor, tolerance):
    observed = (state[:, :CHUNK].cpu().double() @ torch.linalg.pinv(factor)).mT
    # T's known diagonal would only dilute the error.
    identity = torch.eye(CHUNK)
    assert torch.linalg.matrix_norm(t - identity).min() > 2
    oracle.assert_states_close((observed - identity).float()[None], (t - identity)[None], tolerance)


@on("model-plain", "cuda-plain", "model-portable-old-plain", "cuda-portable-plain")
@DTYPES
@pytest.mark.parametrize("cosine", [0.3, 0.7])
def test_t_on_the_plain_route(target, dtype, cosine):
    problem = target.problem([CHUNK], dtype=dtype) | {"initial_state": None}
    t, factor = with_one_chunk_that_shows_t(target, problem, 0, cosine)
    _, state = target.call(problem)
    assert_shows_t(state[0], t, factor, target.tolerance(dtype))


@on("model-cp", "cuda-cp", "model-portable-old-cp", "cuda-portable-cp")
@DTYPES
def test_t_inside_the_mn_precompute(target, dtype):
    problem = target.problem([3 * CHUNK], dtype=dtype) | {"_cp_chunk_len": CHUNK}
    t, factor = with_one_chunk_that_shows_t(target, problem, CHUNK, cosine=0.6)
    assert_shows_t(stop_after(1, target, problem).states[1], t, factor, target.tolerance(dtype))


@on("model-cp", "cuda-cp", "model-portable-old-cp", "cuda-portable-cp")
@pytest.mark.parametrize(
    ("lengths", "prefixes", "segment", "dtype"),
    [
        (RAGGED, None, 64, torch.bfloat16),
        (RAGGED, [1, 63, 7, 100, 65, 128], 64, torch.float16),
        ([70, 400], None, 128, torch.bfloat16),
    ],
    ids=["ragged", "prefixes-fp16", "two-chunk-segments"],
)
def test_mn_precompute_then_fix_up_then_prefill(target, lengths, prefixes, segment, dtype):
    problem = target.problem(lengths, target.pick((1, 2), cuda=(2, 4)), dtype)
    problem["_cp_chunk_len"] = segment
    problem["g"].clamp_(min=0.97)  # Under fast decay, M vanishes and the fix-up only copies N.
    if prefixes:
        problem |= {
            "prefix_lens": target.tensor(prefixes),
            "checkpoint_every_n_tokens": 256,
            "checkpoint_cu_starts": target.offsets([1] * len(lengths)),
            "state_checkpoints": target.pool(problem, len(lengths)),
        }
    tolerance = target.tolerance(dtype)

    launch, states, transitions = stop_after(1, target, problem)
    cuts = expected_cuts(problem, launch)
    # A first segment's state is known, so it is run for real and needs neither M nor N.
    assert_holds(states, [cut.state if cut.first else cut.n for cut in cuts], tolerance, "N at cut")
    middle = [index for index, cut in enumerate(cuts) if not cut.first]
    assert_holds(transitions[middle], [cuts[index].m for index in middle], tolerance, "M")

    fixed = stop_after(2, target, problem).states
    assert_holds(fixed, [cut.state for cut in cuts], tolerance, "state at cut")
    # Against its own inputs, the fix-up's only error is rounding two operands to 11 bits.
    before = fixed[[index - 1 for index in middle]].double()
    stepped = before @ transitions[middle].double() + states[middle]
    oracle.assert_states_close(fixed[middle], stepped, 2**-10, "fix-up step")

    target.verify(problem)


@on("model-cp", "cuda-cp")
def test_only_the_long_sequences_of_a_ragged_batch_are_cut(target):
    lengths = [37, 64, 900, 1, 37, 850, 60]
    problem = target.problem(lengths, heads=(1, 1)) | {"max_seqlen": max(lengths)}
    # Enough SMs that the plan, left to choose its own segments, wants to cut.
    with runtime.steered(processors=16, winners=None):
        launch, states, _ = stop_after(2, target, problem)
    cuts = expected_cuts(problem, launch)
    assert {lengths[cut.sequence] for cut in cuts} == {900, 850}
    assert_holds(states, [cut.state for cut in cuts], target.tolerance(torch.bfloat16), "cut")


@on("model-cp", "cuda-cp")
@pytest.mark.parametrize("lengths", [[900, 900], [1500, 300], [270, 1530]])
def test_a_shorter_first_segment_is_right_whether_or_not_the_hint_was(target, lengths):
    problem = target.problem(lengths, heads=(1, 1)) | {"max_seqlen": 900}
    problem["g"].clamp_(min=0.99)
    with runtime.steered(processors=6, pick=lambda _: routes.Choice(1, False, 5)):
        launch, states, _ = stop_after(2, target, problem)
        target.verify(problem)
    expected = [cut.state for cut in expected_cuts(problem, launch)]
    assert launch.summary_cost < launch.output_cost and len(expected) > 2
    assert_holds(states, expected, target.tolerance(torch.bfloat16), "cut")


@given(
    # Lengths just past a whole number of chunks, after a prefix of 63, give the most cuts.
    batch=st.lists(
        st.tuples(
            st.integers(0, 2000) | st.builds(lambda n: n * CHUNK + 2, st.integers(0, 12)),
            st.integers(0, 200) | st.just(CHUNK - 1),
        ),
        max_size=12,
    ),
    padding=st.just(0) | st.integers(0, 500),
    segment_chunks=st.integers(1, 6),
    even=st.booleans(),
    share=st.just(1) | st.fractions(Fraction(1, 64), 1, max_denominator=64),
)
def test_most_cuts_bounds_the_cuts_of_any_batch(batch, padding, segment_chunks, even, share):
    cuts = sum(len(cut_positions(*sequence, segment_chunks, even, share)) for sequence in batch)
    tokens = sum(length for length, _ in batch) + padding
    assert cuts <= most_cuts(tokens, len(batch), segment_chunks)


@given(sequences=st.integers(1, 300), segment_chunks=st.integers(1, 40))
def test_most_cuts_is_reached(sequences, segment_chunks):
    shortest_cut = (segment_chunks - 1) * CHUNK + 2
    assert len(cut_positions(shortest_cut, CHUNK - 1, segment_chunks, even=False)) == 1
    assert most_cuts(sequences * shortest_cut, sequences, segment_chunks) == sequences


@on("model-cut", "cuda-cut")
@pytest.mark.parametrize("lengths", [RAGGED, [5]], ids=["cuts", "no_cuts"])
def test_the_second_round_lowers_the_flags_of_the_first(target, lengths):
    """A graph's replay raises the same values, and must not find them there."""
    problem = target.problem(lengths)
    for rounds, raised in ((1, True), (2, False)):
        launch, workspace = run_rounds(rounds, target, problem)
        flags = workspace.view(torch.int64)[-2 * launch.blocks : -launch.blocks]
        assert flags.ne(0).tolist() == [raised] * launch.blocks
    assert not workspace.view(torch.int64)[-launch.blocks :].any()  # the claims
