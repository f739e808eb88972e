"""Decode and drafts: a token or a few for each sequence, on a pool of states."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from flashinfer_like import gated_delta_rule_decode_pretranspose, recurrent_kda
from flashinfer_like._core.call import Plan
from flashinfer_like.cli.names import DTYPES
from flashinfer_like.cli.tune import buckets
from flashinfer_like.cli.tune.buckets import Lengths
from flashinfer_like.cli.tune.operations.base import Call, Draw, Operation
from flashinfer_like.dispatch import Device
from flashinfer_like.dispatch.decode import DecodeShape, plan_decode, plan_steps
from flashinfer_like.dispatch.entries import TuningKey


@dataclass(frozen=True)
class Steps(Operation):
    rule: str
    heads: tuple[int, int]
    sizes: tuple[int, int]
    state: str = "fp32"
    length: int = 1  # tokens of each sequence
    keeps_states: bool = False  # Each token's state goes to a buffer, and the pool is only read.

    def __str__(self) -> str:
        name = f"drafts of {self.length} tokens" if self.length > 1 else "decode"
        sizes = "{}/{} heads of {}/{}".format(*self.heads, *self.sizes)
        return (
            f"{self.rule} {name}, {sizes}, {self.state} states" + ", all kept" * self.keeps_states
        )

    def plan(self, lengths: Lengths, device: Device) -> Plan:
        shape = DecodeShape(len(lengths), *self.heads, *self.sizes, self.dtype)
        if self.rule == "gdn" and self.length == 1:
            return plan_decode(shape, device)
        kinds = self.keeps_states, self.state == "fp32"
        return plan_steps(f"{self.rule}_steps", shape, device, *kinds, sum(lengths))

    def call(self, lengths: Lengths, draw: Draw) -> Call:
        (key_heads, heads), (key_dim, value_dim) = self.heads, self.sizes
        batch, channels = (len(lengths), self.length), (key_dim,) * (self.rule == "kda")
        q, k = (draw.normal(*batch, key_heads, key_dim) for _ in "qk")
        v, beta = draw.normal(*batch, heads, value_dim), draw.normal(*batch, heads)
        g, a_log = draw.normal(*batch, heads, *channels), draw.normal(heads, dtype=torch.float32)
        bias = draw.normal(heads, *channels, dtype=torch.float32)
        states = draw.normal(batch[0], heads, value_dim, key_dim, dtype=DTYPES[self.state])
        slots = draw.indices(range(batch[0]))

        def step() -> Sequence[Tensor]:
            pool = states.clone()
            kept = pool.new_empty(*batch, *pool.shape[1:]) if self.keeps_states else None
            given: dict[str, Any] = {
                "initial_state": pool,
                "intermediate_states_buffer": kept,
                "disable_state_update": self.keeps_states,
            }
            if self.rule == "gdn":
                output, _ = gated_delta_rule_decode_pretranspose(
                    q, k, v, None, a_log, g, bias, beta, initial_state_indices=slots, **given
                )
            else:  # Without counts, several tokens would be a prefill.
                given |= {"use_gate_in_kernel": True, "beta_is_logit": True}
                given["token_counts"] = (
                    torch.full_like(slots, self.length) if self.length > 1 else None
                )
                output, _ = recurrent_kda(
                    q, k, v, g, beta, a_log, bias, ssm_state_indices=slots, **given
                )
            return output, pool if kept is None else kept

        return step

    def batch(self, lengths: Lengths) -> Lengths:
        return (self.length,) * len(lengths)

    def corners(self, key: TuningKey) -> Iterable[Lengths]:
        return [(self.length,) * sequences for sequences in buckets.ends(key.bucket[-1])]
