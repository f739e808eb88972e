"""The table of modes. Each is a module, imported only when it is chosen.

A mode's `resolve` fills in its defaults, and raises ValueError for options that it cannot take. It
ignores none in silence: see `refuse` and `pass_over` in options.py. Its `run` prints the figures,
and returns whether our calls worked and every result was right. One with options of its own also
has `configure`, and its docstring is its help.
"""

import argparse
import importlib
from typing import NamedTuple, Protocol, cast

from flashinfer_like.cli.bench.contenders import Failures


class Module(Protocol):
    def configure(self, parser: argparse.ArgumentParser) -> None: ...
    def resolve(self, options: argparse.Namespace) -> None: ...
    def run(self, options: argparse.Namespace, failures: Failures) -> bool: ...


class Mode(NamedTuple):
    module: str
    summary: str

    def load(self) -> Module:
        return cast(Module, importlib.import_module(f"{__package__}.{self.module}"))


# These share the options in options.py.
FOR_GDN = {
    "speed": Mode("speed", "time per prefill: on a GPU as a CUDA graph with L2 flushed"),
    "host": Mode("host", "host time per eager and per prepared call"),
    "new-shapes": Mode("new_shapes", "host time per eager call whose shape was never seen before"),
    "first-call": Mode("first_call", "a fresh process's first call, on a cold and a warm cache"),
    "compilers": Mode("compilers", "kernel time when built by NVRTC, over that when built by nvcc"),
    "accuracy": Mode("accuracy", "error against a float64 recurrence in five cases"),
    "decode": Mode("decode", "a step of one token or of drafts on a pool, beside FlashInfer"),
    "conv-norm": Mode("conv_norm", "the convolution and the gated norm, beside FLA and a copy"),
    "layer": Mode("layer", "one Qwen3.5 layer of transformers, with our adapter off and on"),
    "training": Mode("training", "time and memory of the forward and backward passes"),
    "gradients": Mode("gradients", "each gradient's error against float64, in the same five cases"),
}
WITH_OWN_OPTIONS = {
    "attention": Mode("attention.command", "varlen_attention beside FlashAttention-4 and cuDNN"),
    "residuals": Mode("residuals", "attention residuals beside a copy and flash-attn-res"),
    "kda": Mode("kda", "the prefills of GDN-2 and KDA beside FLA and cuDNN"),
    "kda-decode": Mode("kda_decode", "recurrent_kda beside FlashInfer and FLA"),
    "kda-training": Mode("kda_training", "the backward passes of GDN-2 and KDA beside FLA"),
    "ranks": Mode("ranks", "one rank's share of a long sequence, beside FLA"),
}
MODES = FOR_GDN | WITH_OWN_OPTIONS
