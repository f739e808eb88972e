"""The rules that judge overlap from strides, against listing every byte."""

from itertools import product

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from flashinfer_like._core.layout import Layout, interleave


def layout(shape, stride, dtype=torch.bfloat16):
    return Layout(tuple(shape), tuple(stride), dtype)


def addresses(of):
    size = of.dtype.itemsize
    return [
        size * sum(i * step for i, step in zip(index, of.stride, strict=True)) + byte
        for index in product(*map(range, of.shape))
        for byte in range(size)
    ]


LAYOUTS = st.builds(
    layout,
    st.tuples(*[st.integers(1, 3)] * 3),
    st.tuples(*[st.sampled_from([0, 1, 2, 3, 8, 12, 24, 48])] * 3),
    st.sampled_from([torch.uint8, torch.bfloat16]),
)


@settings(max_examples=300)
@given(LAYOUTS, LAYOUTS, st.integers(-60, 60))
def test_no_overlap_is_ever_missed(first, second, distance):
    used = addresses(first)
    assert first.span() == max(used) + 1
    assert first.may_overlap_itself() or len(set(used)) == len(used)
    shared = set(used) & {distance + address for address in addresses(second)}
    assert not (shared and interleave(first, second, distance))


def test_columns_of_one_buffer_interleave():
    q, v = layout((9, 2, 4), (24, 4, 1)), layout((9, 4, 4), (24, 4, 1))
    assert [d for d in range(-48, 48, 2) if interleave(q, v, d)] == [-32, 16]


def test_a_token_stride_that_the_launcher_would_refuse_is_copied():
    assert layout((2, 1, 128), (2**33 - 8, 128, 1)).suits_tma()
    assert not layout((2, 1, 128), (2**33 + 8, 128, 1)).suits_tma()
