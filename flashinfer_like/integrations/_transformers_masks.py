"""What our attention takes in place of transformers' masks: a description of linear size."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor
from torch.nn.functional import pad

from flashinfer_like._core.boundary import is_traced

NAME = "flashinfer_like"


class Layout(NamedTuple):
    """Which keys the queries of a batch see. With no tensor, each row is one whole sequence."""

    causal: bool
    window: tuple[int, int]
    lengths: tuple[int, int]  # of a row's queries and of its keys
    offsets: Tensor | None = None  # of packed sequences, counted through all the rows
    spans: Tensor | None = None  # [4, rows]: where the real queries begin and end, then the keys
    # Where padding lies between real tokens, these orders move it to the end of each row first.
    query_order: Tensor | None = None
    key_order: Tensor | None = None

    @property
    def ndim(self) -> int:
        """`generate` may hand a prepared mask to the model, which must not take it for padding."""
        return 4

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(*refusal(f"a model that uses its mask's {name}").args)


def refusal(what: str) -> ValueError:
    return ValueError(
        f'attn_implementation="{NAME}" does not support {what}; use "eager" for this model or call'
    )


def describe(attention_mask: Tensor | Layout | None = None, **given: Any) -> Layout:
    """transformers' mask interface. It runs once in a forward pass for each kind of layer."""
    if isinstance(attention_mask, Layout):
        return attention_mask
    layout: Layout = _read_mask_function(attention_mask, **given)
    return layout


# torch.compile cannot see what a function encloses.
@torch.compiler.disable  # type: ignore[untyped-decorator]
def _read_mask_function(
    attention_mask: Tensor | None,
    batch_size: int,
    q_length: int,
    kv_length: int,
    mask_function: Callable[..., Any],
    q_offset: int | Tensor = 0,
    kv_offset: int = 0,
    device: torch.device | str = "cpu",
    **_: Any,
) -> Layout:
    causal, window, offsets = False, (-1, -1), None
    for rule, given in _rules(mask_function):
        if rule == "causal_mask_function":
            causal = True
        elif rule == "sliding_window_overlay" and window[0] < 0:
            window = given["sliding_window"] - 1, -1
        elif rule == "sliding_window_bidirectional_overlay" and window[0] < 0:
            window = given["sliding_window"], given["sliding_window"]
        elif rule == "packed_sequence_mask_function" and offsets is None:
            offsets = _offsets_of(given["packed_sequence_mask"])
        elif rule == "chunked_overlay" and kv_offset + kv_length <= given["chunk_size"]:
            continue
        elif rule != "bidirectional_mask_function":
            raise refusal(f"a mask made by {rule}")
    if attention_mask is not None:
        # A static cache has room beyond the mask, and a sliding one has dropped its start.
        attention_mask = pad(attention_mask, (0, kv_offset + kv_length - attention_mask.shape[1]))
        attention_mask = attention_mask[:, kv_offset:]
    layout = Layout(causal, window, (q_length, kv_length), offsets)
    return with_padding(layout, attention_mask, q_offset - kv_offset, batch_size, device)


def _rules(function: Any) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """The functions whose conjunction this is, by their makers' names, with what they enclose."""
    if getattr(function, "__module__", None) != "transformers.masking_utils":
        raise refusal(f"the custom mask function {getattr(function, '__name__', function)}")
    maker, given = function.__qualname__.split(".")[0], inspect.getclosurevars(function).nonlocals
    if maker == "and_masks":
        for part in given["mask_functions"]:
            yield from _rules(part)
    elif maker == "remap_positions_for_packed_sequence":
        # Within a sequence the positions rise by one, so distances stay as they are.
        yield from _rules(given["mask_function"])
    else:
        yield maker, given


def _offsets_of(numbers: Tensor) -> Tensor:
    """From each token's sequence number within its row."""
    starts = pad(numbers.diff() != 0, (1, 0), value=True).flatten()
    if not _is_recorded(starts):
        return pad(starts.nonzero().flatten(), (0, 1), value=len(starts))
    # A graph cannot count the sequences, so it has one for each token, and most are empty.
    counts = starts.cumsum(0)
    return torch.searchsorted(counts, torch.arange(1, len(counts) + 2, device=counts.device))


def with_padding(
    layout: Layout, real: Tensor | None, first: int | Tensor, rows: int, device: torch.device | str
) -> Layout:
    """`real` marks each row's keys that are not padding. The first query's own key is `first`."""
    queries, keys = layout.lengths
    aligned = not isinstance(first, Tensor) and first + queries == keys
    if layout.window[0] >= 0 and not (layout.causal or aligned):
        raise refusal("a window on keys that follow the last query")
    if layout.causal and keys <= layout.window[0] + 1:
        layout = layout._replace(window=(-1, -1))
    windowed = layout.window[0] >= 0
    if real is None and (aligned or not layout.causal):
        return layout

    places, padded = torch.arange(keys, device=device), real is not None
    real = places.new_ones(rows, keys, dtype=torch.bool) if real is None else real
    if layout.causal and not aligned:
        real = real & (places < first + queries)
    count, begin = real.sum(1), (real.cumsum(1) == 0).sum(1)
    full, gaps = _inspect(real, begin, count, windowed) if padded else (False, False)
    if full and (aligned or not layout.causal):
        return layout

    if gaps:
        begin, layout = torch.zeros_like(count), layout._replace(key_order=_real_first(real))
    key_span = torch.stack([begin, begin + count])
    if not (layout.causal or windowed):
        query_span = torch.stack([torch.zeros_like(count), torch.full_like(count, queries)])
    elif gaps:
        own = real[:, first + torch.arange(queries, device=device)]
        query_span = torch.stack([begin, own.sum(1)])
        layout = layout._replace(query_order=_real_first(own))
    else:
        query_span = (key_span - first).clamp(0, queries)
    return layout._replace(spans=torch.cat([query_span, key_span]))


def _inspect(real: Tensor, begin: Tensor, count: Tensor, windowed: bool) -> tuple[bool, bool]:
    """Whether it is known that no row has padding, and whether some may have it between tokens."""
    places = torch.arange(real.shape[1], device=real.device) - begin[:, None]
    solid = (real == ((places >= 0) & (places < count[:, None]))).all()
    # Moving the padding away would bring into the window keys that transformers leaves out.
    gaps = "padding between a row's tokens in a sliding-window layer"
    if _is_recorded(real):
        if windowed:
            torch._assert_async(solid, f'attn_implementation="{NAME}" does not support {gaps}')
        return False, not windowed
    full, is_solid = torch.stack([real.all(), solid]).tolist()
    if windowed and not is_solid:
        raise refusal(gaps)
    return full, not is_solid


def _real_first(real: Tensor) -> Tensor:
    return real.byte().argsort(dim=1, descending=True, stable=True)


def _is_recorded(tensor: Tensor) -> bool:
    """Whether a graph is being made, so that the host cannot read the tensor."""
    return is_traced() or (tensor.is_cuda and torch.cuda.is_current_stream_capturing())
