"""The least time in which a card could run a shape, bound by its memory or its tensor cores."""

from .shapes import HEAD_SIZE, Shape

_CHUNK = 64
# Bytes and FLOPs per second that the SXM cards sustain.
_RATES = {"H100": (3.0e12, 790e12), "H200": (4.3e12, 790e12)}


def bytes_moved(shape: Shape) -> int:
    """q, k, v and the output in 16 bits; g, beta and the two states in 32."""
    row = 2 * HEAD_SIZE
    per_token = 2 * row * shape.key_heads + (2 * row + 8) * shape.value_heads
    return shape.tokens * per_token + len(shape.lengths) * shape.value_heads * 8 * HEAD_SIZE**2


def flops(shape: Shape) -> int:
    """Per chunk: two Gram products a key head; three state and two local products a value head."""
    state_product, local_product = 2 * HEAD_SIZE**2, 2 * _CHUNK * HEAD_SIZE
    per_value_head = 3 * state_product + 2 * local_product
    return shape.tokens * (per_value_head * shape.value_heads + 2 * local_product * shape.key_heads)


def floor_us(shape: Shape, device_name: str) -> float | None:
    """None for a device whose rates are not known."""
    for card, (bandwidth, throughput) in _RATES.items():
        if card in device_name:
            return 1e6 * max(bytes_moved(shape) / bandwidth, flops(shape) / throughput)
    return None
