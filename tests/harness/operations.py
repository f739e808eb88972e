"""The table of operations. Every test of the contract runs on each row that it concerns."""

import dataclasses
import functools
from collections.abc import Callable
from itertools import accumulate, pairwise

import pytest
import torch

import flashinfer_like
from flashinfer_like._core.op import Op
from flashinfer_like.attention.passes import ATTENTION, PAGED
from flashinfer_like.conv import passes as conv_passes
from flashinfer_like.gdn import decode as gdn_decode
from flashinfer_like.gdn import prefill as gdn_prefill
from flashinfer_like.gdn import steps as gdn_steps
from flashinfer_like.kda import prefill as kda_prefill
from flashinfer_like.kda import steps as kda_step_ops
from flashinfer_like.norm import passes as norm_passes
from flashinfer_like.reference import relative_error
from flashinfer_like.residuals import passes
from flashinfer_like.residuals import reference as residuals_reference
from harness import decode, gdn, kda, kda_steps, residuals, steps
from harness.attention import AttentionTarget
from harness.calls import as_tuple
from harness.layer import LayerTarget
from harness.targets import DirtyMemory, parameters


@dataclasses.dataclass(frozen=True)
class Operation:
    name: str
    function: Callable
    op: Op
    family: type  # of its targets
    targets: tuple  # one for each of its kernels and routes
    pose: Callable  # (target, lengths, padding, dtype) -> keywords, with every tensor present
    verify: Callable  # (target, keywords, run) -> checks what `run()` returns and writes
    per_token: dict  # the tensors that have an axis of tokens, and which axis it is
    warmup: dict  # the keywords with which `warmup` loads it
    written: tuple = ()
    optional: tuple = ()  # changes that leave arguments out, and that may be combined
    offsets: str | None = None  # None if tokens do not depend on each other
    one_token: bool = False  # whether each sequence is one row of the tensors in `per_token`
    running_maximum: bool = True  # how offsets that fall count; otherwise they are only safe
    pools: tuple = ()
    slots: tuple = ()  # the indices into the pools, those that are read first
    hint: bool = False  # whether it takes `max_seqlen`
    integers: dict = dataclasses.field(default_factory=dict)  # a valid value for each such option
    real: str | None = "scale"  # an option that is a float
    extras: dict = dataclasses.field(default_factory=dict)  # of FlashInfer: default, another value
    differentiable: bool = False
    prepared: bool = False
    quick_at_any_count: bool = True

    @property
    def first(self):
        """The argument with whose device and shape the others must agree."""
        return next(iter(self.per_token))

    def problem(self, target, lengths=None, padding=0, dtype=torch.bfloat16):
        return self.pose(target, self.lengths(target, lengths), padding, dtype)

    def lengths(self, target, lengths=None):
        lengths = target.pick([9, 14, 3], cuda=[1300, 1, 703]) if lengths is None else lengths
        return [1] * len(lengths) if self.one_token else lengths

    def sequences(self, target):
        """The tokens of each sequence of the default problem."""
        return [slice(*ends) for ends in pairwise([0, *accumulate(self.lengths(target))])]

    def bare(self, problem):
        """The problem without all that is optional, so that its results are allocated."""
        return functools.reduce(dict.__or__, self.optional, problem)

    def call(self, problem):
        with DirtyMemory():
            return self.function(**problem)

    def check(self, target, problem, run=None):
        """Make the call, or `run` it, and compare it with the float64 reference."""
        self.verify(target, problem, run or functools.partial(self.call, problem))


def _sizes(target):
    return target.pick((128, 128), cpu=(16, 24))


def _pose_prefill(target, lengths, padding, dtype):
    return target.route | target.engine_step(lengths, None, dtype, padding, sizes=_sizes(target))


def _prepare_and_run(**problem):
    return flashinfer_like.prepare_gdn_prefill(**problem).run()


def _pose_decode(target, lengths, padding, dtype):
    count = len(lengths)
    problem = decode.step(target, range(count), 2 * count, dtype=dtype, sizes=_sizes(target))
    return problem | {"output_state_indices": problem["initial_state_indices"] + count}


def _pose_decode_without_pool(*given):
    return decode.without_pool(_pose_decode(*given)) | {"output_state_indices": None}


def _pose_key_major(*given):
    call = _pose_decode_without_pool(*given)
    return {name: x for name, x in call.items() if x is not None} | {"state": call["state"].mT}


def _verify_key_major(target, problem, run):
    states = problem["state"].mT

    def transposed():
        output, returned = run()
        assert returned is problem["state"]
        return output, states

    decode.verify(problem | {"state": states, "initial_state_indices": None}, transposed)


