"""Drafts on every backend: the engines' forms, trees, commits, and tables that are wrong."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from flashinfer_like import gated_delta_rule_mtp
from harness import oracle
from harness.calls import copied, nothing_written
from harness.steps import BUFFER, dense, ragged, verify, with_buffer
from harness.targets import EVERY_BACKEND, on

everywhere = on(*EVERY_BACKEND)
ONE_HEAD = {"heads": (1, 1)}
FROZEN = {"disable_state_update": True}
TREE = [-1, 0, 0, 1, 2, 2, -1, 4, 7, 3]


def as_vllm(target, lengths, accepted, steps=4, **more):
    """Slot 0 is padding, and each sequence reads one of the slots that it writes."""
    call = ragged(target, lengths, 1 + steps * len(lengths), **ONE_HEAD | more)
    return call | {
        "initial_state_indices": None,
        "ssm_state_indices": target.tensor(range(1, 1 + steps * len(lengths))).view(-1, steps),
        "num_accepted_tokens": target.tensor(accepted),
        "null_block_id": 0,
    }


@everywhere
@pytest.mark.parametrize("state", [torch.float32, torch.bfloat16], ids=str)
def test_vllm_s_form_with_every_count_and_padding_that_holds_nan(target, state):
    call = as_vllm(target, [4, 4, 2, 4, 1, 0], [1, 2, 3, 4, 1, 0], padding=2, state=state)
    call["ssm_state_indices"][4:] = 0
    call["initial_state"][0] = torch.nan
    for name in "qkvab":
        call[name][:, 14:] = torch.nan
    assert not verify(call, exact=True)[:, 14:].any()


@everywhere
def test_slots_for_each_token_beside_a_read_slot_and_a_final_one(target):
    call = dense(target, 2, 2, slots=8, **ONE_HEAD)
    call["ssm_state_indices"] = target.tensor([[2, -1], [1, 4]], torch.int64)
    verify(copied(call))
    verify(call | {"output_state_indices": target.tensor([7, -1])})


@everywhere
@pytest.mark.parametrize("sizes", [(128, 128), (64, 96)], ids=str)
def test_sglang_s_form_follows_a_tree_into_its_rows_of_the_buffer(target, sizes):
    call = dense(target, 3, len(TREE), sizes=sizes, **ONE_HEAD) | FROZEN
    call = with_buffer(target, call, len(TREE), rows=4) | {
        "initial_state_indices": target.tensor([2, -1, 0]),
        "intermediate_state_indices": target.tensor([3, 1, 0]),
        "verify_parents": target.tensor([TREE, TREE, list(range(-1, len(TREE) - 1))]),
    }
    verify(call, exact=True)


@everywhere
@pytest.mark.parametrize("state", [torch.float32, torch.float16], ids=str)
def test_a_commit_of_each_count_leaves_the_state_that_verification_would_have_kept(target, state):
    call = dense(target, 5, 4, slots=5, state=state, **ONE_HEAD)
    kept, before = with_buffer(target, call | FROZEN, 4), call["initial_state"].clone()
    output = verify(kept).clone()
    oracle.assert_same_bits([verify(call | FROZEN)], [output])
    verify(call | {"token_counts": target.tensor(range(5)), "disable_state_update": None})
    expected = [before[0], *(kept[BUFFER][n, n - 1] for n in range(1, 5))]
    oracle.assert_same_bits(call["initial_state"], expected)


@everywhere
def test_a_commit_of_a_tree_s_path_leaves_its_last_token_s_state(target):
    call = dense(target, 2, len(TREE), slots=2, **ONE_HEAD)
    kept = with_buffer(target, call | FROZEN, len(TREE))
    verify(kept | {"verify_parents": target.tensor([TREE] * 2)})
    verify(call | {"token_indices": target.tensor([[0, 2, 4, 7, 8], [0, 1, 3, -1, -1]])})
    oracle.assert_same_bits(call["initial_state"], [kept[BUFFER][0, 8], kept[BUFFER][1, 3]])


@everywhere
@pytest.mark.parametrize("compiled", [False, True])
def test_a_commit_with_no_output_leaves_the_same_states(target, compiled):
    call = ragged(target, [3, 2, 1], padding=2, **ONE_HEAD) | {"output": None}
    call |= {"token_counts": target.tensor([2, 2, 1])}
    call["initial_state_indices"][1] = -1
    whole, commit = copied(call), gated_delta_rule_mtp
    verify(whole)
    if compiled:
        commit = torch.compile(commit, fullgraph=True, backend="aot_eager")
    output, pool = commit(**call, return_output=False)
    assert output is None
    oracle.assert_same_bits([pool], [whole["initial_state"]])


@everywhere
def test_a_rejected_draft_may_hold_nan(target):
    call = dense(target, 1, 3, **ONE_HEAD)
    for name in "qkvab":
        call[name][0, 1] = torch.nan
    verify(call | {"token_counts": target.tensor([1])})
    verify(call | {"token_indices": target.tensor([[0, 2]])})
    output, pool = gated_delta_rule_mtp(**call, verify_parents=target.tensor([[-1, 0, 0]]))
    assert output[0, ::2].isfinite().all() and pool.isfinite().all()


@on("cuda")
def test_a_graph_replays_with_other_counts(target):
    commit = dense(target, 4, 4) | {"token_counts": target.tensor([4] * 4)}
    for call, name in (
        (commit, "token_counts"),
        (as_vllm(target, [4] * 4, [1] * 4), "num_accepted_tokens"),
    ):
        results, graph = gated_delta_rule_mtp(**call), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            gated_delta_rule_mtp(**call)
        for counts in ([1, 2, 3, 4], [3, 1, 4, 2]):
            call[name].copy_(target.tensor(counts))
            verify(call, lambda graph=graph, results=results: graph.replay() or results, True)


ENTRY = st.integers(-2, 5) | st.sampled_from([-(2**63), -(2**31), 2**31, 2**32 + 1, 2**63 - 1])
ROWS = st.lists(st.lists(ENTRY, min_size=4, max_size=4), min_size=2, max_size=2)
PAIR = st.lists(ENTRY, min_size=2, max_size=2)


@everywhere
@settings(max_examples=20)
@given(
    lengths=st.lists(st.integers(0, 6), min_size=2, max_size=2),
    order=st.sampled_from(["verify_parents", "token_indices"]),
    table=ROWS,
    counts=st.none() | PAIR,
    rows=PAIR.filter(lambda pair: pair[0] != pair[1]),
)
def test_no_table_leads_outside_its_sequence(target, lengths, order, table, counts, rows):
    call = with_buffer(target, ragged(target, lengths, padding=1, sizes=(32, 32), **ONE_HEAD), 4)
    tables = {order: table, "token_counts": counts, "intermediate_state_indices": rows}
    verify(call | {name: x and target.tensor(x, torch.int64) for name, x in tables.items()})


@everywhere
def test_a_bad_count_of_accepted_tokens_is_clamped(target):
    verify(as_vllm(target, [2, 3], [-(2**31), 2**31 - 1], steps=2))


@everywhere
def test_check_mode_names_bad_tables(target, monkeypatch):
    monkeypatch.setenv("FLASHINFER_LIKE_CHECK", "1")
    small = {"sizes": (32, 32), **ONE_HEAD}
    call, vllm = dense(target, 2, 2, **small), as_vllm(target, [2, 2], [1, 2], 2, **small)
    kept = with_buffer(target, call, 2)
    for good in (call, vllm, kept):
        verify(good)
    for good, name, table, message in [
        (call, "verify_parents", [[-1, 0], [-1, 1]], r"verify_parents\[1, 1\] is 1"),
        (call, "token_counts", [0, 3], r"token_counts\[1\] is 3"),
        (call, "token_indices", [[2], [0]], r"token_indices\[0, 0\] is 2"),
        (kept, "intermediate_state_indices", [0, 2], r"intermediate_state_indices\[1\]"),
        (kept, "intermediate_state_indices", [1, 1], "must differ"),
        (vllm, "num_accepted_tokens", [0, 1], r"num_accepted_tokens\[0\] is 0"),
        (vllm, "ssm_state_indices", [[1, 2], [9, 4]], r"ssm_state_indices\[1, 0\] names slot 9"),
        (vllm, "cu_seqlens", [0, 1, 4], "ssm_state_indices has room for 2 tokens"),
    ]:
        with nothing_written(good), pytest.raises(ValueError, match=message):
            gated_delta_rule_mtp(**good | {name: target.tensor(table)})


@everywhere
def test_mistakes_are_named_before_any_write(target):
    call = dense(target, 2, 2, **ONE_HEAD)
    pair, table = target.tensor([1, 1]), target.tensor([[0, 1], [0, 1]])
    buffer = with_buffer(target, call, 2)[BUFFER]
    for change, message in [
        ({"initial_state_indices": None}, "initial_state_indices is None"),
        ({"num_accepted_tokens": pair}, "num_accepted_tokens was given"),
        ({"intermediate_state_indices": pair}, "intermediate_state_indices was given"),
        ({"verify_parents": table, "token_indices": table}, "token_indices was given"),
        ({"verify_parents": table[:, :1]}, "verify_parents has room for 1"),
        ({"ssm_state_indices": table, BUFFER: buffer}, f"{BUFFER} was given"),
        ({"ssm_state_indices": table} | FROZEN, "disable_state_update is True"),
        ({BUFFER: buffer[:1]}, f"{BUFFER} has 1 rows"),
        ({BUFFER: buffer.half()}, f"{BUFFER} has dtype"),
        ({"rounding_seed": pair}, "rounding_seed was given"),
        ({"cu_seqlens": target.offsets([1, 1])}, "q has a batch of 2"),
    ]:
        with nothing_written(call), pytest.raises((TypeError, ValueError), match=message):
            gated_delta_rule_mtp(**call | change)
