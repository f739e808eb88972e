"""Softmax attention, with a causal mask: on packed keys, on pages, and backward."""

from dataclasses import dataclass
from functools import partial
from itertools import accumulate

from torch import Tensor

from flashinfer_like import varlen_attention
from flashinfer_like._core.call import Plan
from flashinfer_like.cli.tune import differences
from flashinfer_like.cli.tune.buckets import Lengths
from flashinfer_like.cli.tune.operations.base import Call, Draw, Operation, backward
from flashinfer_like.dispatch import Device
from flashinfer_like.dispatch.attention import AttentionShape, plan_attention
from flashinfer_like.dispatch.attention.backward import plan_attention_backward
from flashinfer_like.dispatch.types import divide_up

_PAGE = 16


@dataclass(frozen=True)
class Attention(Operation):
    heads: tuple[int, int]  # of k and v, and of q
    sizes: tuple[int, int]  # of q and k, and of v

    def __str__(self) -> str:
        return "attention, {}/{} heads of {}/{}".format(*self.heads, *self.sizes)

    def plan(self, lengths: Lengths, device: Device) -> Plan:
        return plan_attention(self._shape(lengths, sum(lengths)), device)

    def call(self, lengths: Lengths, draw: Draw) -> Call:
        rows, offsets = self._rows(draw, sum(lengths), sum(lengths)), draw.offsets(lengths)
        return lambda: varlen_attention(*rows, offsets, return_lse=True)

    def _shape(self, lengths: Lengths, keys: int, page: int | None = None) -> AttentionShape:
        (kv_heads, heads), (key_dim, value_dim) = self.heads, self.sizes
        counts = sum(lengths), keys, len(lengths), heads, kv_heads
        return AttentionShape(*counts, key_dim, self.dtype, value_dim, page, page is None)

    def _rows(self, draw: Draw, queries: int, *keys: int) -> tuple[Tensor, Tensor, Tensor]:
        k, v = (draw.normal(*keys, self.heads[0], size) for size in self.sizes)
        return draw.normal(queries, self.heads[1], self.sizes[0]), k, v


@dataclass(frozen=True)
class PagedAttention(Attention):
    context: int  # keys that each sequence had before its queries

    def __str__(self) -> str:
        return f"paged {super().__str__()}, after {self.context} keys"

    def plan(self, lengths: Lengths, device: Device) -> Plan:
        return plan_attention(
            self._shape(lengths, _PAGE * max(self._pages(lengths)), _PAGE), device
        )

    def call(self, lengths: Lengths, draw: Draw) -> Call:
        pages = self._pages(lengths)
        firsts = draw.indices(accumulate(pages[:-1], initial=0))
        # The entries after a sequence's last page are never read.
        table = (firsts[:, None] + draw.indices(range(max(pages)))).clamp_(max=sum(pages) - 1)
        used = draw.indices(self.context + length for length in lengths)
        given = *self._rows(draw, sum(lengths), sum(pages), _PAGE), draw.offsets(lengths)
        return lambda: varlen_attention(*given, return_lse=True, block_table=table, seqused_k=used)

    def _pages(self, lengths: Lengths) -> list[int]:
        return [divide_up(self.context + length, _PAGE) for length in lengths]


@dataclass(frozen=True)
class AttentionBackward(Attention):
    deterministic: bool

    def __str__(self) -> str:
        return f"backward {super().__str__()}" + ", not deterministic" * (not self.deterministic)

    def plan(self, lengths: Lengths, device: Device) -> Plan:
        return plan_attention_backward(
            self._shape(lengths, sum(lengths)), device, self.deterministic
        )

    def call(self, lengths: Lengths, draw: Draw) -> Call:
        tokens, offsets = sum(lengths), draw.offsets(lengths)
        forward = partial(varlen_attention, cu_seqlens_q=offsets, deterministic=self.deterministic)
        grad = draw.normal(tokens, self.heads[1], self.sizes[1])
        return backward(forward, self._rows(draw, tokens, tokens), grad)

    def difference(self, actual: Tensor, expected: Tensor) -> float:
        measure = differences.any_bit if self.deterministic else differences.worst_part
        return measure(actual, expected)