def _with_drafts(target, call, count):
    slots = call.get("initial_state_indices", call.get("ssm_state_indices"))
    return steps.with_buffer(target, call, 5, count + 1) | {
        "output_state_indices": slots + count,
        "intermediate_state_indices": count - slots,
        "verify_parents": target.tensor([[-1, 0, 0, 2, 1]]).repeat(count, 1),
    }


def _pose_steps(target, lengths, padding, dtype):
    count, more = len(lengths), {"dtype": dtype, "sizes": _sizes(target), "heads": _few(target)}
    call = _with_drafts(target, steps.dense(target, count, 3, 2 * count, **more), count)
    return call | {"token_counts": target.tensor([3] * count)}


def _pose_ragged_steps(target, lengths, padding, dtype):
    count, more = len(lengths), {"dtype": dtype, "sizes": _sizes(target), "heads": _few(target)}
    return _with_drafts(target, steps.ragged(target, lengths, 2 * count, padding, **more), count)


def _few(target):
    return target.pick((1, 2), model=(1, 1))


def _pose_conv(target, lengths, padding, dtype):
    return target.engine_step(lengths, dtype=dtype, padding=padding)


def _pose_norm(target, lengths, padding, dtype):
    return target.norm(sum(lengths), 3, target.pick(24, cuda=136), dtype=dtype)


def _pose_channel_gates(rule, target, lengths, padding, dtype):
    problem = target.engine_step(rule, lengths, dtype=dtype, padding=padding, sizes=_sizes(target))
    return target.route | problem


def _pose_channel_steps(target, lengths, padding, dtype):
    count, more = len(lengths), {"dtype": dtype, "sizes": _sizes(target), "heads": _few(target)}
    return _with_drafts(target, kda_steps.dense(target, count, 3, 2 * count, **more), count)


def _pose_attention(target, lengths, padding, dtype):
    size = target.pick(96, cpu=16)
    problem = target.problem(lengths, size=size, dtype=dtype, padding=padding)
    return problem | {"cu_seqlens_k": target.offsets(lengths), "return_lse": True}


def _pose_paged_attention(target, lengths, padding, dtype):
    """Each sequence has a cached prefix. The table's width is fixed, as an engine's is."""
    keys = [length + 17 * (index % 3) for index, length in enumerate(lengths)]
    problem = target.problem(lengths, keys, (2, 1), target.pick(96, cpu=16), dtype, padding)
    problem = target.paged(problem, target.pick(16, cpu=32), width=target.pick(13, cuda=600))
    return problem | {"return_lse": True}


def _pose_trained_attention(target, lengths, padding, dtype):
    size = target.pick((96, 72), cpu=(16, 24))
    problem = target.problem(lengths, size=size, dtype=dtype, padding=padding)
    del problem["output"]
    options = {"return_lse": True, "causal": False, "window_size": (target.pick(6, cuda=300), 2)}
    return problem | options | {"cu_seqlens_k": target.offsets(lengths)}


def _pose_residuals(phase, names, target, lengths, padding, dtype):
    inputs = target.problem(phase, (sum(lengths),), target.pick(264, cpu=16), dtype).inputs
    return dict(zip(names, inputs, strict=True))


def _verify_by_target(target, problem, run):
    target.verify(problem, run)


def _verify_residuals(exact, target, problem, run):
    dtypes = (next(iter(problem.values())).dtype, torch.float32)
    wanted = as_tuple(exact(**problem))
    for index, (found, right) in enumerate(zip(as_tuple(run()), wanted, strict=True)):
        assert (found.shape, found.dtype) == (right.shape, dtypes[index])
        assert relative_error(found, right) <= residuals.TOLERANCES[found.dtype]


def _absent(*names, **options):
    return dict.fromkeys(names) | options


