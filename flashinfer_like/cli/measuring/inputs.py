"""Seeded inputs for any number of shapes, cut from buffers that are drawn once."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch

from flashinfer_like.cli.measuring.shapes import Shape

Arguments = dict[str, Any]

# The decay rate of the slowest and the fastest head, as powers of ten. No fp32 gate differs from 1
# at the rate of "none".
GATES = {"mixed": (-5, 0), "none": (-20, -20)}
STATE_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


def unit_rows(rows: torch.Tensor) -> torch.Tensor:
    """Normalises in place, since the largest inputs take gigabytes."""
    return rows.div_(torch.linalg.vector_norm(rows, dim=-1, keepdim=True, dtype=torch.float32))


def _front(buffer: torch.Tensor, *size: int) -> torch.Tensor:
    return buffer.view(-1)[: math.prod(size)].view(size)


class Inputs:
    """Buffers large enough for each of `shapes`, which have one head size.

    All calls share them, the outputs too.
    """

    def __init__(
        self,
        shapes: Sequence[Shape],
        device: torch.device | str,
        dtype: torch.dtype = torch.bfloat16,
        seed: int = 0,
    ) -> None:
        self.device = torch.device(device)
        self._generator = torch.Generator(self.device).manual_seed(seed)
        ((key_dim, value_dim),) = {shape.head_sizes for shape in shapes}
        key_rows = max(shape.tokens * shape.key_heads for shape in shapes)
        value_rows = max(shape.tokens * shape.value_heads for shape in shapes)
        states = max(len(shape.lengths) * shape.value_heads for shape in shapes)

        self._q = unit_rows(self.normal(key_rows, key_dim, dtype=dtype))
        self._k = unit_rows(self.normal(key_rows, key_dim, dtype=dtype))
        self._v = self.normal(value_rows, value_dim, dtype=dtype)
        self._beta_logits = self.normal(value_rows, dtype=dtype)
        self._uniform = torch.empty(value_rows, device=self.device)
        self._uniform.uniform_(1e-6, 1, generator=self._generator)
        self._initial_state = self.normal(states, value_dim, key_dim)
        self._output = torch.empty_like(self._v)
        self._output_state = torch.empty_like(self._initial_state)

    def normal(self, *size: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.randn(size, dtype=dtype, device=self.device, generator=self._generator)

    def arguments(self, shape: Shape, gates: str = "mixed", fused: bool = False) -> Arguments:
        """Keywords for `chunk_gated_delta_rule`: unit q and k, log g = -2 * uniform * rate.

        With `fused`, or for a shape that is, the same problem comes as an engine poses it: raw
        gates, beta logits, the L2 norm on, and a pool that each call updates in place.
        """
        tokens, heads, sequences = shape.tokens, shape.value_heads, len(shape.lengths)
        key_dim, value_dim = shape.head_sizes
        state_size = (sequences, heads, value_dim, key_dim)
        initial_state = _front(self._initial_state, *state_size)
        output_state = _front(self._output_state, *state_size)
        uniform = _front(self._uniform, tokens, heads)
        beta_logits = _front(self._beta_logits, tokens, heads)
        rates = 2 * torch.logspace(*GATES[gates], heads, device=self.device)
        offsets = [0, *itertools.accumulate(shape.lengths)]
        common = {
            "q": _front(self._q, tokens, shape.key_heads, key_dim),
            "k": _front(self._k, tokens, shape.key_heads, key_dim),
            "v": _front(self._v, tokens, heads, value_dim),
            "cu_seqlens": torch.tensor(offsets, dtype=torch.int32, device=self.device),
            "max_seqlen": max(shape.lengths),
            "output": _front(self._output, tokens, heads, value_dim),
            "output_state": output_state,
            "output_final_state": True,
        }
        if not (fused or shape.fused):
            return common | {
                "g": torch.exp(-rates * uniform),
                "beta": beta_logits.float().sigmoid(),
                "initial_state": initial_state,
            }
        slots = torch.arange(sequences - 1, -1, -1, dtype=torch.int32, device=self.device)
        output_state[slots] = initial_state
        return common | {
            "g": uniform.expm1().log().to(beta_logits.dtype),  # softplus, inverted
            "A_log": rates.log(),
            "dt_bias": torch.zeros_like(rates),
            "use_gate_in_kernel": True,
            "beta": beta_logits,
            "beta_is_logit": True,
            "use_qk_l2norm_in_kernel": True,
            "initial_state": output_state,
            "state_indices": slots,
        }
