"""What the search must know of each delta rule: its call, its inputs and its planner's choices."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import torch

import flashinfer_like
from flashinfer_like.cli.measuring.inputs import GATES, Arguments, Inputs
from flashinfer_like.cli.measuring.shapes import Shape
from flashinfer_like.dispatch import Device, PrefillShape, kda, plan_prefill
from flashinfer_like.dispatch.gdn import winners
from flashinfer_like.dispatch.gdn.routes import Choice
from flashinfer_like.dispatch.types import KdaWinner, Winner
from flashinfer_like.gdn_prefill import PreparedPrefill

Prepare = Callable[..., PreparedPrefill]
_LARGEST_TEAM = 16  # heads


class Rule(Protocol):
    columns: tuple[str, ...]  # a heading for each field of its winners

    @property
    def prepare(self) -> Prepare:
        """The prepared form of its function."""

    def arguments(self, inputs: Inputs, shape: Shape, fused: bool) -> Arguments:
        """Keywords for a call that leaves the route to dispatch."""

    def candidates(self, shape: PrefillShape, device: Device) -> list[Any]:
        """All that the planner chooses among, as winners. Raises if it refuses the shape."""

    def neighbours(self, leader: Any, shape: PrefillShape) -> list[Any]:
        """Winners near a quick one, which the planner may not have listed."""


@dataclass
class _HeadGates:
    prepare: Prepare
    columns: tuple[str, ...] = ("team", "split", "segments")

    def arguments(self, inputs: Inputs, shape: Shape, fused: bool) -> Arguments:
        return inputs.arguments(shape, fused=fused)

    def candidates(self, shape: PrefillShape, device: Device) -> list[Winner]:
        listed: list[Choice] = []

        def note(choices: list[Choice]) -> Choice:
            listed.extend(choices)
            return choices[0]

        plan_prefill(shape, device._replace(pick=note))
        # A winner always allows hand-overs.
        return [winners.to_winner(choice, shape) for choice in listed if choice.hands_over]

    def neighbours(self, leader: Winner, shape: PrefillShape) -> list[Winner]:
        teams = (size for size in range(1, _LARGEST_TEAM + 1) if shape.heads % size == 0)
        return [leader._replace(team_heads=size) for size in teams]


@dataclass
class _ChannelGates:
    prepare: Prepare
    write_gate: bool
    columns: tuple[str, ...] = ("rows", "segments")

    def arguments(self, inputs: Inputs, shape: Shape, fused: bool) -> Arguments:
        """Every head has channels that remember, so that a wrong state at a cut shows."""
        given = inputs.arguments(shape, fused=fused)
        like_v, dtype = given["v"].shape, given["v"].dtype
        like_g = shape.tokens, shape.value_heads, shape.head_sizes[0]
        rates = torch.logspace(*GATES["mixed"], like_g[2], device=inputs.device)
        if fused:
            given["g"] = inputs.normal(*like_g, dtype=dtype)
            given["A_log"] = rates.new_zeros(shape.value_heads)
            given["dt_bias"] = rates.log().repeat(shape.value_heads)
        else:
            given["g"] = inputs.normal(*like_g).abs_().mul_(-rates)
        if self.write_gate:
            logits = inputs.normal(*like_g, dtype=dtype)
            given["beta"] = logits if fused else logits.sigmoid_()
            given["w"] = inputs.normal(*like_v, dtype=dtype).sigmoid_()
        return given | {"use_cp": "auto"}

    def candidates(self, shape: PrefillShape, device: Device) -> list[KdaWinner]:
        kda.check_call(shape, device, "auto", None)
        return kda.candidates(shape, device, self.write_gate)

    def neighbours(self, leader: KdaWinner, shape: PrefillShape) -> list[KdaWinner]:
        count = leader.segments
        counts = (count - 1, count + 1, 2 * count) if count > 1 else ()
        return [leader._replace(segments=segments) for segments in counts]


RULES: dict[str, Rule] = {
    "gdn": _HeadGates(flashinfer_like.prepare_gdn_prefill),
    "kda": _ChannelGates(flashinfer_like.prepare_kda_prefill, write_gate=False),
    "gdn2": _ChannelGates(flashinfer_like.prepare_gdn2_prefill, write_gate=True),
}