_PREFILL = Operation(
    "gdn_prefill",
    flashinfer_like.chunk_gated_delta_rule,
    gdn_prefill.PREFILL,
    gdn.GdnTarget,
    gdn.EVERY_ROUTE,
    _pose_prefill,
    _verify_by_target,
    per_token=dict.fromkeys(("q", "k", "v", "g", "beta", "output"), 0),
    warmup={"decode": False},
    written=("output", "output_state", "state_checkpoints"),
    optional=(
        _absent("output"),
        _absent("initial_state", "has_initial_state"),
        _absent("output_state", "state_indices", "output_state_indices", "initial_state"),
        _absent(
            "state_checkpoints",
            "checkpoint_cu_starts",
            "checkpoint_state_indices",
            "prefix_lens",
            checkpoint_every_n_tokens=0,
        ),
        _absent("g", "A_log", "dt_bias", use_gate_in_kernel=False),
    ),
    offsets="cu_seqlens",
    pools=("initial_state", "output_state", "state_checkpoints"),
    slots=("state_indices", "output_state_indices"),
    hint=True,
    integers={
        "max_seqlen": 8,
        "checkpoint_every_n_tokens": 64,
        "_cp_chunk_len": 64,
        "use_cp": True,
        "output_final_state": True,
        "use_qk_l2norm_in_kernel": True,
        "use_gate_in_kernel": True,
        "beta_is_logit": True,
        "batch_invariant": False,
    },
    extras={"use_affine_split": (False, True), "train_states": (None, torch.zeros(1))},
)
_DECODE = Operation(
    "gdn_decode_pool",
    flashinfer_like.gated_delta_rule_decode_pretranspose,
    gdn_decode.POOL_DECODE,
    gdn.GdnTarget,
    ("cpu", "model", "cuda"),
    _pose_decode,
    lambda target, problem, run: decode.verify(problem, run),
    per_token=dict.fromkeys(
        (*decode.PER_TOKEN, "initial_state_indices", "output_state_indices"), 0
    ),
    warmup={},
    written=("output", "initial_state"),
    optional=(_absent("output"), _absent("output_state_indices")),
    one_token=True,
    pools=("initial_state",),
    slots=("initial_state_indices", "output_state_indices"),
    integers={"use_qk_l2norm": True},
)
_STATE = dataclasses.replace(
    _DECODE,
    name="gdn_decode_state",
    op=gdn_decode.DECODE,
    pose=_pose_decode_without_pool,
    per_token=dict.fromkeys((*decode.PER_TOKEN, "state"), 0),
    written=("output", "state"),
    optional=(_absent("output"),),
    pools=("state",),
    slots=(),
)
_TABLES = ("intermediate_state_indices", "verify_parents", "token_counts")
_STEPS = dataclasses.replace(
    _DECODE,
    name="gdn_steps",
    function=flashinfer_like.gated_delta_rule_mtp,
    op=gdn_steps.POOL_STEPS,
    pose=_pose_steps,
    verify=lambda target, problem, run: steps.verify(problem, run),
    per_token=_DECODE.per_token | dict.fromkeys(_TABLES, 0),
    warmup={"steps": True},
    written=("output", "initial_state", steps.BUFFER),
    optional=(*_DECODE.optional, _absent(steps.BUFFER, "intermediate_state_indices")),
    pools=("initial_state", steps.BUFFER),
    integers={"use_qk_l2norm": True, "disable_state_update": False, "null_block_id": 1},
    extras={"cache_replayssm": (False, True), "replayssm_g": (None, torch.zeros(1))},
)
_KDA = dataclasses.replace(
    _PREFILL,
    name="kda",
    function=flashinfer_like.chunk_kda,
    op=kda_prefill.PREFILL,
    family=kda.KdaTarget,
    targets=kda.KdaTarget.NAMES,
    pose=functools.partial(_pose_channel_gates, "kda"),
    warmup={"decode": False, "channel_gates": True},
    extras={},
)
_ATTENTION = Operation(
    "attention",
    flashinfer_like.varlen_attention,
    ATTENTION,
    AttentionTarget,
    AttentionTarget.NAMES,
    _pose_attention,
    _verify_by_target,
    per_token=dict.fromkeys(("q", "k", "v", "output"), 0),
    warmup={"decode": False, "attention_dim": 96},
    written=("output",),
    optional=(_absent("output"), _absent("cu_seqlens_k")),
    offsets="cu_seqlens_q",
    hint=True,
    integers={"max_seqlen": 8, "causal": True, "return_lse": True, "deterministic": True},
)
_ATTEND = Operation(
    "attend_blocks",
    flashinfer_like.attend_blocks,
    passes.ATTEND.forward,
    residuals.ResidualsTarget,
    residuals.ResidualsTarget.NAMES,
    functools.partial(_pose_residuals, "attend", ("blocks", "queries")),
    functools.partial(_verify_residuals, residuals_reference.attend_blocks),
    per_token={"blocks": 1},
    warmup={"decode": False, "residuals": True},
    real="eps",
    differentiable=True,
    quick_at_any_count=False,  # Its token count sets a stride, so each new one is checked in full.
)
OPERATIONS = (
    _PREFILL,
    dataclasses.replace(
        _PREFILL,
        name="gdn_prepared",
        function=_prepare_and_run,
        targets=("cpu", "model-cut", *gdn.GPU_ROUTES),
        prepared=True,
    ),
    _DECODE,
    _STATE,
    dataclasses.replace(
        _STATE,
        name="gdn_decode_key_major",
        function=flashinfer_like.gated_delta_rule_decode,
        targets=("cpu", "cuda"),
        pose=_pose_key_major,
        verify=_verify_key_major,
    ),
    _STEPS,
    dataclasses.replace(
        _STEPS,
        name="gdn_steps_ragged",
        op=gdn_steps.RAGGED_STEPS,
        pose=_pose_ragged_steps,
        per_token=dict.fromkeys(decode.PER_TOKEN, 1),
        offsets="cu_seqlens",
        one_token=False,
        running_maximum=False,
        quick_at_any_count=False,  # Its token count is no first dimension.
    ),
    dataclasses.replace(
        _PREFILL,
        name="conv",
        function=flashinfer_like.causal_conv1d,
        op=conv_passes.FORWARD,
        family=LayerTarget,
        targets=LayerTarget.NAMES,
        pose=_pose_conv,
        per_token={"x": 0, "output": 0},
        warmup={"decode": False, "layer": True},
        optional=(*_PREFILL.optional[:4], _absent("bias")),
        running_maximum=False,
        hint=False,
        integers={"checkpoint_every_n_tokens": 64, "output_final_state": True, "null_block_id": 1},
        real=None,
        extras={},
    ),
    Operation(
        "norm",
        flashinfer_like.gated_rms_norm,
        norm_passes.FORWARD,
        LayerTarget,
        LayerTarget.NAMES,
        _pose_norm,
        LayerTarget.verify_norm,
        per_token=dict.fromkeys(("x", "gate", "output"), 0),
        warmup={"decode": False, "layer": True},
        written=("output",),
        optional=(_absent("output"),),
        real="eps",
    ),
    _KDA,
    dataclasses.replace(
        _KDA,
        name="gdn2",
        function=flashinfer_like.chunk_gated_delta_rule2,
        pose=functools.partial(_pose_channel_gates, "gdn2"),
        per_token=_KDA.per_token | {"w": 0},
        optional=(*_KDA.optional, _absent("w")),
        extras={"backend": ("auto", "cudnn")},
    ),
    dataclasses.replace(
        _STEPS,
        name="kda_steps",
        function=flashinfer_like.recurrent_kda,
        op=kda_step_ops.DENSE_STEPS,
        family=kda.KdaTarget,
        targets=("cpu", "model", kda.GPU),
        pose=_pose_channel_steps,
        verify=lambda target, problem, run: kda_steps.verify(problem, run),
        per_token=dict.fromkeys(
            (*kda_steps.PER_TOKEN, "ssm_state_indices", "output_state_indices", *_TABLES), 0
        ),
        warmup={"channel_gates": True},
        slots=("ssm_state_indices", "output_state_indices"),
        integers={"beta_is_logit": True, "disable_state_update": False, "null_block_id": 1},
        extras={"backend": ("auto", "cake"), "kg_cache": (None, torch.zeros(1))},
    ),
    _ATTENTION,
    dataclasses.replace(
        _ATTENTION,
        name="attention_paged",
        op=PAGED,
        pose=_pose_paged_attention,
        per_token=dict.fromkeys(("q", "output"), 0),
        optional=(_absent("output"),),
        pools=("k", "v"),
        hint=False,
    ),
    dataclasses.replace(
        _ATTENTION,
        name="attention_training",
        pose=_pose_trained_attention,
        per_token=dict.fromkeys("qkv", 0),
        warmup=_ATTENTION.warmup | {"attention_value_dim": 72, "training": True},
        written=(),
        optional=(_absent("cu_seqlens_k"),),
        hint=False,
        differentiable=True,
    ),
    _ATTEND,
    dataclasses.replace(
        _ATTEND,
        name="merge_partial",
        function=flashinfer_like.merge_partial,
        op=passes.MERGE.forward,
        pose=functools.partial(_pose_residuals, "merge", ("partial", "query", "out", "lse")),
        verify=functools.partial(_verify_residuals, residuals_reference.merge_partial),
        per_token=dict.fromkeys(("partial", "out", "lse"), 0),
    ),
)


def every_kernel(*backends, having=None, prepared=True):
    """Run a test on every operation, with each of its kernels and routes on these backends.

    `having` names a column that must be filled.
    """
    return _parametrize(backends or ("cpu", "model", "cuda"), None, having, prepared)


def every_operation(*backends, having=None, prepared=True):
    """The same for what happens above the kernels, where one target for a backend is enough."""
    return _parametrize(backends or ("cpu", "cuda"), 1, having, prepared)


def _parametrize(backends, most, having, prepared):
    cases = [
        pytest.param(row, *target.values, marks=target.marks, id=f"{row.name}-{target.values[0]}")
        for row in OPERATIONS
        if (having is None or getattr(row, having)) and (prepared or not row.prepared)
        for backend in backends
        for target in parameters(*(x for x in row.targets if x.startswith(backend)))[:most]
    ]
    return pytest.mark.parametrize(("operation", "target"), cases, indirect=["target"])
