"""The convolution across ranks. Each rank needs only the last few inputs before its slice."""

import torch
from torch import Tensor
from torch.distributed import ProcessGroup
from torch.nn.functional import pad

from flashinfer_like.carry.passes import Slice, locate
from flashinfer_like.conv.passes import FORWARD
from flashinfer_like.delta.prefill import Result
from flashinfer_like.distributed._agreement import check_together
from flashinfer_like.distributed._calls import Given, by_sequence, check_tensors
from flashinfer_like.distributed._ranks import Gathered, Ranks, ranks_of, with_final_states
from flashinfer_like.layer import causal_conv1d


def run(given: Given, group: ProcessGroup | None) -> Result:
    ranks = ranks_of(group)
    check_together(given, ranks, lambda: _check(given, ranks), own_offsets=False)
    own = _check(given, ranks)
    states = by_sequence(own.comes_in, _carried(given, own, ranks), given["initial_state"])
    final = bool(given["output_final_state"]) or given["output_state"] is not None
    local: Given = {
        "cu_seqlens": own.offsets, "initial_state": states, "has_initial_state": own.has_state,
        "output_final_state": final, "output_state": None,
    }  # fmt: skip
    result = causal_conv1d(**given | local)
    if isinstance(result, tuple):
        return with_final_states(result, given["x"].dtype, given, own, ranks)
    return result


def _check(given: Given, ranks: Ranks) -> Slice:
    check_tensors(FORWARD, given)
    x, has_states = given["x"], given["initial_state"] is not None
    with torch.no_grad():  # The filter's own rules.
        causal_conv1d(x[:0], given["weight"], given["bias"], activation=given["activation"])
    layout = given["cu_seqlens"], given["has_initial_state"]
    return locate(x, ranks.own, ranks.size, 1, *layout, has_states)


def _carried(given: Given, own: Slice, ranks: Ranks) -> Tensor:
    """[1, channels, window]: the state with which a sequence comes in."""
    x, initial, window = given["x"], given["initial_state"], given["weight"].shape[1] - 1
    ends: Tensor = Gathered.apply(x[-window:].float(), ranks)  # type: ignore[no-untyped-call]
    places, seen = torch.arange(window, device=x.device), own.seen.clamp(max=window)
    # With short slices, the last inputs come from several ranks. Even the first rank reads some, so
    # that no compiler drops its part in the collective.
    rows = pad(ends.flatten(0, 1), (0, 0, window, 0))
    recent = rows.index_select(0, places + ranks.own * ends.shape[1]).T[None]
    earlier: Tensor | float = 0
    if initial is not None and initial.shape[0] > 0:
        state = initial.index_select(0, own.incoming)
        earlier = state.index_select(2, (places + seen) % window)
        if (flags := given["has_initial_state"]) is not None:
            earlier = by_sequence(flags.index_select(0, own.incoming), earlier, 0)
    return torch.where(places + seen >= window, recent, earlier)
