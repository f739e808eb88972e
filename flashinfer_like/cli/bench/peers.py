"""Other libraries, each called in its own convention on the same problem."""

import functools
import importlib
import inspect
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from flashinfer_like._core import runtime
from flashinfer_like.cli.bench import packages
from flashinfer_like.cli.bench.contenders import Call, Contender, binder
from flashinfer_like.cli.measuring.inputs import Arguments
from flashinfer_like.cli.measuring.timing import OnError, reported

# Takes [1, T, H, D] tensors, log gates and packed [N, H, V, K] states, as FLA does.
_Batched = Callable[..., tuple[Tensor, Tensor]]


def _bind_batched(function: _Batched, arguments: Arguments) -> Call:
    q, k, v, g, beta = (arguments[name][None] for name in ("q", "k", "v", "g", "beta"))
    pool, slots = arguments["initial_state"], arguments.get("state_indices")
    # One cu_seqlens object for all calls: FLA and FlashQLA cache what they read from it by
    # identity, and could not be captured otherwise.
    run = functools.partial(
        function, q, k, v, cu_seqlens=arguments["cu_seqlens"], output_final_state=True
    )
    if slots is None:
        log_g = g if arguments.get("gate_domain") == "log" else g.log()

        def plain() -> tuple[Tensor, Tensor]:
            output, state = run(log_g, beta, initial_state=pool)
            return output.squeeze(0), state  # The backward pass of [0] would fill and copy.

        return plain

    gates = {name: arguments[name] for name in ("A_log", "dt_bias")}
    slots = slots.long()

    def engine_step() -> tuple[Tensor, Tensor]:
        output, state = run(
            g,
            beta,
            initial_state=pool.index_select(0, slots),
            use_qk_l2norm_in_kernel=True,
            use_gate_in_kernel=True,
            use_beta_sigmoid_in_kernel=True,
            **gates,
        )
        return output[0], pool.index_copy_(0, slots, state)

    return engine_step


def _with_raw_gates(function: _Batched) -> _Batched:
    """Adds FLA's fused gate options, in PyTorch, to a function that lacks them."""

    def call(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, **options: Any) -> Any:
        if options.pop("use_gate_in_kernel", False):
            rate, bias = options.pop("A_log").exp(), options.pop("dt_bias")
            g = -rate * torch.nn.functional.softplus(g + bias)
        if options.pop("use_beta_sigmoid_in_kernel", False):
            beta = beta.float().sigmoid()
        return function(q, k, v, g, beta, **options)

    return call


def _flashinfer() -> list[Contender]:
    function = importlib.import_module("flashinfer.gdn_prefill").chunk_gated_delta_rule
    return [
        Contender("flashinfer", binder(function)),
        Contender("flashinfer_nocp", binder(function, use_cp=False)),
        Contender("flashinfer_cp", binder(function, use_cp=True)),
    ]


def _flashinfer_sm80() -> list[Contender]:
    """Its kernels for the A100, built for this card: the portable kernel's peer on Hopper."""
    prefill = importlib.import_module("flashinfer.gdn_prefill")
    kernels = "flashinfer.gdn_kernels.delta_rule_dsl.delta_rule"
    plain, cp = (importlib.import_module(f"{kernels}_{name}") for name in ("sm80", "cp_sm80"))
    arch = plain.cute.GPUArch(runtime.describe(torch.device("cuda")).arch)
    for module in plain, cp:
        vars(module)["sm8x_compile_options"] = lambda _: (arch,)
    real = prefill.get_compute_capability

    def as_a100(**arguments: Any) -> Any:
        for module in prefill, cp:
            vars(module)["get_compute_capability"] = lambda _: (8, 0)
        try:
            return prefill.chunk_gated_delta_rule(**arguments)
        finally:
            for module in prefill, cp:
                vars(module)["get_compute_capability"] = real

    def bind(arguments: Arguments, use_cp: bool) -> Call:
        # Only with the offsets on the host does it consider splitting V.
        offsets = arguments["cu_seqlens"].cpu()
        return functools.partial(as_a100, **arguments, cu_seqlens_cpu=offsets, use_cp=use_cp)

    routes = {"flashinfer_sm80_nocp": False, "flashinfer_sm80_cp": True}
    return [Contender(name, functools.partial(bind, use_cp=x)) for name, x in routes.items()]


def _fla() -> list[Contender]:
    function = packages.fla_prefill("gated_delta_rule")
    function = functools.partial(function, state_v_first=True)
    return [Contender("fla", functools.partial(_bind_batched, function))]


def _flashqla() -> list[Contender]:
    function = importlib.import_module("flash_qla").chunk_gated_delta_rule
    function = _with_raw_gates(functools.partial(function, state_v_first=True))
    return [Contender("flashqla", functools.partial(_bind_batched, function))]


def _transformers() -> list[Contender]:
    model = importlib.import_module("transformers.models.qwen3_5.modeling_qwen3_5")
    # Its decorator would prefer FLA's kernel to the PyTorch fallback.
    fallback = inspect.unwrap(model.torch_chunk_gated_delta_rule)

    def each_sequence(
        *tensors: Tensor, cu_seqlens: Tensor, initial_state: Tensor, **options: Any
    ) -> tuple[Tensor, Tensor]:
        results = [
            fallback(*(x[:, begin:end] for x in tensors), initial_state=state.mT[None], **options)
            for (begin, end), state in zip(
                itertools.pairwise(cu_seqlens.tolist()), initial_state, strict=True
            )
        ]
        outputs, states = zip(*results, strict=True)
        if len(results) == 1:
            return outputs[0], states[0].mT
        return torch.cat(outputs, 1), torch.cat(states).mT

    def bind(arguments: Arguments) -> Call:
        group = arguments["v"].shape[1] // arguments["k"].shape[1]
        repeated = {name: arguments[name].repeat_interleave(group, 1) for name in "qk"}
        return _bind_batched(_with_raw_gates(each_sequence), arguments | repeated)

    return [Contender("transformers", bind)]


# Name: (package, device type, loader).
PEERS = {
    "flashinfer": ("flashinfer", "cuda", _flashinfer),
    "flashinfer-sm80": ("flashinfer", "only by name", _flashinfer_sm80),
    "flashqla": ("flash_qla", "cuda", _flashqla),
    "fla": ("fla", "cuda", _fla),
    "transformers": ("transformers", "cpu", _transformers),
}


def made_for(device: torch.device) -> list[str]:
    return [name for name, (_, device_type, _) in PEERS.items() if device_type == device.type]


def installed(device: torch.device) -> list[str]:
    return [name for name in made_for(device) if packages.installed(PEERS[name][0])]


def load(names: Iterable[str], on_error: OnError | None = None) -> list[Contender]:
    contenders = []
    for name in names:
        with reported(name, on_error):
            contenders += PEERS[name][2]()
    return contenders
