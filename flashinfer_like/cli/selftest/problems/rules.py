"""The three delta rules' inputs and references, which prefill and decode share."""

import inspect
from typing import Any

import torch
from torch import Tensor

from flashinfer_like import reference
from flashinfer_like.cli.selftest.problems import Draw
from flashinfer_like.kda.reference import gated_delta_rule2

PER_TOKEN = ("q", "k", "v", "g", "beta", "w")
FUSED = ("use_qk_l2norm_in_kernel", "use_gate_in_kernel", "beta_is_logit")
# Mean log decay per token, by head or by channel. Fast decay alone would hide a wrong state.
_RATES = (0.01, 0.0, 1.0, 0.1, 0.001)


def inputs(
    draw: Draw, rule: str, tokens: int, heads: tuple[int, int], sizes: tuple[int, int], raw: bool
) -> dict[str, Any]:
    """`heads` are q's and v's, and `sizes` K and V. `raw` turns every fused option on."""
    count, (key_dim, value_dim) = max(heads), sizes
    gate = (tokens, count) if rule == "gdn" else (tokens, count, key_dim)
    rates = torch.tensor(_RATES * gate[-1])[: gate[-1]]
    given: dict[str, Any] = {
        "q": 3 * draw.normal(tokens, heads[0], key_dim),
        "k": 3 * draw.normal(tokens, min(heads), key_dim),
        "v": draw.normal(tokens, heads[1], value_dim),
    }
    betas = gate if rule == "gdn2" else gate[:2]
    if rule == "gdn2":
        given["w"] = draw.uniform(tokens, count, value_dim).to(draw.dtype)
    if not raw:
        for name in "qk":
            given[name] = torch.nn.functional.normalize(given[name].float(), dim=-1).to(draw.dtype)
        log = -2 * rates * draw.uniform(*gate)
        beta = draw.uniform(*betas).to(draw.dtype if rule == "gdn2" else torch.float32)
        return given | {"g": log.exp() if rule == "gdn" else log, "beta": beta}
    return given | {
        "g": draw.normal(*gate),
        "beta": draw.normal(*betas),
        "A_log": torch.linspace(0.3, -1, count),
        "dt_bias": (rates + 1e-4).log() + draw.uniform(*gate[1:]),
        **dict.fromkeys(FUSED, True),
    }


def solve(rule: str, given: dict[str, Any]) -> tuple[Tensor, Tensor]:
    """The output and the final states. Arguments that the reference lacks are passed over."""
    function = inspect.unwrap(reference.gated_delta_rule if rule == "gdn" else gated_delta_rule2)
    known = {name: given[name] for name in inspect.signature(function).parameters if name in given}
    if rule == "kda":  # One number is both of GDN-2's gates.
        beta = known["beta"][..., None]
        known["beta"] = known["w"] = beta.sigmoid() if known.pop("beta_is_logit", False) else beta
    output, states = function(**known)
    return output, states
