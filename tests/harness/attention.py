"""The attention kernels under test, the problems posed to them, and the check of their results."""

import contextlib
from dataclasses import replace
from itertools import pairwise

import torch

from flashinfer_like import varlen_attention
from flashinfer_like._core import runtime
from flashinfer_like.attention import reference
from flashinfer_like.dispatch import tuning
from flashinfer_like.reference import relative_error
from harness.targets import DirtyMemory, Target

# "generic" takes the Hopper tiles out of the table, so that the other cards' kernel runs.
ON_THE_GPU = ("cuda", "cuda-generic")
_NO_MATHS = ("output", "max_seqlen", "return_lse")
# Rounding the weights and the output each costs up to half an ulp: 2^-8 in bf16, 2^-11 in fp16.
TOLERANCES = {torch.bfloat16: 2**-8, torch.float16: 2**-11, torch.float32: 1e-5}
# Relative, and absolute near 0. Tensor cores truncate as they sum a score.
LSE_TOLERANCES = {torch.bfloat16: 5e-5, torch.float16: 5e-5, torch.float32: 1e-5}


def expected(problem):
    return reference.attention(**{name: x for name, x in problem.items() if name not in _NO_MATHS})


class AttentionTarget(Target):
    NAMES = ("cpu", "model", "model-generic", *ON_THE_GPU)
    PROCESSORS = (1, 2, 3)

    @property
    def generic(self):
        return "generic" in self.words

    @contextlib.contextmanager
    def installed(self):
        table = tuning.TABLES["sm_90a"].default
        figures = replace(table.attention, tiles=()) if self.generic else table.attention
        if self.backend == "model":
            # Small enough that these sequences have several sections, of unequal sizes too.
            figures = replace(figures, section_bytes=1 << 17)
        with super().installed(), runtime.steered(figures=replace(table, attention=figures)):
            yield

    def problem(self, lengths, keys=None, heads=(2, 1), size=128, dtype=torch.bfloat16, padding=0):
        """Keywords for a call. `keys` are the sequences' key counts, where those differ."""
        q_shape = (sum(lengths) + padding, heads[0], size)
        k_shape = (sum(keys or lengths) + padding, heads[1], size)
        return {
            # Scores spread by 2, so that a few keys lead each row and the leader keeps changing.
            "q": 2 * self.normal(*q_shape, dtype=dtype),
            "k": self.normal(*k_shape, dtype=dtype),
            "v": self.normal(*k_shape, dtype=dtype),
            "cu_seqlens_q": self.offsets(lengths),
            "cu_seqlens_k": keys and self.offsets(keys),
            "output": self.blank(*q_shape, dtype=dtype),
        }

    def call(self, problem):
        with DirtyMemory():
            return varlen_attention(**problem, return_lse=True)

    def verify(self, problem, run=None):
        """Make the call, or `run` it, and check each row, the log-sum-exp and the canaries."""
        wanted, wanted_lse = expected(problem)
        output, lse = run() if run else self.call(problem)
        assert problem["output"] is None or output is problem["output"]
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
