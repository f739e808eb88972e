"""Layouts, errors and the ways to call: all that lies above the kernels."""

import pytest
import torch

from flashinfer_like import varlen_attention
from harness.calls import nothing_written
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
    ("k", lambda k: k.requires_grad_(), ValueError, "k requires grad, so output must be None"),
    ("v", lambda v: v[..., :32], ValueError, "output has shape"),
    ("window_size", lambda _: 4, TypeError, "window_size is 4; it must be a pair"),
    ("window_size", lambda _: (1, 2, 3), TypeError, "window_size is .* a pair"),
    ("window_size", lambda _: (4.0, 0), TypeError, "window_size.* is a float"),
    ("window_size", lambda _: (4, None), TypeError, "window_size.* is a NoneType"),
    ("window_size", lambda _: (-2, 0), ValueError, r"window_size is \(-2, 0\)"),
    ("window_size", lambda _: (0, -2), ValueError, r"window_size is \(0, -2\)"),
    ("deterministic", lambda _: "no", TypeError, "deterministic is a str"),
    ("seqused_k", lambda _: [6], TypeError, "seqused_k is a list"),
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


def test_mistakes_with_pages_are_named_before_anything_is_written(target):
    packed = target.problem([2, 4], [20, 40], size=64)
    problem = target.paged(packed)
    k, v, table, counts = (problem[name] for name in ("k", "v", "block_table", "seqused_k"))
    for change, message in [
        ({"seqused_k": None}, "seqused_k is None; block_table needs it"),
        ({"cu_seqlens_k": packed["cu_seqlens_k"]}, "cu_seqlens_k was given; with block_table"),
        ({"block_table": None}, "k has shape"),
        ({"k": packed["k"], "v": packed["v"]}, "k has shape"),
        ({"v": v[1:]}, "v has shape"),
        ({"k": k[:, :8], "v": v[:, :8]}, "k has pages of 8 keys; they must hold a multiple of 16"),
        ({"k": k[:, :0], "v": v[:, :0]}, "k has pages of 0 keys"),
        ({"block_table": table[:1]}, "block_table has shape"),
        ({"block_table": table[:, :1].expand(-1, 2**26 + 1)}, "a row of block_table has"),
        ({"seqused_k": counts[:1]}, "seqused_k has shape"),
        ({"cu_seqlens_q": None}, "seqused_k has shape"),
    ]:
        varlen_attention(**problem)
        problem["output"].fill_(7)
        with nothing_written(problem), pytest.raises(ValueError, match=f"^{message}"):
            varlen_attention(**problem | change)


def test_a_gradient_is_refused_with_what_only_serving_uses(target):
    packed = target.problem([2, 4], [20, 40], size=64) | {"output": None}
    forms = {
        "output": packed | {"output": torch.zeros_like(packed["q"])},
        "seqused_k": packed | {"seqused_k": target.tensor([9, 9])},
        "block_table": target.paged(packed),
    }
    for cause, problem in forms.items():
        for name in "qkv":
            tracked = problem | {name: problem[name].clone().requires_grad_()}
            with torch.no_grad():
                varlen_attention(**tracked)
            with pytest.raises(ValueError, match=f"^{name} requires grad, so {cause} must be None"):
                varlen_attention(**tracked)


def test_check_mode_names_a_count_of_keys_that_does_not_fit(target, monkeypatch):
    monkeypatch.setenv("FLASHINFER_LIKE_CHECK", "1")
    packed = target.problem([2, 4], [20, 48], size=64)
    for problem, source in (packed, "k"), (target.paged(packed, width=3), "block_table"):
        target.verify(problem | {"seqused_k": target.tensor([0, 48])})
        for count in (-1, 49):
            message = rf"^seqused_k\[1\] is {count}; .* the 48 keys that {source} has"
            with nothing_written(problem), pytest.raises(ValueError, match=message):
                target.call(problem | {"seqused_k": target.tensor([20, count])})


@pytest.mark.parametrize(("before", "seen"), [(-1, range(5)), (29, range(1, 5)), (28, range(2, 5))])
def test_check_mode_names_a_missing_page_only_if_a_query_sees_it(target, monkeypatch, before, seen):
    """The first sequence has no query. The second's are at positions 60 to 64."""
    monkeypatch.setenv("FLASHINFER_LIKE_CHECK", "1")
    problem = target.paged(target.problem([0, 5], [20, 65], size=64))
    problem |= {"window_size": (before, 0)}
    problem["block_table"][0] = -1
    for column in range(6):
        table = problem["block_table"].clone()
        table[1, column] = entry = len(problem["k"]) if column % 2 else -1
        if column in seen:
            message = rf"^block_table\[1, {column}\] is {entry}; it must name one of k's 9 pages"
            with nothing_written(problem), pytest.raises(ValueError, match=message):
                target.call(problem | {"block_table": table})
        else:
            target.verify(problem | {"block_table": table})
