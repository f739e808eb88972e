"""What FLA's functions have in common: batches, the states' layout, and each chunk's state."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from flashinfer_like._core.boundary import is_plain, wants_gradient
from flashinfer_like.delta import batches
from flashinfer_like.dispatch import CHUNK

# Keywords that cannot change the result, which transformers hands down from a model's forward.
_IRRELEVANT = frozenset({
    "cache_position", "cu_seq_lens_k", "is_causal", "max_length_k", "max_length_q",
    "num_items_in_batch", "output_attentions", "output_hidden_states", "output_router_logits",
    "position_ids", "return_dict", "seq_idx", "use_cache", "chunk_offsets",
})  # fmt: skip


def squashed(beta: Tensor, is_logit: bool, doubled: bool) -> tuple[Tensor, dict[str, Any]]:
    """Beta, and the keyword with which the kernel takes it."""
    if doubled and not is_logit:
        raise ValueError("allow_neg_eigval=True needs use_beta_sigmoid_in_kernel=True")
    if not doubled:
        return beta, {"beta_is_logit": is_logit}
    is_plain("beta", beta)
    return 2 * beta.float().sigmoid(), {}


class Call(NamedTuple):
    """The arguments that all of them have."""

    scale: float | None
    initial_state: Tensor | None
    output_final_state: bool
    l2norm: bool
    state_v_first: bool
    cu_seqlens: Tensor | None
    cu_seqlens_cpu: Tensor | None
    keeps_states: bool
    use_graph: bool
    chunk_size: int
    cp_context: Any
    others: dict[str, object]

    def run(
        self,
        prefill: Callable[..., Any],
        tensors: dict[str, Tensor],
        by_head: tuple[str, ...],
        more: dict[str, Any],
    ) -> tuple[Any, ...]:
        """`tensors` are the first arguments of `prefill`, and `more` its own keywords."""
        v_first = self._check()
        if self.cp_context is not None:
            return self._run_across_ranks(prefill, tensors, by_head, more), None
        rows, offsets = batches.merge(self.cu_seqlens, by_head, **tensors)
        k, v, initial = tensors["k"], tensors["v"], self.initial_state
        batch, length = k.shape[:2]
        if initial is not None and initial.ndim != 4:
            raise ValueError(f"initial_state has shape {list(initial.shape)}; it must be 4-D")
        if initial is not None and not v_first:
            is_plain("initial_state", initial)
            initial = initial.mT
        host_copy = None if self.cu_seqlens is None else self.cu_seqlens_cpu
        if self.keeps_states:
            if wants_gradient((*rows, initial, more.get("A_log"), more.get("dt_bias"))):
                raise ValueError(
                    "return_intermediate_states must be False when an input requires grad"
                )
            offsets = torch.arange(2, device=k.device) * length if offsets is None else offsets
            count = batch * -(-length // CHUNK)
            if self.cu_seqlens is not None and self.use_graph:
                count += len(offsets) - 2
            elif self.cu_seqlens is not None:
                count = int(_chunk_starts(offsets if host_copy is None else host_copy)[-1])
            starts, entries = _chunk_starts(offsets), torch.arange(1, count + 1, device=k.device)
            # Checkpoint e is the state before chunk e + 1. The last row takes what belongs to none.
            saved = k.new_zeros(count + 1, *v.shape[2:], k.shape[3])
            more = more | {
                "state_checkpoints": saved, "checkpoint_every_n_tokens": CHUNK,
                "checkpoint_cu_starts": starts, "checkpoint_state_indices": entries,
            }  # fmt: skip

        result = prefill(
            *rows, self.scale, initial, self.output_final_state, offsets, self.l2norm,
            max_seqlen=length if host_copy is None else None, cu_seqlens_cpu=host_copy, **more,
        )  # fmt: skip
        output, *states = result if self.output_final_state else (result, None)
        if self.keeps_states:
            firsts = torch.where(starts.diff() > 0, starts[:-1], count)
            saved[firsts] = saved.new_zeros(()) if initial is None else initial.to(k.dtype)
            states.append(saved[:count].unflatten(0, (batch, -1 if batch else -(-length // CHUNK))))
        states = [state if state is None or v_first else state.mT for state in states]
        return output.view(batch, length, *output.shape[1:]), *states

    def _run_across_ranks(
        self,
        prefill: Callable[..., Any],
        tensors: dict[str, Tensor],
        by_head: tuple[str, ...],
        more: dict[str, Any],
    ) -> Tensor:
        from flashinfer_like.integrations import _fla_context

        offsets = _fla_context.local_offsets(self.cp_context)
        asked = {
            "initial_state": self.initial_state is not None,
            "output_final_state": self.output_final_state,
            "return_intermediate_states": self.keeps_states,
        }
        for name, given in asked.items():
            if given:
                raise ValueError(
                    f"{name} is not supported with cp_context, which lists only this rank's "
                    "sequences; flashinfer_like.distributed takes states for all of them"
                )
        rows, _ = batches.merge(offsets, by_head, **tensors)
        more = more | {"scale": self.scale, "use_qk_l2norm_in_kernel": self.l2norm}
        return _fla_context.run(prefill, rows, more, self.cp_context).unsqueeze(0)

    def _check(self) -> bool:
        """Returns whether states are [V, K]."""
        others, v_first = dict(self.others), self.state_v_first
        if "transpose_state_layout" in others:
            if v_first:
                raise ValueError(
                    "transpose_state_layout is the old name of state_v_first; pass one"
                )
            warnings.warn("transpose_state_layout is now state_v_first", DeprecationWarning, 4)
            v_first = bool(others.pop("transpose_state_layout"))
        for name, value in others.items():
            if name not in _IRRELEVANT and value is not None and value is not False:
                raise TypeError(f"{name} is not supported, and ignoring it might change the result")
        if self.keeps_states and self.chunk_size != CHUNK:
            raise ValueError(
                f"chunk_size is {self.chunk_size}; return_intermediate_states needs {CHUNK}"
            )
        if self.scale == 0:
            raise ValueError("scale is 0; it must be nonzero, or None for K ** -0.5")
        return v_first


def _chunk_starts(offsets: Tensor) -> Tensor:
    return torch.nn.functional.pad(((offsets.diff() + CHUNK - 1) // CHUNK).cumsum(0), (1, 0))
