"""`FLASHINFER_LIKE_CHECK=1`: name the mistakes that only the tensors' contents reveal.

These checks synchronise. Without them the same mistakes are memory-safe, but silent.
"""

from itertools import pairwise

from torch import Tensor

from flashinfer_like._core.host_offsets import HostOffsets


def read_offsets(
    name: str, tensor: Tensor | None, tokens: int, host_copy: HostOffsets | None = None
) -> list[int]:
    """Refuse offsets that fall, lie outside the tokens, or differ from their host copy."""
    offsets: list[int] = [0, tokens] if tensor is None else tensor.tolist()
    for index, (floor, offset) in enumerate(pairwise([0, *offsets])):
        if not floor <= offset <= tokens:
            raise ValueError(
                f"{name}[{index}] is {offset}; it must lie between {floor} and the token "
                f"count, {tokens}"
            )
        if host_copy is not None and host_copy[index] != offset:
            raise ValueError(
                f"{name}_cpu[{index}] is {int(host_copy[index])}; it must equal {name}[{index}], "
                f"{offset}"
            )
    return offsets


def require_range(
    name: str, tensor: Tensor | None, offsets: list[int], low: float, high: float, hint: str = ""
) -> None:
    """Refuse a value, in a row of some sequence, that is NaN or out of range."""
    if tensor is None:
        return
    values = tensor[offsets[0] : offsets[-1]]
    inside = (values >= low) & (values <= high)
    if not inside.all():
        row, *rest = (~inside).nonzero()[0].tolist()
        at = [offsets[0] + row, *rest]
        raise ValueError(
            f"{name}{at} is {tensor[tuple(at)].item():g}; it must lie in [{low:g}, {high:g}]{hint}"
        )
