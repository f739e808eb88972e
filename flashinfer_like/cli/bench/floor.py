"""The least time in which a card could run a shape, bound by its memory or its tensor cores."""

from flashinfer_like.cli.measuring.shapes import Shape

_CHUNK = 64
# Bytes and FLOPs per second that the SXM cards sustain.
_RATES = {"H100": (3.0e12, 790e12), "H200": (4.3e12, 790e12)}


def bytes_moved(shape: Shape) -> int:
    """q, k, v and the output in 16 bits; g, beta and the two states in 32."""
    key_dim, value_dim = shape.head_sizes
    per_token = 4 * key_dim * shape.key_heads + (4 * value_dim + 8) * shape.value_heads
    states = len(shape.lengths) * shape.value_heads
    return shape.tokens * per_token + states * 8 * key_dim * value_dim


def flops(shape: Shape) -> int:
    """Per chunk: two Gram products a key head; three state and two local products a value head."""
    key_dim, value_dim = shape.head_sizes
    per_value_head, per_key_head = (6 * key_dim + 4 * _CHUNK) * value_dim, 4 * _CHUNK * key_dim
    return shape.tokens * (per_value_head * shape.value_heads + per_key_head * shape.key_heads)


def floor_us(shape: Shape, device_name: str) -> float | None:
    """None for a device whose rates are not known."""
    for card, (bandwidth, throughput) in _RATES.items():
        if card in device_name:
            return 1e6 * max(bytes_moved(shape) / bandwidth, flops(shape) / throughput)
    return None
