"""The shapes at which attention is measured: their inputs, and the work that they take."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from flashinfer_like.cli.measuring.shapes import Shape, cross

Inputs = tuple[Tensor, Tensor, Tensor, Tensor]  # q, k, v and the keys' offsets

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
MASKS = {"causal": True, "full": False}


def offsets_of(lengths: Iterable[int], device: torch.device) -> Tensor:
    return torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32, device=device)


@dataclass(frozen=True)
class Case:
    shape: Shape  # Its key heads are the KV heads, and its value heads the query heads.
    head_size: int
    value_size: int | None = None  # None means the head size.
    window: int = -1  # how many keys a query sees before its own; -1 means all
    queries: int | None = None  # at the end of each sequence; None means one for each key

    @property
    def sizes(self) -> tuple[int, int]:
        return self.head_size, self.value_size or self.head_size

    @property
    def query_lengths(self) -> tuple[int, ...]:
        return tuple(min(self.queries or keys, keys) for keys in self.shape.lengths)

    def __str__(self) -> str:
        text = f"{self.shape} of {'/'.join(map(str, dict.fromkeys(self.sizes)))}"
        text += f", {self.queries} queries" if self.queries else ""
        return text + (f", window {self.window}" if self.window >= 0 else "")

    def flops(self, causal: bool, backward: bool = False) -> int:
        """Of the forward pass's two products, or of the backward pass's five."""
        pairs = 0
        for queries, keys in zip(self.query_lengths, self.shape.lengths, strict=True):
            own = torch.arange(keys - queries, keys)
            first = (own - self.window).clamp(min=0) * (self.window >= 0)
            pairs += int(((own + 1 if causal else keys) - first).sum())
        size, value_size = self.sizes
        depth = 3 * size + 2 * value_size if backward else size + value_size
        return 2 * pairs * self.shape.value_heads * depth

    def cache_bytes(self) -> int:
        """Of the keys and values that some query sees, in a 16-bit dtype."""
        lengths = zip(self.query_lengths, self.shape.lengths, strict=True)
        seen = sum(n if self.window < 0 else min(m + self.window, n) for m, n in lengths)
        return 2 * seen * self.shape.key_heads * sum(self.sizes)

    def inputs(self, device: torch.device, dtype: torch.dtype = torch.bfloat16) -> Inputs:
        shape, generator = self.shape, torch.Generator(device).manual_seed(0)
        q, k, v = (
            torch.randn(size, generator=generator, device=device).to(dtype)
            for size in (
                (sum(self.query_lengths), shape.value_heads, self.head_size),
                *((shape.tokens, shape.key_heads, size) for size in self.sizes),
            )
        )
        return q, k, v, offsets_of(shape.lengths, device)


CASES = [
    Case(cross([heads], [lengths])[0], size)
    for heads, lengths, size in (
        ("4/16", "8192x4", 128),
        ("16/16", "8192x4", 64),
        ("2/16", "8192", 256),
        ("4/16", "611+7000+64+3001+129+1777+7+950+333", 128),
    )
]
