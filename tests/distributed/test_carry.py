"""The two steps that carry a state, on each backend and in one process."""

from itertools import pairwise

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from flashinfer_like.carry.passes import compose, fold, locate, trace
from flashinfer_like.reference import relative_error
from harness.targets import EVERY_BACKEND, DirtyMemory, on

pytestmark = on(*EVERY_BACKEND)


@settings(max_examples=40)
@given(data=st.data())
def test_a_slice_is_located_among_any_offsets(target, data):
    ranks, tokens, pieces = (data.draw(st.integers(*x)) for x in [(1, 5), (0, 6), (1, 3)])
    rank, total = data.draw(st.integers(0, ranks - 1)), ranks * tokens
    offsets = data.draw(st.lists(st.integers(-1, total + 1), min_size=1, max_size=5))
    offsets = target.tensor([0] * data.draw(st.sampled_from([0, 31])) + offsets)
    rows, start, stop = target.normal(tokens), rank * tokens, (rank + 1) * tokens
    with DirtyMemory():
        own = locate(rows, rank, ranks, pieces, offsets, None, True)

    raised = offsets.clamp(0, total).cummax(0).values
    spans = list(pairwise(raised.tolist()))

    def crossing(edge):
        return [begin < edge < end for begin, end in spans]

    def owner(token):
        return min(token // tokens, ranks - 1) if tokens else ranks - 1

    comes, goes = crossing(start), crossing(stop)
    local = (raised - start).clamp(0, tokens).tolist()
    assert (own.comes_in.tolist(), own.goes_out.tolist()) == (comes, goes)
    assert own.ends.tolist() == [owner(max(end - 1, begin)) == rank for begin, end in spans]
    starts = [owner(begin) == rank for begin, _ in spans]
    has_state = [a or b for a, b in zip(comes, starts, strict=True)]
    covered = [any(b < r * tokens and e > (r + 1) * tokens for b, e in spans) for r in range(ranks)]
    assert own.covered.tolist() == covered
    assert own.has_state.tolist() == [covered[rank]] * (pieces - 1) + has_state
    *firsts, last = [i * tokens // pieces if covered[rank] else local[0] for i in range(pieces)]
    assert own.offsets.tolist() == firsts + [max(x, last) for x in local]
    for cuts, flags in (own.tail, goes), (own.head, comes):
        n = flags.index(True) if any(flags) else None
        ends = [0, 0] if n is None else local[n : n + 2]
        assert cuts[[0, -1]].tolist() == ends and (cuts.diff() >= 0).all()
        assert torch.equal(cuts, own.whole) if covered[rank] else cuts[-2] == cuts[0]
    assert own.whole[-1] == tokens * covered[rank]
    if any(comes):
        assert (own.incoming, own.seen) == (comes.index(True), start - spans[comes.index(True)][0])
    assert own.slot == (goes.index(True) if any(goes) and not covered[rank] else -1)


@pytest.mark.parametrize("reverse", [False, True], ids=["forward", "reverse"])
@pytest.mark.parametrize("sizes", [(128, 128), (32, 96), (160, 32)], ids=str)
def test_a_chain_is_composed_traced_and_folded(target, sizes, reverse):
    keys, values = sizes
    maps = target.normal(4, target.pick(1, cuda=5), values + keys, keys) / keys**0.5
    sums, transitions = maps.double().split([values, keys], 2)

    def chained(order):
        state, product = sums[order[0]], transitions[order[0]]
        for i in order[1:]:
            state, product = state @ transitions[i] + sums[i], product @ transitions[i]
        return torch.cat([state, product], 1)

    order = [3, 2, 1, 0] if reverse else [0, 1, 2, 3]
    with DirtyMemory():
        composed = compose(maps[:, :, :values], maps[:, :, values:], reverse)
        start = target.normal(*maps[0, :, :values].shape)
        entering = trace(maps[:, :, :values], maps[:, :, values:], start, reverse)
        maps[[order[0], order[3]]] = torch.nan  # of the sequence before, and the rank's own
        linked = target.tensor([i != order[1] for i in range(4)], torch.bool)
        state, nothing = (fold(maps, linked, rank, reverse) for rank in (order[3], order[0]))
    assert relative_error(composed, chained(order)) < 1e-6
    assert relative_error(state, chained(order[1:3])[:, :values]) < 1e-6
    assert torch.equal(entering[order[0]], start)
    for done in 1, 2, 3:
        added, product = chained(order[:done]).split([values, keys], 1)
        assert relative_error(entering[order[done]], start.double() @ product + added) < 1e-6
    assert nothing.shape == state.shape and not nothing.any()
