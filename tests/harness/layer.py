"""Problems for the convolution and the gated norm, and their checks against float64."""

from itertools import pairwise

import torch

import flashinfer_like
from flashinfer_like.conv import reference as conv_reference
from flashinfer_like.norm import reference as norm_reference
from flashinfer_like.residuals.reference import with_gradients
from harness import drafts, oracle
from harness.calls import as_tuple
from harness.targets import DirtyMemory, Target, leave_the_quick_path

BUFFER = "intermediate_states_buffer"
_DRAFTS = ("num_accepted_tokens", BUFFER, "verify_parents", "token_counts", "token_indices")


def assert_rounded(found, exact, name="output"):
    """Each element is right to its dtype's rounding, beside fp32's on the terms that it sums."""
    limits = torch.finfo(found.dtype)
    typical = float(exact.square().mean().sqrt()) if exact.numel() else 0
    slack = 1e-5 * typical + limits.smallest_normal * limits.eps
    torch.testing.assert_close(
        found.double(), exact, rtol=limits.eps / 2 + 1e-5, atol=slack, msg=lambda x: f"{name}: {x}"
    )


class LayerTarget(Target):
    PROCESSORS = (1, 2, 3)

    def states(self, *shape, dtype):
        return self.blank(*shape, dtype=dtype).copy_(self.normal(*shape))

    def conv(self, lengths=(70, 1, 2, 9), channels=None, width=4, dtype=torch.bfloat16, padding=0):
        """Keywords for a call whose states are in sequence order."""
        tokens, channels = sum(lengths) + padding, channels or self.pick(72, model=24, cuda=1032)
        state = (len(lengths), channels, width - 1)
        return {
            "x": self.normal(tokens, channels, dtype=dtype),
            "weight": self.normal(channels, width, dtype=dtype),
            "bias": self.normal(channels),
            "cu_seqlens": self.offsets(lengths),
            "initial_state": self.states(*state, dtype=dtype),
            "output": self.blank(tokens, channels, dtype=dtype),
            "output_state": self.blank(*state, dtype=dtype),
            "output_final_state": True,
        }

    def on_pool(self, problem, slots, entries=None):
        """The same, updating the first slots of a pool in place."""
        sequences, channels, window = problem["initial_state"].shape
        pool = self.states(slots, channels, entries or window, dtype=problem["x"].dtype)
        indices = self.tensor(range(sequences))
        return problem | {"initial_state": pool, "output_state": pool, "state_indices": indices}

    def engine_step(self, lengths, **more):
        """With every option of a prefill, and states and checkpoints in one pool."""
        problem = self.on_pool(self.conv(lengths, **more), 3 * len(lengths))
        return problem | self.slots_and_checkpoints(len(problem["x"]), problem["initial_state"])

    def norm(self, *shape, dtype=torch.bfloat16):
        return {
            "x": self.normal(*shape, dtype=dtype),
            "gate": 3 * self.normal(*shape, dtype=dtype),
            "weight": self.normal(shape[-1], dtype=dtype),
            "output": self.blank(*shape, dtype=dtype),
        }

    def verify_norm(self, problem, run=None):
        exact = norm_reference.gated_rms_norm(**{n: x for n, x in problem.items() if n != "output"})
        untouched = oracle.Untouched(problem)
        with DirtyMemory():
            found = run() if run else flashinfer_like.gated_rms_norm(**problem)
        assert problem["output"] is None or found is problem["output"]
        assert found.dtype == problem["x"].dtype
        assert_rounded(found, exact)
        untouched.check({"output": [...]})
        return found

    def verify(self, problem, run=None):
        """Convolve, or `run`, and check all that the call must write and must leave alone."""
        given = {name: x for name, x in problem.items() if x is not None}
        exact, finals, writes = _convolve(given, problem.get("activation", "silu"))
        untouched = oracle.Untouched(given)
        with DirtyMemory():
            result = run() if run else flashinfer_like.causal_conv1d(**problem)
        output, state = result if given.get("output_final_state") else (result, None)
        assert given.get("output", output) is output and output.dtype == given["x"].dtype
        assert_rounded(output, exact)
        assert not output[exact == 0].any()
        if state is not None and "output_state" in given:
            assert state is given["output_state"]
        elif state is not None:
            assert torch.equal(state, finals.to(output.dtype))
        for name, states in writes.items():
            for index, wanted in states.items():
                assert torch.equal(given[name][index], wanted.to(given[name].dtype)), (name, index)
        untouched.check({"output": [...]} | writes)
        return result


