"""What a delta rule's call must do, from its float64 reference and the rules on slots."""

from itertools import pairwise

import torch

from flashinfer_like import reference

PER_TOKEN = ("q", "k", "v", "g", "beta")
_OPTIONS = (
    "scale",
    "use_qk_l2norm_in_kernel",
    "gate_domain",
    "use_gate_in_kernel",
    "A_log",
    "dt_bias",
    "beta_is_logit",
)
# A result that cancels to below this size per element is held to an absolute error instead.
_SMALL = 1e-4
# A long sequence would average one wrong row away, so each row has a wider bound of its own.
_ROW_SLACK = 5


def storage(tensor):
    """All the bytes of the buffer that a tensor views."""
    return tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())


def bits(tensor):
    return tensor.view({1: torch.int8, 2: torch.int16, 4: torch.int32}[tensor.itemsize])


def assert_same_bits(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        differing = int((bits(ours) != bits(theirs)).sum())
        assert ours.shape == theirs.shape and differing == 0


def tokens(problem, start, end):
    """The problem's per-token inputs, cut to a range."""
    names = (*PER_TOKEN, "w")
    return {name: problem[name][start:end] for name in names if problem.get(name) is not None}


def solve(problem):
    """The reference's output and final states, for a problem whose states are in sequence order."""
    names = (*PER_TOKEN, *_OPTIONS, "initial_state", "cu_seqlens")
    return reference.gated_delta_rule(**{name: problem[name] for name in names if name in problem})


def assert_states_close(actual, expected, tolerance, name="state", operands=torch.float32):
    """Compare each head of each state by relative L2 error.

    Below the smallest normal number of the state's format, or of the `operands` from which its
    updates were multiplied, rounding errors are absolute.
    """
    limits = torch.finfo(actual.dtype)
    floor = max(limits.smallest_normal, torch.finfo(operands).smallest_normal, 1e-30)
    if actual.itemsize == 1:
        expected = expected.clamp(limits.min, limits.max)
    error = _energy(expected - actual.float()).sum(-1) / _energy(expected, floor).sum(-1)
    _assert_below(error, tolerance + limits.eps / 2, f"{name}, head")


def assert_output_close(actual, expected, offsets, tolerance):
    """Compare each head of each sequence by relative L2 error. Other rows must be zeros."""
    start, end = offsets[0], offsets[-1]
    padding = int((actual[:start] != 0).sum() + (actual[end:] != 0).sum())
    assert padding == 0, "rows outside every sequence must be zeros"
    tolerance += torch.finfo(actual.dtype).eps / 2
    wrong = _energy(expected[start:end] - actual[start:end])
    right = _energy(expected[start:end], _SMALL)
    lengths = torch.tensor(offsets, device=actual.device).diff()
    owner = torch.repeat_interleave(lengths)
    blank = right.new_zeros((len(lengths), right.shape[1]))
    total = blank.index_add(0, owner, right).clamp(min=1e-300)
    _assert_below(blank.index_add(0, owner, wrong) / total, tolerance, "output of sequence, head")
    typical = (total / lengths[:, None])[owner]
    _assert_below(wrong / torch.maximum(right, typical), _ROW_SLACK * tolerance, "output row, head")


def _energy(rows, floor=0.0):
    return torch.linalg.vector_norm(rows, dim=-1) ** 2 + rows.shape[-1] * floor**2


def _assert_below(squared_error, tolerance, what):
    error = squared_error.sqrt()
    failures = (~(error <= tolerance)).nonzero()
    assert not len(failures), (
        f"{len(failures)} of {error.numel()} above {tolerance:.2g}; {what}: "
        + (", ".join(f"{at} {error[tuple(at)]:.2g}" for at in failures[:12].tolist()))
    )


def checkpoints(given, sequence, length):
    """Yields the count of the sequence's tokens before each checkpoint, and the slot it names."""
    if every := given.get("checkpoint_every_n_tokens"):
        slots = given.get("checkpoint_state_indices")
        slots = range(len(given["state_checkpoints"])) if slots is None else slots.tolist()
        prefix = max(int(given["prefix_lens"][sequence]), 0) if "prefix_lens" in given else 0
        counts = range(every - prefix % every, length + 1, every)
        for entry, count in enumerate(counts, int(given["checkpoint_cu_starts"][sequence])):
            yield count, slots[entry] if 0 <= entry < len(slots) else -1


class Untouched:
    """Made before a call. Beside the expected writes, every buffer must then hold its old bytes."""

    def __init__(self, problem):
        self._given = {name: x for name, x in problem.items() if isinstance(x, torch.Tensor)}
        one_name_per_buffer = {storage(x).data_ptr(): name for name, x in self._given.items()}
        self._before = {x: storage(problem[x]).clone() for x in one_name_per_buffer.values()}

    def check(self, allowed):
        """`allowed` has, by argument, the indices that may have been written."""
        for name, before in self._before.items():
            after = storage(self._given[name])
            for written in allowed.keys() & self._given.keys():
                view = bits(self._given[written])
                if len(after) and storage(view).data_ptr() == after.data_ptr():
                    geometry = (view.shape, view.stride(), view.storage_offset())
                    for index in allowed[written]:
                        before.view(view.dtype).as_strided(*geometry)[index] = view[index]
            intact = torch.equal(before, after)
            assert intact, f"the call wrote where it must not, in the buffer of {name}"


class Expectation:
    """Made before a call, from the arguments' contents at that time."""

    def __init__(self, problem, tolerance, solve=solve):
        self._given = given = {name: x for name, x in problem.items() if x is not None}
        self._tolerance, self._solve = tolerance, solve
        count = len(given["q"])
        self._offsets = []
        for offset in self._list("cu_seqlens", [0, count]):
            self._offsets.append(min(max(offset, *self._offsets[-1:], 0), count))
        self._ranges = list(pairwise(self._offsets))
        self._reads = self._list("state_indices", range(len(self._ranges)))
        initial = self._initial_states()
        packed = {"initial_state": initial, "cu_seqlens": self._offsets}
        self._output, self._final = solve(given | packed)
        self._writes = {}  # argument name -> slot -> expected state
        if "output_state" in given:
            self._writes["output_state"] = self._final_states()
        if "state_checkpoints" in given:
            self._writes["state_checkpoints"] = dict(self._checkpoints(initial))
        self._untouched = Untouched(given)

    def expect_zero_rows(self, rows):
        """For decode, which skips a sequence that has no slot."""
        self._output[rows] = 0

    def check(self, result):
        given = self._given
        output, state = result if given.get("output_final_state") else (result, None)
        assert given.get("output", output) is output
        assert (output.shape, output.dtype) == (self._output.shape, given["q"].dtype)
        assert_output_close(output, self._output, self._offsets, self._tolerance)
        if state is not None and "output_state" in given:
            assert state is given["output_state"]
        elif state is not None:
            assert (state.shape, state.dtype) == (self._final.shape, torch.float32)
            assert_states_close(state, self._final, self._tolerance, "final state", output.dtype)
        for name, writes in self._writes.items():
            if writes:
                written = bits(given[name])[list(writes)].view(given[name].dtype)
                label = f"write (to slots {list(writes)[:12]} of {name})"
                expected = torch.stack(list(writes.values()))
                assert_states_close(written, expected, self._tolerance, label, output.dtype)
        allowed = {name: [list(writes)] for name, writes in self._writes.items() if writes}
        self._untouched.check({"output": [...]} | allowed)

    def _list(self, name, default):
        return self._given[name].tolist() if name in self._given else list(default)

    def _initial_states(self):
        pool = self._given.get("initial_state")
        if pool is None or not len(pool):
            return None
        wanted = self._list("has_initial_state", [True] * len(self._reads))
        found = [
            has and 0 <= slot < len(pool) for has, slot in zip(wanted, self._reads, strict=True)
        ]
        slots = [slot if ok else 0 for slot, ok in zip(self._reads, found, strict=True)]
        states = bits(pool)[slots].view(pool.dtype).double()
        states[[sequence for sequence, ok in enumerate(found) if not ok]] = 0
        return states

    def _final_states(self):
        slots = self._list("output_state_indices", self._reads)
        size = len(self._given["output_state"])
        return {
            slot: state
            for slot, state, (start, end) in zip(slots, self._final, self._ranges, strict=True)
            if start < end and 0 <= slot < size
        }

    def _checkpoints(self, initial):
        given = self._given
        for sequence, (start, end) in enumerate(self._ranges):
            state, done = None if initial is None else initial[sequence : sequence + 1], 0
            for count, slot in checkpoints(given, sequence, end - start):
                carried = {"initial_state": state, "cu_seqlens": None}
                _, state = self._solve(given | tokens(given, start + done, start + count) | carried)
                done = count
                if 0 <= slot < len(given["state_checkpoints"]):
                    yield slot, state[0]
