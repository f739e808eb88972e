"""A delta rule across ranks.

The tokens of the sequence that leaves a rank map the state before them to S M + N. N is a prefill
from zeros, and M is one from the identity with V = 0. The ranks gather these maps. Each folds the
earlier ones into the state that comes in, and runs its slice from there.

The state's gradient goes the other way by G M^T + N', where N' is the reverse scan from zeros. So
no rank waits for another's scan, in either pass.

A slice that one sequence covers is cut into pieces that fill the card. Their maps also give the
state at each piece's start, and its gradient at each end, so the pieces run as separate sequences.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.distributed import ProcessGroup

from flashinfer_like import gdn_prefill, kda_prefill
from flashinfer_like._core import boundary, checks, runtime
from flashinfer_like._core.op import Op
from flashinfer_like.carry.passes import Slice, compose, fold, locate, trace
from flashinfer_like.delta.prefill import Result, warn
from flashinfer_like.dispatch.carry import count_pieces
from flashinfer_like.distributed._agreement import check_together
from flashinfer_like.distributed._calls import Given, by_sequence, check_tensors, tensors_of
from flashinfer_like.distributed._ranks import Ranks, ranks_of, with_final_states
from flashinfer_like.gdn import backward as gdn_backward
from flashinfer_like.gdn import prefill as gdn
from flashinfer_like.kda import backward as kda_backward
from flashinfer_like.kda import prefill as kda
from flashinfer_like.kda.gates import bias_by_head


class Rule(NamedTuple):
    plain: Callable[..., Any]
    forward: Op
    reverse_scan: Op
    # The tensors that the signatures take otherwise than the caller gives them.
    renamed: Callable[[Given], Given]


def _kda_names(given: Given) -> Given:
    return {"erase_gate": None, "dt_bias": bias_by_head(given["dt_bias"], given["k"])}


def _gdn2_names(given: Given) -> Given:
    return _kda_names(given) | {"erase_gate": given["beta"], "beta": None}


GDN = Rule(gdn_prefill.chunk_gated_delta_rule, gdn.PREFILL, gdn_backward.REVERSE_SCAN, lambda _: {})
KDA = Rule(kda_prefill.chunk_kda, kda.PREFILL, kda_backward.REVERSE_SCAN, _kda_names)
GDN2 = KDA._replace(plain=kda_prefill.chunk_gated_delta_rule2, renamed=_gdn2_names)

# What a call on pieces of the slice does not take from the caller's.
_OWN = dict.fromkeys(
    ("initial_state", "has_initial_state", "output", "output_state", "max_seqlen", "cu_seqlens_cpu")
) | {"output_final_state": True}


def run(rule: Rule, given: Given, group: ProcessGroup | None, own_offsets: bool = False) -> Result:
    """`given` has every argument of the plain function."""
    ranks = ranks_of(group)
    check_together(given, ranks, lambda: _rehearse(rule, given, ranks), own_offsets)
    own = _locate(rule, given, ranks)
    if rule is not GDN and given["output_state"] is not None and not given["output_final_state"]:
        warn("output_state is not written, since output_final_state is False", 5)
        given = given | {"output_state": None}
    trains = boundary.wants_gradient(list(given.values()))
    final = bool(given["output_final_state"]) or given["output_state"] is not None

    with torch.no_grad():
        sums, transitions = _summarise(rule, given, own, ranks)
        maps = ranks.gather(compose(sums, transitions, reverse=False))
        carried = fold(maps, own.covered, ranks.own, reverse=False)
        starts = trace(sums, transitions, carried, reverse=False)
        del sums, maps, carried

    initial, extra = given["initial_state"], starts.shape[0] - 1
    states = _by_run(starts, own.comes_in, initial if initial is None else initial.float())
    local = {
        "cu_seqlens": own.offsets, "initial_state": states, "has_initial_state": own.has_state,
        "output_final_state": final or trains, "output_state": None, "cu_seqlens_cpu": None,
    }  # fmt: skip
    if extra and (given["max_seqlen"] or 0) >= given["q"].shape[0]:
        local["max_seqlen"] = None  # Only the device knows whether the slice is in pieces.
    del starts
    result = rule.plain(**given | local)
    if not (final or trains):
        return cast(Tensor, result)
    if trains:
        named = given | _OWN | rule.renamed(given) | {"use_cp": given["use_cp"] or "auto"}
        saved = [x if x is None else x.detach() for x in tensors_of(rule.reverse_scan, named)]
        options = tuple(named[option.name] for option in rule.reverse_scan.signature.options)
        settings = _Settings(rule.reverse_scan, options, ranks, final)
        layout = own.head, own.covered, own.goes_out, own.incoming
        result = _Exchange.apply(*result, settings, transitions, *layout, *saved)  # type: ignore[no-untyped-call]
    if not final:
        return cast(Tensor, result[0])
    dtype = torch.float32 if rule is GDN or initial is None else initial.dtype
    return with_final_states((result[0], result[1][extra:]), dtype, given, own, ranks)


def _by_run(pieces: Tensor, crosses: Tensor, others: Tensor | float | None) -> Tensor:
    """A state for each sequence of the rank's own call."""
    states = by_sequence(crosses, pieces[-1:], others)
    return torch.cat([pieces[:-1], states]) if pieces.shape[0] > 1 else states


