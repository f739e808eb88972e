"""The gated RMS norm in float64, for tests and benchmarks. It is not a backend."""

from torch import Tensor


def gated_rms_norm(
    x: Tensor, gate: Tensor, weight: Tensor, eps: float = 1e-6, activation: str = "silu"
) -> Tensor:
    """The arguments and result are those of the public function."""
    x, gate = x.double(), gate.double()
    normed = x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * weight.double()
    return normed * gate.sigmoid() * (gate if activation == "silu" else 1)
