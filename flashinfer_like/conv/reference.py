"""The causal convolution in float64, for tests and benchmarks. It is not a backend."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor


def causal_conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    initial_state: Tensor | None = None,
    *,
    offsets: Sequence[int] | None = None,
    activation: str | None = "silu",
) -> tuple[Tensor, Tensor]:
    """Return the output and the final states, which like the initial ones are in sequence order."""
    x, (channels, width) = x.double(), weight.shape
    offsets = [0, len(x)] if offsets is None else offsets
    output, states = torch.zeros_like(x), x.new_zeros(len(offsets) - 1, channels, width - 1)
    for n, (start, end) in enumerate(pairwise(offsets)):
        before = x.new_zeros(width - 1, channels) if initial_state is None else initial_state[n].T
        inputs = torch.cat([before.double(), x[start:end]])
        total = x.new_zeros(channels) if bias is None else bias.double()
        for tap in range(width):
            total = total + weight[:, tap].double() * inputs[tap : tap + end - start]
        output[start:end] = total if activation is None else total * total.sigmoid()
        states[n] = inputs[end - start :].T
    return output, states
