"""The routes of GDN prefill, and the problems posed to them."""

import math

import torch

import flashinfer_like
from harness import oracle
from harness.targets import DirtyMemory, Target, unit

# "cut" is the context-parallel route with a forced segment length. A bare name leaves it on auto.
# "portable" is that kernel, and "old" its code and shared memory for an Ampere card. It is slow on
# the model, so there each test takes "either" the plain route or forced cuts, by its seed.
PORTABLE_MODEL = "model-portable-old-either"
PORTABLE_GPU_ROUTES = ("cuda-portable-plain", "cuda-portable-cut", "cuda-portable-old-cp")
MODEL_ROUTES = ("model-plain", "model-cp", "model-cut", PORTABLE_MODEL)
GPU_ROUTES = ("cuda", "cuda-plain", "cuda-cp", "cuda-cut", *PORTABLE_GPU_ROUTES)
EVERY_ROUTE = ("cpu", *MODEL_ROUTES, *GPU_ROUTES)
PORTABLE_EXACT = (PORTABLE_MODEL, *PORTABLE_GPU_ROUTES[:2])  # cut at fixed places, if at all
# Mean log decay per token, head by head. Fast decay alone would hide every error in carried state.
_RATES = (0.01, 0.0, 1.0, 0.1, 0.001)


class GdnTarget(Target):
    NAMES = EVERY_ROUTE
    PROCESSORS = (2, 3, 5, 8)
    OLD_ARCHS = ("sm_80", "sm_86")
    solve = staticmethod(oracle.solve)

    def __init__(self, name, seed):
        super().__init__(name, seed)
        self.portable = "portable" in self.words
        self.rule = next((word for word in self.words if word in ("kda", "gdn2")), "gdn")
        route = "".join(word for word in self.words if word not in ("portable", "old", self.rule))
        if route == "either":
            route = ("plain", "cut")[seed // 8 % 2]
        self.route = {
            "": {},
            "plain": {"use_cp": False},
            "cp": {"use_cp": True},
            "cut": {"use_cp": True, "_cp_chunk_len": self.pick(128, model=64)},
        }[route]
        if self.portable:
            self.route["backend"] = "portable"

    def pool(self, problem, slots, dtype=torch.float32):
        """Random states that suit a problem, with canaries."""
        (_, q_heads, key_dim), (_, v_heads, value_dim) = problem["q"].shape, problem["v"].shape
        shape = (slots, max(q_heads, v_heads), value_dim, key_dim)
        return self.blank(*shape, dtype=dtype).copy_(self.normal(*shape))

    def problem(self, lengths=None, heads=None, dtype=torch.bfloat16, padding=0, sizes=(128, 128)):
        """Keywords for a call. `heads` counts those of q and v; `sizes` is K and V."""
        if lengths is None:
            lengths = self.pick([130, 1, 63], cuda=[1300, 1, 703])
        q_heads, v_heads = heads or self.pick((1, 2), cuda=(4, 8))
        tokens, heads = sum(lengths) + padding, max(q_heads, v_heads)
        key_dim, value_dim = sizes
        state_shape = (len(lengths), heads, value_dim, key_dim)
        rates = self.tensor((_RATES * math.ceil(heads / len(_RATES)))[:heads], torch.float32)
        return {
            "q": unit(self.normal(tokens, q_heads, key_dim, dtype=dtype)),
            "k": unit(self.normal(tokens, min(q_heads, v_heads), key_dim, dtype=dtype)),
            "v": self.normal(tokens, v_heads, value_dim, dtype=dtype),
            "g": torch.exp(-2 * rates * self.uniform(tokens, heads)),
            "beta": self.normal(tokens, heads).sigmoid(),
            "initial_state": self.normal(*state_shape),
            "cu_seqlens": self.offsets(lengths),
            "output": self.blank(tokens, heads, value_dim, dtype=dtype),
            "output_state": self.blank(*state_shape),
            "output_final_state": True,
        }

    def raw_gates(self, problem):
        """The options with which an engine passes what its projections produced."""
        tokens, heads = problem["g"].shape
        dtype = problem["q"].dtype
        return {
            "q": 3 * self.normal(*problem["q"].shape, dtype=dtype),
            "k": 3 * self.normal(*problem["k"].shape, dtype=dtype),
            "use_qk_l2norm_in_kernel": True,
            "g": self.normal(tokens, heads, dtype=dtype),
            "A_log": torch.linspace(-5, 0, heads, device=self.device),
            "dt_bias": self.normal(heads, dtype=dtype),
            "use_gate_in_kernel": True,
            "beta": self.normal(tokens, heads, dtype=dtype),
            "beta_is_logit": True,
        }

    def engine_step(self, lengths=None, heads=None, dtype=torch.bfloat16, padding=0, **more):
        """A problem with every option on: fused gates, and states and checkpoints in one pool."""
        problem = self.problem(lengths, heads, dtype, padding, **more)
        pool = self.pool(problem, 3 * len(problem["initial_state"]))
        return (
            problem | self.raw_gates(problem) | self.slots_and_checkpoints(len(problem["q"]), pool)
        )

    def call(self, problem):
        with DirtyMemory():
            return flashinfer_like.chunk_gated_delta_rule(**self.route | problem)

    def results(self, problem):
        """The output and final state of a call, in buffers of their own."""
        return self.call(problem | {"output": None, "output_state": None})

    def prepare(self, problem):
        with DirtyMemory():
            return flashinfer_like.prepare_gdn_prefill(**self.route | problem)

    def verify(self, problem, run=None):
        """Make the call, or `run` it, and check all that it must write and must leave alone."""
        expectation = oracle.Expectation(problem, self.tolerance(problem["q"].dtype), self.solve)
        result = run() if run else self.call(problem)
        expectation.check(result)
        return result

    def tolerance(self, dtype):
        """Relative error allowed to the arithmetic. Tensor cores round operands to `dtype`."""
        return 1e-4 if self.backend == "cpu" else {torch.bfloat16: 1e-2, torch.float16: 2e-3}[dtype]
