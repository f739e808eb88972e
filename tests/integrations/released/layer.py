"""What a GDN or KDA layer must compute between its projections and its norm, in float64."""

import importlib
import os
from unittest import mock

import pytest
import torch
from torch.nn.functional import conv1d, pad, silu

from flashinfer_like import gdn_decode, kda_decode, kda_prefill, reference
from flashinfer_like.kda.reference import gated_delta_rule2

ON_GPU = torch.cuda.is_available()
DEVICE, DTYPE, SIZE, TOLERANCE = (
    ("cuda", torch.bfloat16, 128, 1e-2) if ON_GPU else ("cpu", torch.float32, 32, 1e-4)
)
KEY_HEADS, VALUE_HEADS = 1, 2
A_LOG, DT_BIAS = torch.tensor([-7.0, -3.0]), torch.tensor([0.5, -0.5])
CHANNEL_BIAS = torch.linspace(-3, 3, SIZE).repeat(VALUE_HEADS)


def widths(sizes=(SIZE, SIZE), key_heads=KEY_HEADS):
    """The channels of q, k and v."""
    return key_heads * sizes[0], key_heads * sizes[0], VALUE_HEADS * sizes[1]


def randomise(conv_weights):
    """Signed powers of two, so that the engine's products are exact in any dtype."""
    choices = torch.tensor([-1, -0.5, 0.5, 1])
    return conv_weights.copy_(choices[torch.randint(4, conv_weights.shape)])


def require(engine):
    """Skip the calling module unless it was asked for. The engines cannot share a process."""
    if os.environ.get("FLASHINFER_LIKE_TEST_ENGINE") != engine:
        pytest.skip(f"needs {engine}: see docs/engines.md", allow_module_level=True)
    if not ON_GPU:
        # The engines' own Triton kernels then run on the CPU.
        os.environ.update(TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="")


def interpretable_exp(module):
    """Triton's interpreter swaps `tl.exp` as a kernel starts, which an earlier alias misses."""
    language = importlib.import_module("triton.language")
    module = importlib.import_module(module)
    module.exp = lambda x: language.exp(x)


def spy_on(name):
    module = {"chunk_kda": kda_prefill, "recurrent_kda": kda_decode}.get(name, gdn_decode)
    return mock.patch.object(module, name, wraps=getattr(module, name))


class Request:
    """The projections of one sequence, and the right results for any part of it."""

    key_heads = KEY_HEADS

    def __init__(self, length, conv_weights, activate=True, beta_scale=1, sizes=(SIZE, SIZE)):
        self.qkv = torch.randn(length, sum(widths(sizes, self.key_heads))).to(DTYPE)
        self.a, self.b = torch.randn(2, length, VALUE_HEADS).to(DTYPE)
        channels, width = conv_weights.shape
        padded = pad(self.qkv.float().T, (width - 1, 0))
        mixed = conv1d(padded, conv_weights.float().cpu()[:, None], groups=channels).T
        parts = (
            (silu(mixed) if activate else mixed).to(DTYPE).split(widths(sizes, self.key_heads), 1)
        )
        heads = (self.key_heads, self.key_heads, VALUE_HEADS)
        self._mixed = [x.unflatten(1, (n, -1)) for x, n in zip(parts, heads, strict=True)]
        self._beta = beta_scale * self.b.float().sigmoid()

    def expected(self, end):
        """The output up to token `end`, and the state there."""
        output, states = reference.gated_delta_rule(
            *(x[:end] for x in self._mixed),
            self.a[:end],
            self._beta[:end],
            use_qk_l2norm_in_kernel=True,
            use_gate_in_kernel=True,
            A_log=A_LOG,
            dt_bias=DT_BIAS,
        )
        return output, states[0]


class KdaRequest(Request):
    """With a gate for each channel. Those of the first head remember the whole sequence."""

    key_heads = VALUE_HEADS

    def __init__(self, length, conv_weights, lower_bound):
        super().__init__(length, conv_weights)
        self.a, self._bound = torch.randn(length, VALUE_HEADS, SIZE).to(DTYPE), lower_bound

    @staticmethod
    def parameters(lower_bound):
        """A_log and dt_bias."""
        return (A_LOG, CHANNEL_BIAS) if lower_bound is None else (A_LOG / -7, CHANNEL_BIAS - 6)

    def expected(self, end):
        beta, (A_log, dt_bias) = self._beta[:end, :, None], self.parameters(self._bound)
        output, states = gated_delta_rule2(
            *(x[:end] for x in (*self._mixed, self.a, beta, beta)),
            use_qk_l2norm_in_kernel=True,
            use_gate_in_kernel=True,
            A_log=A_log,
            dt_bias=dt_bias,
            lower_bound=self._bound,
        )
        return output, states[0]


def pack(pieces):
    """qkv, a and b for a batch of (request, start, end)."""
    return tuple(
        torch.cat([getattr(request, name)[start:end] for request, start, end in pieces]).to(DEVICE)
        for name in ("qkv", "a", "b")
    )


def assert_close(actual, expected):
    assert reference.relative_error(actual.cpu(), expected.cpu()) < TOLERANCE


def assert_right(pieces, output, states):
    outputs = output.split([end - start for _, start, end in pieces])
    for (request, start, end), rows, state in zip(pieces, outputs, states, strict=True):
        expected_output, expected_state = request.expected(end)
        assert_close(rows, expected_output[start:])
        assert_close(state, expected_state)
