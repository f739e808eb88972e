"""Steps of several tokens for a GDN target, and what they must give, token by token."""

from itertools import pairwise

import torch

from flashinfer_like import gated_delta_rule_decode_pretranspose, gated_delta_rule_mtp
from harness import decode, drafts, oracle
from harness.targets import DirtyMemory

BUFFER = "intermediate_states_buffer"


def ragged(target, lengths, slots=None, padding=0, state=torch.float32, **more):
    """Keywords for a call that updates slots 0, 1 and so on in place."""
    call = decode.step(target, [0] * (sum(lengths) + padding), 0, state=state, **more)
    pool = call.pop("initial_state")
    shape = (len(lengths) + 1 if slots is None else slots, *pool.shape[1:])
    del call["state"]
    return call | {
        **{name: call[name].transpose(0, 1) for name in decode.PER_TOKEN},
        "cu_seqlens": target.offsets(lengths),
        "initial_state": target.blank(*shape, dtype=state).copy_(target.normal(*shape)),
        "initial_state_indices": target.tensor(range(len(lengths))),
        "disable_state_update": False,
    }


def dense(target, sequences=2, tokens=4, slots=None, **more):
    call = ragged(target, [tokens] * sequences, slots, **more)
    del call["cu_seqlens"]
    return call | {x: call[x][0].unflatten(0, (sequences, tokens)) for x in decode.PER_TOKEN}


def with_buffer(target, call, steps, rows=None):
    pool, rows = call["initial_state"], rows or len(call.get("initial_state_indices", call["q"]))
    return call | {BUFFER: target.blank(rows, steps, *pool.shape[1:], dtype=pool.dtype)}


def in_float64(call, inputs, state):
    q, k, v, a, b = (x.double() for x in inputs)
    if call.get("use_qk_l2norm", True):
        q, k = (x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (q, k))
    q, k = (x.repeat_interleave(len(v) // len(x), 0)[..., None] for x in (q, k))
    log = -call["A_log"].double().exp() * torch.nn.functional.softplus(a + call["dt_bias"])
    state = state.double() * log.exp()[:, None, None]
    state = state + b.sigmoid()[:, None, None] * (v[..., None] - state @ k) * k.mT
    return (state @ q)[..., 0] * (call.get("scale") or k.shape[1] ** -0.5), state


def by_one_token(call, inputs, state):
    """A one-token step on an fp32 state."""
    q, k, v, a, b = (x[None, None] for x in inputs)
    options = {name: call[name] for name in ("scale", "use_qk_l2norm") if name in call}
    output, state = gated_delta_rule_decode_pretranspose(
        q, k, v, state[None].float().clone(), call["A_log"], a, call["dt_bias"], b, **options
    )
    return output[0, 0], state[0]


def _expect(call, advance):
    """The output, and the states that are written: argument name -> index -> state."""
    given = {name: x for name, x in call.items() if x is not None}
    pool, (batch, tokens) = given["initial_state"], given["q"].shape[:2]
    rows = [given[name].flatten(0, 1) for name in "qkvab"]
    offsets = [n * tokens for n in range(batch + 1)]
    if "cu_seqlens" in given:
        offsets = given["cu_seqlens"].clamp(0, tokens).tolist()
    output = torch.zeros_like(rows[2], dtype=torch.float64)
    writes = {"initial_state": {}, BUFFER: {}}

    def exists(slot):
        return 0 <= slot < len(pool) and slot != given.get("null_block_id", -1)

    for n, (start, end) in enumerate(pairwise(offsets)):
        table = drafts.row(given, "ssm_state_indices", n, [])
        accepted = min(max(drafts.row(given, "num_accepted_tokens", n, 1), 1), len(table))
        slot = drafts.row(given, "initial_state_indices", n, table[accepted - 1] if table else -1)
        if end <= start or not exists(slot):
            continue

        def take(token, state, start=start):
            return advance(given, [x[start + token] for x in rows], state)

        taken, final = drafts.follow(given, n, end - start, pool[slot].float(), take)
        writes[BUFFER] |= drafts.kept(given, n, taken)
        for position, (result, state) in taken.items():
            output[start + position] = result
            if position < len(table) and exists(table[position]):
                writes["initial_state"][table[position],] = state
        slot = drafts.row(given, "output_state_indices", n, -1 if table else slot)
        if exists(slot) and not given.get("disable_state_update"):
            writes["initial_state"][slot,] = final
    return output.view(given["v"].shape), writes


def verify(call, run=None, exact=False, advance=None):
    """Make the call, or `run` it, and check all that it must write and must leave alone.

    With `exact`, the bits are held to those of one-token steps instead of to float64. `advance`
    stands in for GDN's step.
    """
    output, writes = _expect(call, advance or (by_one_token if exact else in_float64))
    untouched = oracle.Untouched(call)
    with DirtyMemory():
        found, pool = run() if run else gated_delta_rule_mtp(**call)
    assert pool is call["initial_state"] and found.shape == call["v"].shape
    assert found is call["output"] if call["output"] is not None else found.dtype == call["q"].dtype
    if exact:
        oracle.assert_same_bits([found], [output.to(found.dtype)])
    else:
        rows = [x.flatten(0, 1) for x in (found, output)]
        oracle.assert_output_close(*rows, list(range(len(rows[0]) + 1)), 10 * decode.TOLERANCE)
        assert not found[output == 0].any()
    for name, states in writes.items():
        for index, state in states.items():
            if exact:
                oracle.assert_same_bits([call[name][index]], [state.to(pool.dtype)])
            else:
                oracle.assert_states_close(call[name][index], state.double(), decode.TOLERANCE)
    untouched.check({"output": [...]} | writes)
    return found
