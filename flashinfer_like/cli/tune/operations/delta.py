"""The prefill of each delta rule, and its backward pass."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from flashinfer_like._core.call import Plan
from flashinfer_like.cli.measuring.inputs import GATES, Arguments, Inputs
from flashinfer_like.cli.measuring.shapes import Shape
from flashinfer_like.cli.names import PREFILLS
from flashinfer_like.cli.tune import buckets, differences
from flashinfer_like.cli.tune.buckets import Lengths
from flashinfer_like.cli.tune.operations.base import Call, Draw, Offer, Operation, backward
from flashinfer_like.dispatch import Device, PrefillShape, UseCp, kda, plan_prefill
from flashinfer_like.dispatch.entries import AnyWinner, KdaWinner, TuningKey, Winner
from flashinfer_like.dispatch.gdn import backward as gdn_backward
from flashinfer_like.dispatch.gdn.routes import Choice
from flashinfer_like.dispatch.gdn.winners import rule_for, to_winner
from flashinfer_like.dispatch.kda import backward as kda_backward
from flashinfer_like.dispatch.winners import tuning_key

_TRACKED = ("q", "k", "v", "g", "beta", "w", "initial_state")
_STATE_BYTES = 8  # fp32, read and written
_LARGEST_TEAM = 16  # heads


@dataclass(frozen=True)
class _Pass(Operation):
    rule: str
    heads: tuple[int, int]  # of k and of v
    sizes: tuple[int, int]  # K and V
    fused: bool = False
    backend: str = "auto"
    use_cp: UseCp = "auto"

    def _label(self, name: str) -> str:
        notes = ", portable" * (self.backend == "portable") + ", no cuts" * (not self.use_cp)
        return (
            "{} {}, {}/{} heads of {}/{}".format(self.rule, name, *self.heads, *self.sizes) + notes
        )

    def shape(self, lengths: Lengths) -> PrefillShape:
        counts = sum(lengths), len(lengths), max(lengths)
        sizes = self.heads[0], *self.heads, *self.sizes
        return PrefillShape(*counts, *sizes, self.dtype, _STATE_BYTES)

    def _arguments(self, lengths: Lengths, draw: Draw) -> Arguments:
        shape = Shape(*self.heads, lengths, head_sizes=self.sizes)
        inputs = Inputs([shape], draw.device, draw.dtype, draw.seed)
        given = inputs.arguments(shape, fused=self.fused)
        given["use_cp"] = self.use_cp
        # A pool that was updated in place would give each candidate a different start.
        given["initial_state"] = given["initial_state"].clone()
        if self.rule == "gdn":
            return given | {"backend": self.backend}
        # Every head has channels that remember, so that a wrong state at a cut shows.
        like_g = shape.tokens, shape.value_heads, self.sizes[0]
        rates = torch.logspace(*GATES["mixed"], like_g[2], device=draw.device)
        if self.fused:
            given["g"] = inputs.normal(*like_g, dtype=draw.dtype)
            given["A_log"] = rates.new_zeros(shape.value_heads)
            given["dt_bias"] = rates.log().repeat(shape.value_heads)
        else:
            given["g"] = inputs.normal(*like_g).abs_().mul_(-rates)
        if self.rule == "gdn2":
            logits = inputs.normal(*like_g, dtype=draw.dtype)
            given["beta"] = logits if self.fused else logits.sigmoid_()
            given["w"] = inputs.normal(*given["v"].shape, dtype=draw.dtype).sigmoid_()
        return given


class Prefill(_Pass):
    """Its planners accept more winners than they could list, so the search looks around."""

    def __str__(self) -> str:
        return self._label("prefill")

    def plan(self, lengths: Lengths, device: Device) -> Plan:
        if self.rule == "gdn":
            return plan_prefill(self.shape(lengths), device, self.use_cp, backend=self.backend)
        return kda.plan_kda(self.shape(lengths), device, self.rule == "gdn2", self.use_cp)

    def call(self, lengths: Lengths, draw: Draw) -> Call:
        given = self._arguments(lengths, draw)
        return lambda: PREFILLS[self.rule](**given)

    def offer(self, lengths: Lengths, device: Device) -> Offer:
        shape, listed = self.shape(lengths), list[Any]()

        def note(choices: list[Choice]) -> Choice:
            listed.extend(choices)
            return choices[0]

        self.plan(lengths, device._replace(pick=note))
        if self.rule != "gdn":
            candidates = kda.candidates(shape, device, self.rule == "gdn2")
            return tuning_key(shape, device, self.rule), [*candidates]
        key = tuning_key(shape, device, rule_for(shape, device, self.backend))
        # A winner always allows hand-overs.
        return key, [to_winner(choice, shape) for choice in listed if choice.hands_over]

    def neighbours(self, leader: Winner | KdaWinner) -> Iterable[AnyWinner]:
        if isinstance(leader, Winner):
            teams = (size for size in range(1, _LARGEST_TEAM + 1) if self.heads[1] % size == 0)
            return [leader._replace(team_heads=size) for size in teams]
        count = leader.segments
        counts = (count - 1, count + 1, 2 * count) if count > 1 else ()
        return [leader._replace(segments=segments) for segments in counts]

    def corners(self, key: TuningKey) -> Iterable[Lengths]:
        tokens, sequences, longest = key.bucket
        return buckets.corners(tokens, sequences, buckets.ends(longest))

    def difference(self, actual: Tensor, expected: Tensor) -> float:
        return differences.worst_row(actual, expected)


class Backward(_Pass):
    def __str__(self) -> str:
        return self._label("backward")

    def plan(self, lengths: Lengths, device: Device) -> Plan:
        shape, raw = self.shape(lengths), self.fused
        if self.rule == "gdn":
            return gdn_backward.plan_backward(
                shape, device, self.use_cp, None, False, self.backend, raw
            )
        return kda_backward.plan_backward(
            shape, device, self.rule == "gdn2", self.use_cp, raw_gates=raw
        )

    def call(self, lengths: Lengths, draw: Draw) -> Call:
        given = self._arguments(lengths, draw)
        given.pop("state_indices", None)
        results = given.pop("output"), given.pop("output_state")
        grads = [draw.normal(*x.shape, dtype=x.dtype) for x in results]
        names = [name for name in _TRACKED if name in given]

        def forward(*tracked: Tensor) -> Any:
            return PREFILLS[self.rule](**given | dict(zip(names, tracked, strict=True)))

        return backward(forward, [given[name] for name in names], *grads)

    def difference(self, actual: Tensor, expected: Tensor) -> float:
        """Only cuts round differently."""
        measure = differences.worst_part if self.use_cp else differences.any_bit
        return measure(actual, expected)