def _convolve(given, activation):
    """The output, the final states, and the writes: argument name -> index -> state."""
    x, (channels, width) = given["x"], given["weight"].shape
    offsets = (
        given["cu_seqlens"].clamp(0, len(x)).tolist() if "cu_seqlens" in given else [0, len(x)]
    )
    output = torch.zeros_like(x, dtype=torch.float64)
    finals = output.new_zeros(len(offsets) - 1, channels, width - 1)
    writes = {"output_state": {}, "state_checkpoints": {}, BUFFER: {}}

    def exists(pool, slot):
        return 0 <= slot < len(given.get(pool, ())) and slot != given.get("null_block_id", -1)

    def convolve(rows, state):
        filters = given["weight"], given.get("bias")
        found = conv_reference.causal_conv1d(rows, *filters, state[None], activation=activation)
        return found[0], found[1][0]

    for n, (start, end) in enumerate(pairwise(offsets)):
        slot, rows = drafts.row(given, "state_indices", n, n), x[start:end]
        initial = torch.zeros_like(finals[n])
        if exists("initial_state", slot) and drafts.row(given, "has_initial_state", n, True):
            whole = given["initial_state"][slot].double()
            first = drafts.row(given, "num_accepted_tokens", n, 1) - 1
            initial = whole[:, min(max(first, 0), whole.shape[1] - width + 1) :][:, : width - 1]
        target = drafts.row(given, "output_state_indices", n, slot)
        if not any(name in given for name in _DRAFTS):
            output[start:end], finals[n] = convolve(rows, initial)
        elif "initial_state" in given and not exists("initial_state", slot):
            continue
        else:
            take = lambda token, state, rows=rows: convolve(rows[token, None], state)  # noqa: E731
            taken, finals[n] = drafts.follow(given, n, end - start, initial, take)
            writes[BUFFER] |= drafts.kept(given, n, taken)
            for position, (result, _) in taken.items():
                output[start + position] = result[0]
        if end > start and exists("output_state", target):
            state = finals[n]
            if "num_accepted_tokens" in given:
                state = torch.cat([initial[:, 1:], rows.T], 1)[:, : given["output_state"].shape[2]]
            for entry in range(state.shape[1]):
                writes["output_state"][target, ..., entry] = state[:, entry]
        for count, slot in oracle.checkpoints(given, n, end - start):
            if exists("state_checkpoints", slot):
                writes["state_checkpoints"][slot,] = convolve(rows[:count], initial)[1]
    return output, finals, writes


def verify_gradients(target, function, exact, inputs):
    """Hold a function's results and its inputs' gradients to autograd of its float64 twin."""
    with torch.no_grad():
        plain = as_tuple(function(*inputs))
    grads = [target.normal(*x.shape, dtype=x.dtype) for x in plain]
    leave_the_quick_path()
    with DirtyMemory():
        found = with_gradients(function, inputs, grads)
    oracle.assert_same_bits(found[: len(plain)], plain)
    expected = with_gradients(exact, *([x.double() for x in xs] for xs in (inputs, grads)))
    for index, (ours, theirs, like) in enumerate(
        zip(found, expected, (*plain, *inputs), strict=True)
    ):
        assert ours.dtype == like.dtype
        assert_rounded(ours, theirs, f"tensor {index} of the results and gradients")
    return found