def _locate(rule: Rule, given: Given, ranks: Ranks) -> Slice:
    check_tensors(rule.forward, given | rule.renamed(given))
    if not torch.compiler.is_dynamo_compiling():
        checks.check_option(checks.MAX_SEQLEN, given["max_seqlen"])
    q, pieces = given["q"], 1
    if 0 < ranks.own < ranks.size - 1:  # No sequence can cover the first rank, or the last.
        heads = max(q.shape[1], given["v"].shape[1])
        pieces = count_pieces(q.shape[0], heads, _processors(q.device))
    layout = given["cu_seqlens"], given["has_initial_state"]
    return locate(q, ranks.own, ranks.size, pieces, *layout, given["initial_state"] is not None)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _processors(device: torch.device) -> int:
    return 1 if device.type == "meta" else runtime.describe(device).processors


def _rehearse(rule: Rule, given: Given, ranks: Ranks) -> None:
    offsets = _locate(rule, given, ranks).offsets
    with torch.no_grad():
        rule.plain(**given | _OWN | {"cu_seqlens": offsets, "output_final_state": False})


def _summarise(rule: Rule, given: Given, own: Slice, ranks: Ranks) -> tuple[Tensor, Tensor]:
    """N and M of each piece of the sequence that goes out. This checks the call's own rules too."""
    k, v, initial = given["k"], given["v"], given["initial_state"]
    pieces, size = own.tail.shape[0] - 1, k.shape[2]
    heads = max(given["q"].shape[1], v.shape[1])
    call = given | _OWN | {"use_cp": given["use_cp"] or "auto"}
    start = {}
    if initial is not None:
        start = {
            "initial_state": initial, "state_indices": own.slot.expand(pieces),
            "output_state": k.new_zeros(pieces, heads, v.shape[2], size, dtype=torch.float32),
            "output_state_indices": torch.arange(pieces, device=k.device),
        }  # fmt: skip
    sums = rule.plain(**call | start | {"cu_seqlens": own.tail})[1]

    identity = torch.eye(size, dtype=torch.float32, device=k.device).expand(pieces, heads, -1, -1)
    if not 0 < ranks.own < ranks.size - 1:
        return sums, identity
    # Rows that overlap cost no memory, and a stride of 0 would make the kernel's caller copy them.
    zeros = k.new_zeros(16 * (v.shape[0] + v.shape[1]) + size)
    call |= {"v": zeros.as_strided((v.shape[0], v.shape[1], size), (16, 16, 1))}
    call |= {"w": None} if rule is GDN2 else {}
    return sums, rule.plain(**call | {"cu_seqlens": own.whole, "initial_state": identity})[1]


class _Settings(NamedTuple):
    reverse_scan: Op
    options: tuple[Any, ...]
    ranks: Ranks
    final: bool  # The caller gets the final states.


class _Exchange(torch.autograd.Function):
    """Follows the slice's own call, and gives it the gradient of the state that goes out."""

    @staticmethod
    def forward(ctx: Any, output: Tensor, states: Tensor, settings: _Settings, *saved: Any) -> Any:
        ctx.settings = settings
        ctx.save_for_backward(*saved)
        ctx.set_materialize_grads(settings.final)
        return output.detach(), states.detach()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_output: Tensor, grad_states: Tensor | None) -> Any:
        op, options, ranks, final = ctx.settings
        transitions, head, covered, goes_out, incoming, *tensors = ctx.saved_tensors
        pieces, heads, size, _ = transitions.shape
        sums = transitions.new_zeros(1, 1, grad_output.shape[2], size).expand(pieces, heads, -1, -1)
        # The first rank scans too, though no tokens, or a compiler might move its collective.
        named = {x.name: t for x, t in zip(op.signature.tensors, tensors, strict=True)}
        named |= {"cu_seqlens": head, "initial_state": sums, "grad_output": grad_output}
        if final and grad_states is not None and goes_out.shape[0] > 0:
            # It is zeros unless the sequence ends here, and then the last piece has its tokens.
            ending = grad_states[pieces - 1 :].index_select(0, incoming)
            named["grad_output_state"] = torch.cat([sums[1:], ending])
        sums = op.run(tensors_of(op, named), options)[-1]
        transitions = transitions.mT.contiguous()
        maps = ranks.gather(compose(sums, transitions, reverse=True))
        ends = trace(sums, transitions, fold(maps, covered, ranks.own, reverse=True), reverse=True)
        others = grad_states[pieces - 1 :] if final and grad_states is not None else 0
        return grad_output, _by_run(ends, goes_out, others), None, *[None] * (5 + len(tensors))
