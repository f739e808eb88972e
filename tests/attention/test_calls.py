"""Layouts, errors and the ways to call: all that lies above the kernels."""

import pytest
import torch

from flashinfer_like import varlen_attention
from harness.targets import on

pytestmark = on("cpu", "model", "cuda")


def test_views_of_a_fused_buffer_are_read_in_place(target):
    problem = target.problem([70, 9])
    wanted, _ = target.call(problem | {"output": None})
    fused = torch.cat([problem[name] for name in ("q", "k", "v", "output")], 1)
    q, k, v, output = fused.split([2, 1, 1, 2], 1)
    offsets = torch.stack([problem["cu_seqlens_q"].long()] * 2, 1)[:, 1]
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        varlen_attention(q, k, v, offsets, output=output)
    assert "aten::copy_" not in {event.name for event in profile.events()}
    assert torch.equal(output, wanted)


LAYOUTS = {
    "heads first": lambda x: x.transpose(0, 1).contiguous().transpose(0, 1),
    "tokens last": lambda x: x.transpose(0, 2).contiguous().transpose(0, 2),
    "unaligned": lambda x: torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same_bits(target, layout):
    problem = target.problem([40, 9], heads=(2, 2))
    wanted, _ = target.call(problem | {"output": None})
    changed = {name: LAYOUTS[layout](problem[name]) for name in ("q", "k", "v", "output")}
    target.call(problem | changed | {"cu_seqlens_q": problem["cu_seqlens_q"].to(torch.int16)})
    assert torch.equal(changed["output"], wanted)


@pytest.mark.parametrize("name", ["q", "k"])
def test_the_output_may_overwrite_an_input(target, name):
    problem = target.problem([200], heads=(1, 1))
    wanted, _ = target.call(problem)
    assert torch.equal(target.call(problem | {"output": problem[name]})[0], wanted)


def test_repeated_calls_follow_their_arguments(target):
    problem = target.problem([30, 20])
    keys = {"cu_seqlens_k": target.offsets([10, 40])}
    for change in 2 * [{}, {"causal": False}, keys, {"scale": 0.2}, {"scale": -0.2}]:
        problem["v"] = target.normal(*problem["v"].shape, dtype=torch.bfloat16)
        target.verify(problem | change)


@pytest.mark.parametrize("hint", [-1, 1, 10**30])
def test_the_hint_changes_nothing(target, hint):
    problem = target.problem([70, 1]) | {"output": None}
    assert torch.equal(varlen_attention(**problem, max_seqlen=hint), varlen_attention(**problem))


MISTAKES = [
    ("q", lambda q: q.tolist(), TypeError, "q is a list"),
    ("v", lambda v: None, TypeError, "v is a NoneType"),
    ("q", lambda q: q[None], ValueError, r"q has shape \[1, 6, 4, 64\]"),
    ("q", lambda q: q.double(), TypeError, "q has dtype torch.float64"),
    ("k", lambda k: k.half(), TypeError, "k has dtype torch.float16; it must have q's"),
    ("k", lambda k: k[..., :32], ValueError, "k has shape .* D=64"),
    ("v", lambda v: v[:5], ValueError, "v has shape .*k_tokens=6"),
    ("k", lambda k: k.to("meta"), ValueError, "k is on meta"),
    ("k", lambda k: k.requires_grad_(), ValueError, "k requires grad"),
    ("kv", lambda x: x.repeat(1, 3, 1), ValueError, "q has 4 heads, and k and v have 6"),
    ("kv", lambda x: x.repeat(2, 1, 1), ValueError, "cu_seqlens_k is None; it is needed"),
    ("output", lambda o: o[:, :2], ValueError, "output has shape"),
    ("output", lambda o: o[:1].expand_as(o), ValueError, "must not overlap"),
    ("cu_seqlens_q", lambda c: c.float(), TypeError, "cu_seqlens_q has dtype"),
    ("cu_seqlens_q", lambda c: c[:0], ValueError, "cu_seqlens_q is empty"),
    ("cu_seqlens_k", lambda _: [0, 6], TypeError, "cu_seqlens_k is a list"),
    ("scale", lambda _: float("nan"), ValueError, "scale is nan"),
    ("scale", lambda _: [1], TypeError, "scale is a list"),
    ("causal", lambda _: "no", TypeError, "causal is a str"),
    ("max_seqlen", lambda _: 1.5, TypeError, "max_seqlen is a float"),
]


def test_mistakes_are_named_before_anything_is_written(target):
    for names, spoil, error, message in MISTAKES:
        problem = target.problem([6], heads=(4, 2), size=64)
        varlen_attention(**problem)  # Or a remembered call might let the mistake through.
        problem["output"].fill_(7)
        spoiled = {n: spoil(problem.get(n)) for n in (names if names == "kv" else [names])}
        with pytest.raises(error, match=message):
            varlen_attention(**problem | spoiled)
        assert (problem["output"] == 7).all()


def test_offsets_for_the_keys_must_match_those_for_the_queries(target):
    problem = target.problem([2, 4], [3, 3])
    with pytest.raises(ValueError, match=r"cu_seqlens_k has shape \[2\]; it must be \[offsets=3\]"):
        target.call(problem | {"cu_seqlens_k": target.offsets([6])})
    with pytest.raises(ValueError, match="cu_seqlens_q is None; cu_seqlens_k needs it"):
        target.call(problem | {"cu_seqlens_q": None})
