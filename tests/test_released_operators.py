"""Graphs exported with release 0.1 call these operators, which must give today's results."""

import pytest
import torch

from flashinfer_like import (
    attend_blocks,
    chunk_gated_delta_rule,
    chunk_kda,
    gated_delta_rule_decode_pretranspose,
    merge_partial,
    varlen_attention,
)

OPS = torch.ops.flashinfer_like
OFFSETS, SLOTS = torch.tensor([0, 2, 5]), torch.tensor([2, 0])


@pytest.fixture(params=["eager", "compiled"])
def run(request):
    """Calls an operator as an exported graph does, or compiles that graph."""
    torch.manual_seed(0)
    torch.compiler.reset()

    def call(operator, *arguments):
        return operator.default(*arguments)

    return (
        call
        if request.param == "eager"
        else torch.compile(call, backend="aot_eager", fullgraph=True)
    )


def same(found, wanted):
    torch.testing.assert_close(found, wanted, rtol=0, atol=0)


def test_gdn_prefill(run):
    q, k, v = torch.randn(3, 5, 2, 8).bfloat16()
    g, beta = -torch.rand(5, 2), torch.randn(5, 2)
    ours, theirs = torch.randn(1, 3, 2, 8, 8).repeat(2, 1, 1, 1, 1)
    wanted = chunk_gated_delta_rule(
        q, k, v, g, beta, 0.3, ours, False, OFFSETS, True, output_state=ours, state_indices=SLOTS,
        gate_domain="log", beta_is_logit=True,
    )  # fmt: skip
    tensors = (
        q,
        k,
        v,
        None,
        g,
        beta,
        None,
        None,
        OFFSETS,
        SLOTS,
        None,
        None,
        None,
        theirs,
        *[None] * 4,
    )
    options = (0.3, False, True, 0, None, None, "auto", 3, "log", False, True, False)
    output, placeholder = run(OPS.gdn_prefill, *tensors, *options, None, [0, 2, 5], [13, 13, 14])
    same((output, theirs, placeholder), (wanted, ours, torch.empty(0)))


@pytest.mark.parametrize("pooled", [False, True])
def test_gdn_decode(run, pooled):
    q, k, v, output = torch.randn(4, 2, 1, 2, 8).unbind()
    (a, b), (a_log, bias) = torch.randn(2, 2, 1, 2), torch.randn(2, 2)
    ours, theirs = torch.randn(1, 2 + pooled, 2, 8, 8).repeat(2, 1, 1, 1, 1)
    slots, output = SLOTS if pooled else None, output.clone()
    wanted, _ = gated_delta_rule_decode_pretranspose(
        q, k, v, None if pooled else ours, a_log, a, bias, b, 0.3, None, True,
        ours if pooled else None, slots,
    )  # fmt: skip
    run(OPS.gdn_decode, q, k, v, output, a, b, a_log, bias, theirs, slots, None, 0.3, True)
    same((output, theirs), (wanted, ours))


@pytest.mark.parametrize("in_place", [False, True])
def test_kda_prefill(run, in_place):
    q, k, v, g = torch.randn(4, 5, 2, 8)
    g, beta, state, output = (
        -g.abs(),
        torch.rand(5, 2),
        torch.randn(2, 2, 8, 8),
        torch.empty(5, 2, 8),
    )
    wanted = chunk_kda(q, k, v, g, beta, None, state, True, OFFSETS, True)
    states = (None, state) if in_place else (state, None)
    tensors = (q, k, v, output, g, None, None, beta, OFFSETS, None, *states)
    made = run(OPS.kda_prefill, *tensors, None, True, True, 3, in_place)
    same((output, state if in_place else made), wanted)


def test_varlen_attention(run):
    q, k, v = torch.randn(3, 5, 2, 8)
    output, lse = torch.empty(5, 2, 8), torch.empty(5, 2)
    run(OPS.varlen_attention, q, k, v, output, OFFSETS, None, lse, -0.3, True)
    same((output, lse), varlen_attention(q, k, v, OFFSETS, scale=-0.3, return_lse=True))


def test_residuals_and_their_gradients(run):
    blocks, queries = torch.randn(3, 5, 8).requires_grad_(), torch.randn(1, 8).requires_grad_()
    out, lse = run(OPS.residuals_attend, blocks, queries, 1e-6)
    same((out, lse), attend_blocks(blocks, queries))
    grads = (torch.randn_like(out), torch.randn_like(lse))
    inputs = (blocks.detach(), queries.detach())
    wanted = torch.autograd.grad((out, lse), (blocks, queries), grads)
    same(run(OPS.residuals_attend_backward, *inputs, *grads, 1e-6), wanted)

    inputs = [x.detach().clone().requires_grad_() for x in (blocks[:1], queries, out, lse)]
    merged = merge_partial(*(x[0] for x in inputs))[None]
    same(run(OPS.residuals_merge, *inputs, 1e-6), merged)
    wanted = torch.autograd.grad(merged, inputs, grads[0])
    same(run(OPS.residuals_merge_backward, *(x.detach() for x in inputs), grads[0], 1e-6), wanted)
