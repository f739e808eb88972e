"""All the work of a call that depends on neither addresses nor contents, done once per shape."""

from functools import lru_cache, partial
from typing import Any, NamedTuple

import torch

from flashinfer_like.dispatch import Device, PrefillPlan, PrefillShape, plan_prefill
from flashinfer_like.gdn import aliasing, checks
from flashinfer_like.gdn.arguments import (
    INDICES,
    OUTPUT,
    OUTPUT_STATE,
    TENSORS,
    TILED,
    WRITTEN,
    Layouts,
    Options,
)
from flashinfer_like.gdn.host_offsets import Summary
from flashinfer_like.launch import Allocation, LaunchRecipe
from flashinfer_like.layout import Layout

_GATE_MODES = {"linear": 0, "log": 1}
_RAW_GATES = 2
_WRITTEN = tuple(map(TENSORS.index, WRITTEN))
_WORKSPACE = len(TENSORS)


class Recipe(NamedTuple):
    """How to turn checked arguments into a launch. It holds no tensor."""

    options: Options
    shape: PrefillShape
    plan: PrefillPlan
    module: tuple[str, str, str]  # the arguments of `runtime.launcher`
    launch: LaunchRecipe


@lru_cache(maxsize=512)
def make_recipe(
    layout_keys: tuple[tuple[Any, ...] | None, ...],
    raw_options: tuple[Any, ...],
    host_offsets: Summary | None,
    device: Device,
) -> Recipe:
    """Check and plan a call. The layers of a model repeat one shape, so most calls hit the memo."""
    layouts = Layouts._make(key and Layout.from_key(*key) for key in layout_keys)
    options = Options._make(raw_options)
    checks.check_options(options)
    checks.check_tensors(layouts, options)
    allocates_state = bool(options.output_final_state) and layouts.output_state is None
    shape = _shape(layouts, options, host_offsets, allocates_state)
    cp_chunk_len = None if options.cp_chunk_len is None else int(options.cp_chunk_len)
    route = (options.use_cp, cp_chunk_len, bool(options.batch_invariant), options.backend)
    plan = plan_prefill(shape, device, *route)
    uses_tma = device.arch != "cpu"
    allocations = []
    if layouts.output is None:
        output_shape = (shape.tokens, shape.heads, shape.value_dim)
        allocations.append(Allocation(OUTPUT, output_shape, layouts.q.dtype))
    if allocates_state:
        state_shape = (shape.sequences, shape.heads, shape.value_dim, shape.key_dim)
        allocations.append(Allocation(OUTPUT_STATE, state_shape, torch.float32))
    if plan.workspace_bytes:
        allocations.append(Allocation(_WORKSPACE, (plan.workspace_bytes,), torch.uint8))
    launch = LaunchRecipe(
        spans=tuple([0 if layout is None else layout.span() for layout in layouts]),
        written=_WRITTEN,
        aligned=range(len(TILED) if uses_tma else 0),
        copies=frozenset(
            index
            for index, layout in enumerate(layouts)
            if layout is not None and not _usable_in_place(TENSORS[index], layout, uses_tma)
        ),
        allocations=tuple(allocations),
        trailing=(
            None,  # the workspace
            float(options.scale or shape.key_dim**-0.5),
            _RAW_GATES if options.use_gate_in_kernel else _GATE_MODES[options.gate_domain],
            bool(options.beta_is_logit),
            bool(options.use_qk_l2norm_in_kernel),
            int(options.checkpoint_every_n_tokens),
            allocates_state,
            *plan.launch_args,
        ),
        must_stage=partial(aliasing.must_stage_output, layouts),
    )
    return Recipe(options, shape, plan, (plan.module, plan.variant, device.arch), launch)


def _shape(
    layouts: Layouts, options: Options, host_offsets: Summary | None, allocates_state: bool
) -> PrefillShape:
    tokens, q_heads, key_dim = layouts.q.shape
    _, v_heads, value_dim = layouts.v.shape
    sequences = checks.count_sequences(layouts)
    longest = tokens
    if host_offsets is not None:
        _check_host_offsets(host_offsets, layouts)
        longest = host_offsets.longest
    if options.max_seqlen is not None:
        longest = int(options.max_seqlen)
    states = (layouts.initial_state, layouts.output_state)
    state_bytes = sum(state.dtype.itemsize for state in states if state is not None)
    return PrefillShape(
        tokens=tokens,
        sequences=sequences,
        max_seqlen=min(max(longest, 1), tokens),
        q_heads=q_heads,
        k_heads=layouts.k.shape[1],
        v_heads=v_heads,
        key_dim=key_dim,
        value_dim=value_dim,
        dtype=checks.FLOATS[layouts.q.dtype],
        state_bytes=state_bytes + (torch.float32.itemsize if allocates_state else 0),
    )


def _check_host_offsets(offsets: Summary, layouts: Layouts) -> None:
    tokens, sequences = layouts.q.shape[0], checks.count_sequences(layouts)
    if layouts.cu_seqlens is None:
        raise ValueError("cu_seqlens is None; cu_seqlens_cpu is only its host copy, and needs it")
    if offsets.sequences != sequences:
        raise ValueError(
            f"cu_seqlens_cpu has {offsets.sequences + 1} offsets; "
            f"it must have as many as cu_seqlens, {sequences + 1}"
        )
    if offsets.end > tokens:
        raise ValueError(f"cu_seqlens_cpu ends at {offsets.end}; q has only {tokens} tokens")


def _usable_in_place(name: str, layout: Layout, uses_tma: bool) -> bool:
    if name in TILED:
        return layout.suits_tma() if uses_tma else layout.has_dense_rows()
    if name in ("g", "beta"):
        return not uses_tma or layout.has_32_bit_steps()
    return name not in INDICES or layout.dtype in (torch.int32, torch.int64)
