"""The convolution's forward pass, on every backend: prefill, decode and speculation."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from flashinfer_like import causal_conv1d
from flashinfer_like.conv import reference
from harness import oracle
from harness.calls import copied, nothing_written
from harness.layer import BUFFER
from harness.targets import DTYPES, on, recorded_launches

WIDTHS = pytest.mark.parametrize("width", [2, 3, 4])
TREE = [-1, 0, 0, 1, 2, -1, 4]


def test_the_reference_is_torch_s_convolution():
    torch.manual_seed(0)
    x, weight, bias = (torch.randn(shape).double() for shape in ((9, 5), (5, 4), (5,)))
    theirs = torch.conv1d(x.T[None], weight[:, None], bias, padding=3, groups=5)[0, :, :9].T
    output, state = reference.causal_conv1d(x, weight, bias)
    torch.testing.assert_close(output, torch.nn.functional.silu(theirs))
    assert torch.equal(state[0], x[-3:].T)


@DTYPES
@WIDTHS
def test_sequences_longer_and_shorter_than_the_window(target, width, dtype):
    problem = target.conv((70, 1, 0, 2, 3, 9), width=width, dtype=dtype, padding=3)
    target.verify(problem)
    target.verify(problem | {"activation": None, "output": None, "output_state": None})
    target.verify({name: problem[name] for name in ("x", "weight")})


@on("cpu")
def test_any_count_of_channels_in_fp32(target):
    for channels in (1, 13, 300):
        target.verify(target.conv(channels=channels, dtype=torch.float32))


@on("cuda")
def test_a_model_s_channels_and_a_thousand_sequences(target):
    target.verify(target.engine_step([3001, 5, 1777], channels=8192))
    target.verify(target.on_pool(target.conv([1, 5] * 500, channels=520), 1003))


@on("model-old", "cuda-portable-old")
def test_the_code_for_older_cards(target):
    target.verify(target.engine_step([70, 2]))


@pytest.mark.parametrize("other", [torch.float32, torch.float16], ids=str)
def test_filters_and_states_of_another_dtype(target, other):
    problem = target.conv((9, 1))
    names = ("weight", "bias", "initial_state", "output_state")
    target.verify(problem | {name: problem[name].to(other) for name in names})


def test_a_view_of_a_fused_projection_is_read_in_place(target):
    problem = target.conv((20, 2))
    x = torch.cat([problem["x"]] * 3, 1).chunk(3, 1)[1]
    with recorded_launches() as launches:
        target.verify(problem | {"x": x})
    assert launches[0][0].data_ptr() == x.data_ptr()


def test_the_output_may_overwrite_the_input(target):
    problem = target.conv((150, 2))
    target.verify(problem | {"output": problem["x"]})


@WIDTHS
def test_a_nan_reaches_only_as_far_as_the_filter(target, width):
    problem = target.conv((20,), width=width)
    problem["x"][5] = torch.nan
    spoilt = causal_conv1d(**problem)[0].isnan().any(1)
    assert spoilt.nonzero().flatten().tolist() == list(range(5, 5 + width))


@WIDTHS
def test_checkpoints_near_a_sequence_s_start_draw_on_its_state(target, width):
    problem = target.engine_step([130, 3, 64, 1], width=width)
    target.verify(problem | {"prefix_lens": target.tensor([63, 62, 0, 127])})


@WIDTHS
def test_decode_continues_a_prefill_with_the_same_bits(target, width):
    problem = target.on_pool(target.conv((12,), width=width), 2) | {"output": None}
    whole = target.verify(copied(problem))
    pieces = [
        causal_conv1d(**problem | {"x": x, "cu_seqlens": target.offsets([len(x)])})[0]
        for x in problem["x"].split([7, 1, 1, 2, 1])
    ]
    oracle.assert_same_bits([torch.cat(pieces), problem["initial_state"]], whole)


@WIDTHS
def test_vllm_s_long_state_serves_every_count_of_accepted_tokens(target, width):
    problem = target.on_pool(target.conv([4] * 5, width=width, padding=1), 5, width + 2)
    pool = problem["initial_state"].mT.contiguous().mT
    problem |= {"initial_state": pool, "output_state": pool, "null_block_id": 0, "output": None}
    problem["x"][:4] = problem["x"][20:] = torch.nan
    before, drafts = pool.clone(), problem["x"]
    target.verify(problem | {"num_accepted_tokens": target.tensor([1] * 5)})
    problem["x"] = target.normal(*drafts.shape, dtype=drafts.dtype)
    output, _ = target.verify(problem | {"num_accepted_tokens": target.tensor([0, 1, 2, 3, 4])})
    for n in range(1, 5):
        said = torch.cat([drafts[4 * n :][:n], problem["x"][4 * n :][:4]])
        state = before[n, None, :, : width - 1]
        plain = causal_conv1d(said, problem["weight"], problem["bias"], initial_state=state)
        oracle.assert_same_bits([output[4 * n :][:4]], [plain[n:]])


@WIDTHS
def test_a_tree_is_verified_and_then_one_path_is_committed(target, width):
    problem = target.on_pool(target.conv([len(TREE)] * 2, width=width), 3)
    pool = problem["initial_state"]
    buffer = target.blank(3, len(TREE), *pool.shape[1:], dtype=pool.dtype)
    tables = {
        "verify_parents": target.tensor([TREE] * 2),
        "intermediate_state_indices": target.tensor([2, 0]),
    }
    frozen = {"output_state": None, "output_final_state": False}
    target.verify(problem | tables | frozen | {BUFFER: buffer})
    target.verify(problem | {"token_indices": target.tensor([[0, 2, 4, 6], [5, -1, -1, -1]])})
    oracle.assert_same_bits(pool[:2], [buffer[2, 6], buffer[0, 5]])


def test_a_commit_of_each_count(target):
    problem = target.on_pool(target.conv([4] * 5), 5)
    target.verify(problem | {"token_counts": target.tensor(range(5))})


ENTRY = st.integers(-2, 5) | st.sampled_from([-(2**63), 2**31, 2**32 + 1, 2**63 - 1])


@settings(max_examples=25)
@given(
    lengths=st.lists(st.integers(0, 6), min_size=2, max_size=2),
    width=st.integers(2, 4),
    name=st.sampled_from(["verify_parents", "token_indices", "num_accepted_tokens"]),
    entries=st.lists(ENTRY, min_size=8, max_size=8),
)
def test_no_table_leads_outside_its_sequence(target, lengths, width, name, entries):
    long, table = name == "num_accepted_tokens", target.tensor(entries, torch.int64).view(2, 4)
    problem = target.conv(lengths, 8, width, padding=1)
    problem = target.on_pool(problem, 3, width + 1 if long else None)
    target.verify(problem | {name: table[:, 0] if long else table})


def test_check_mode_names_bad_counts(target, monkeypatch):
    monkeypatch.setenv("FLASHINFER_LIKE_CHECK", "1")
    problem = target.on_pool(target.conv([2, 2]), 3, 4)
    problem["num_accepted_tokens"] = target.tensor([1, 2])
    target.verify(problem)
    for name, values, message in [
        ("num_accepted_tokens", [1, 3], r"num_accepted_tokens\[1\] is 3"),
        ("cu_seqlens", [0, 1, 4], "room for 2 tokens; sequence 1 has 3"),
    ]:
        with nothing_written(problem), pytest.raises(ValueError, match=message):
            causal_conv1d(**problem | {name: target.tensor(values)})


def test_mistakes_are_named_before_any_write(target):
    problem, pair = target.conv([2, 2], 16), target.tensor([1, 1])
    bare = {"initial_state": None, "output_state": None}
    mistakes = [
        ({"activation": "relu"}, "activation is 'relu'"),
        (bare | {"weight": problem["weight"].repeat(1, 2)}, "weight has 8 taps"),
        ({"initial_state": problem["initial_state"].repeat(1, 1, 2)}, "initial_state has shape"),
        (bare | {"num_accepted_tokens": pair}, "initial_state is None"),
        ({"num_accepted_tokens": pair, "token_counts": pair}, "token_counts was given"),
        ({"null_block_id": 0}, "state_indices is None"),
    ]
    if target.backend != "cpu":
        mistakes += [
            (target.conv([2], 12), "x has 12 columns"),
            (target.conv([2], dtype=torch.float32), "x is fp32"),
        ]
    for change, message in mistakes:
        with nothing_written(problem), pytest.raises((TypeError, ValueError), match=message):
            causal_conv1d(**problem | change)
