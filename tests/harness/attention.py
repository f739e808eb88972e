"""The attention kernels under test, the problems posed to them, and the check of their results."""

import contextlib
from dataclasses import replace
from itertools import pairwise

import pytest
import torch

from flashinfer_like import varlen_attention
from flashinfer_like._core import runtime
from flashinfer_like.attention import reference
from flashinfer_like.dispatch import tuning
from flashinfer_like.reference import relative_error
from harness.targets import DirtyMemory, Target, poison

# "generic" takes the Hopper tiles out of the table, so that the other cards' kernel runs.
ON_THE_GPU = ("cuda", "cuda-generic")
CAUSAL = pytest.mark.parametrize("causal", [True, False], ids=["causal", "full"])
# A head size for each of the Hopper tiles. A pair is that of the keys and that of the values.
EVERY_TILE = pytest.mark.parametrize("size", [64, 128, (192, 128), 256], ids=str)
_NO_MATHS = ("output", "max_seqlen", "return_lse", "deterministic")
# Rounding the weights and the output each costs up to half an ulp: 2^-8 in bf16, 2^-11 in fp16.
TOLERANCES = {torch.bfloat16: 2**-8, torch.float16: 2**-11, torch.float32: 1e-5}
# Relative, and absolute near 0. Tensor cores truncate as they sum a score.
LSE_TOLERANCES = {torch.bfloat16: 5e-5, torch.float16: 5e-5, torch.float32: 1e-5}


def maths(problem):
    """The keywords that the reference takes."""
    return {name: x for name, x in problem.items() if name not in _NO_MATHS}


def expected(problem):
    return reference.attention(**maths(problem))


def one_sequence(problem, index):
    """A call with that sequence alone, and where its queries and keys lie in the batch."""
    q_offsets, k_offsets = problem["cu_seqlens_q"], problem.get("cu_seqlens_k")
    queries = slice(*q_offsets[index : index + 2].tolist())
    keys = queries if k_offsets is None else slice(*k_offsets[index : index + 2].tolist())
    if problem.get("block_table") is None:
        own = {name: problem[name][keys] for name in "kv"}
    else:
        own = {name: problem[name][index : index + 1] for name in ("block_table", "seqused_k")}
    own |= dict.fromkeys(("cu_seqlens_q", "cu_seqlens_k", "output"))
    return problem | own | {"q": problem["q"][queries]}, queries, keys


def plan_of(launch, kind):
    """The trailing arguments of a recorded CUDA launch, as this NamedTuple."""
    return kind(*launch[-len(kind._fields) :])


class AttentionTarget(Target):
    NAMES = ("cpu", "model", "model-generic", *ON_THE_GPU)
    PROCESSORS = (1, 2, 3)

    @property
    def generic(self):
        return "generic" in self.words

    @contextlib.contextmanager
    def installed(self):
        self.figures = tuning.TABLES["sm_90a"].default
        tiles = {"tiles": ()} if self.generic else {}
        # Small enough that these sequences have several sections, of unequal sizes too.
        sections = self.pick({}, model={"section_bytes": 1 << 17})
        with (
            super().installed(),
            self.tuned("attention", **tiles, **sections),
            self.tuned("attention_backward", **tiles),
        ):
            yield

    @contextlib.contextmanager
    def tuned(self, part, **changes):
        """Inside, plans follow these figures of "attention" or "attention_backward"."""
        before = self.figures
        self.figures = replace(before, **{part: replace(getattr(before, part), **changes)})
        try:
            with runtime.steered(figures=self.figures):
                yield
        finally:
            self.figures = before

    def problem(self, lengths, keys=None, heads=(2, 1), size=128, dtype=torch.bfloat16, padding=0):
        """Keywords for a call. `keys` are the sequences' key counts, where those differ."""
        size, value_size = size if isinstance(size, tuple) else (size, size)
        q_shape = (sum(lengths) + padding, heads[0])
        k_shape = (sum(keys or lengths) + padding, heads[1])
        return {
            # Scores spread by 2, so that a few keys lead each row and the leader keeps changing.
            "q": 2 * self.normal(*q_shape, size, dtype=dtype),
            "k": self.normal(*k_shape, size, dtype=dtype),
            "v": self.normal(*k_shape, value_size, dtype=dtype),
            "cu_seqlens_q": self.offsets(lengths),
            "cu_seqlens_k": None if keys is None else self.offsets(keys),
            "output": self.blank(*q_shape, value_size, dtype=dtype),
        }

    def paged(self, problem, page_size=16, width=None):
        """The same problem with its keys in shuffled pages. All else in the pools is NaN, and so
        is the page that the unused entries of the table name."""
        offsets = problem["cu_seqlens_k"]
        offsets = (problem["cu_seqlens_q"] if offsets is None else offsets).long()
        counts = offsets.diff()
        needed = -(-counts // page_size)
        width = max(needed.tolist(), default=0) + 1 if width is None else width
        order = self.uniform(int(needed.sum()) + 2).argsort()
        table = order[-1].repeat(len(counts), width)
        table[torch.arange(width, device=self.device) < needed[:, None]] = order[:-2]
        owners = torch.repeat_interleave(counts)
        tokens = torch.arange(len(owners), device=self.device)
        places, pools = tokens - offsets[owners], {}
        for name in "kv":
            rows = problem[name]
            pools[name] = poison(rows.new_empty(len(order), page_size, *rows.shape[1:]))
            pools[name][table[owners, places // page_size], places % page_size] = rows[tokens]
        layout = {"cu_seqlens_k": None, "block_table": table.int(), "seqused_k": counts.int()}
        return problem | pools | layout

    def call(self, problem):
        with DirtyMemory():
            return varlen_attention(**problem, return_lse=True)

    def verify(self, problem, run=None):
        """Make the call, or `run` it, and check each row, the log-sum-exp and the canaries."""
        wanted, wanted_lse = expected(problem)
        output, lse = run() if run else self.call(problem)
        assert problem.get("output") is None or output is problem["output"]
        self.compare(output, wanted)
        allowed = LSE_TOLERANCES[output.dtype]
        torch.testing.assert_close(lse.double(), wanted_lse, rtol=allowed, atol=allowed)
        if output._base is not None and output.is_contiguous() and output._base.dim() == 3:
            assert output._base[:2].isnan().all() and output._base[-2:].isnan().all()
        return output, lse

    @staticmethod
    def compare(output, wanted):
        """Rows of zeros must be exact. One row may be four times worse than 64 together."""
        tolerance = TOLERANCES[output.dtype]
        errors = (output.double() - wanted).flatten(1).norm(dim=1)
        wrong = ~(errors <= 4 * tolerance * wanted.flatten(1).norm(dim=1))
        assert not wrong.any(), f"wrong tokens: {wrong.nonzero().flatten().tolist()[:20]}"
        cuts = torch.linspace(0, len(wanted), min(len(wanted) // 64, 50) + 2).long().tolist()
        for begin, end in pairwise(cuts):
            assert relative_error(output[begin:end], wanted[begin:end]) <= tolerance
