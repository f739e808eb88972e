"""Problems with per-channel gates. GDN's oracle checks what a call writes and leaves alone."""

import inspect

import pytest
import torch

import flashinfer_like
from flashinfer_like._core import runtime
from flashinfer_like.kda import reference
from harness.gdn import GdnTarget
from harness.targets import DirtyMemory

# The word "portable" lets a test run on any card. An "old" target has no wgmma and no TMA.
GPU, GPU_CUT = "cuda-portable", "cuda-portable-cut"
RULES = pytest.mark.parametrize("rule", ["gdn2", "kda"])
PER_TOKEN = ("q", "k", "v", "g", "beta", "w")


def function_for(problem):
    """GDN-2's problems have the key "w", even if it is None."""
    return flashinfer_like.chunk_gated_delta_rule2 if "w" in problem else flashinfer_like.chunk_kda


def nth_split(choice):
    """Inside, V is halved so many times, or as often as the kernel allows."""
    return runtime.steered(pick=lambda allowed: allowed[min(choice, len(allowed) - 1)])


def solve(problem, recurrence=reference.gated_delta_rule2):
    names = inspect.signature(reference.gated_delta_rule2).parameters
    given = {name: problem[name] for name in names if problem.get(name) is not None}
    if "beta" in given and given["beta"].ndim == 2:
        beta = given["beta"][..., None].double()
        given["beta"] = given["w"] = beta.sigmoid() if given.pop("beta_is_logit", False) else beta
    return recurrence(**given)


class KdaTarget(GdnTarget):
    NAMES = ("cpu", "model", GPU, GPU_CUT)
    OLD_ARCHS = ("sm_86",)
    solve = staticmethod(solve)

    def __init__(self, name, seed):
        super().__init__(name, seed)
        self.route.pop("backend", None)

    def problem(self, rule="gdn2", lengths=None, heads=None, **options):
        """Neighbouring channels decay at rates from 0 to 1 a token."""
        lengths = self.pick([83, 1, 30], cuda=[600, 1, 143]) if lengths is None else lengths
        problem = super().problem(lengths, heads, **options)
        rows, q, v = problem["g"].shape, problem["q"], problem["v"]
        rates = self.tensor([0.01, 0, 1, 0.1, 0.001] * q.shape[2], torch.float32)[: q.shape[2]]
        problem["g"] = -2 * rates * self.uniform(*rows, q.shape[2])
        if rule == "gdn2":
            problem["beta"] = self.uniform(*rows, q.shape[2]).to(q.dtype)
            problem["w"] = self.uniform(*rows, v.shape[2]).to(q.dtype)
        return problem

    def raw_gates(self, problem):
        """The channels' biases spread their rates from 1e-4 to 1 a token."""
        dtype, (_, heads, key_dim) = problem["q"].dtype, problem["g"].shape
        levels = self.tensor([-4, -9, 1, -2, -7] * key_dim, torch.float32)[:key_dim]
        return super().raw_gates(problem | {"g": problem["g"][..., 0]}) | {
            "g": self.normal(*problem["g"].shape, dtype=dtype),
            "A_log": torch.linspace(0.3, -1, heads, device=self.device),
            "dt_bias": levels + self.normal(heads, key_dim),
            "beta": self.normal(*problem["beta"].shape, dtype=dtype),
        }

    def engine_step(self, rule="gdn2", lengths=None, heads=None, **more):
        problem = self.problem(rule, lengths, heads, **more)
        pool = self.pool(problem, 3 * len(problem["initial_state"]))
        return (
            problem | self.raw_gates(problem) | self.slots_and_checkpoints(len(problem["q"]), pool)
        )

    def call(self, problem):
        with DirtyMemory():
            return function_for(problem)(**self.route | problem)

    def prepare(self, problem):
        name = "prepare_gdn2_prefill" if "w" in problem else "prepare_kda_prefill"
        with DirtyMemory():
            return getattr(flashinfer_like, name)(**self.route | problem)
