"""The attention kernels under test, the problems posed to them, and the check of their results."""

from itertools import pairwise

import pytest
import torch

from flashinfer_like import varlen_attention
from flashinfer_like.attention import reference
from flashinfer_like.reference import relative_error
from gdn.targets import DirtyMemory, Target, parameters

# "generic" takes the Hopper tiles out of the table, so that the other cards' kernel runs.
CUDA_KERNELS = ("model", "model-generic", "cuda", "cuda-generic")
EVERY_KERNEL = ("cpu", *CUDA_KERNELS)
ON_THE_GPU = ("cuda", "cuda-generic")
# Rounding the weights and the output each costs up to half an ulp: 2^-8 in bf16, 2^-11 in fp16.
TOLERANCES = {torch.bfloat16: 2**-8, torch.float16: 2**-11, torch.float32: 1e-5}
# Relative, and absolute near 0. Tensor cores truncate as they sum a score.
LSE_TOLERANCES = {torch.bfloat16: 5e-5, torch.float16: 5e-5, torch.float32: 1e-5}

__all__ = ["CUDA_KERNELS", "EVERY_KERNEL", "ON_THE_GPU", "Kernel", "expected", "on", "parameters"]


def on(*names):
    """Run a test on these kernels alone."""
    return pytest.mark.parametrize("kernel", parameters(*names), indirect=True)


def expected(problem):
    return reference.attention(**{name: x for name, x in problem.items() if name != "output"})


class Kernel(Target):
    def __init__(self, name, seed):
        backend, _, kind = name.partition("-")
        super().__init__(backend, seed)
        self.generic = kind == "generic"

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

    def verify(self, problem):
        """Make the call, and check each row, the log-sum-exp and the output's canaries."""
        wanted, wanted_lse = expected(problem)
        output, lse = self.call(problem)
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
