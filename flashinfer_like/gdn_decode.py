"""Gated DeltaNet decode: one token for each sequence, on the states that prefill leaves."""

from torch import Tensor

from flashinfer_like.gdn import prefill  # noqa: F401  Graphs exported with decode may hold its operator.
from flashinfer_like.gdn.decode import DECODE, OUTPUT, POOL_DECODE
from flashinfer_like.gdn.signatures import BACKENDS

__all__ = ["gated_delta_rule_decode_pretranspose"]


def gated_delta_rule_decode_pretranspose(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    state: Tensor | None,
    A_log: Tensor,
    a: Tensor,
    dt_bias: Tensor,
    b: Tensor,
    scale: float | None = None,
    output: Tensor | None = None,
    use_qk_l2norm: bool = True,
    initial_state: Tensor | None = None,
    initial_state_indices: Tensor | None = None,
    output_state_indices: Tensor | None = None,
    intermediate_states_buffer: None = None,
    disable_state_update: bool = False,
    backend: str = "auto",
) -> tuple[Tensor, Tensor]:
    """Advance N sequences by one token and update their states in place, without synchronising.

    For each sequence and head, with a state S of shape [V, K]:

        alpha = exp(-exp(A_log) * softplus(a + dt_bias));   beta = sigmoid(b)
        S = alpha * S;   S += beta * (v - S k) k^T;   o = scale * S q

    docs/api.md has the full rules.

    Args:
        q, k: [N, 1, key heads, K].
        v: [N, 1, H, V], where H is a multiple of the key heads.
        state: [N, H, V, K]; None when `initial_state` is given.
        A_log, dt_bias: [H].
        a, b: [N, 1, H], the raw gates.
        scale: None or 0 means K ** -0.5.
        output: [N, 1, H, V], to write into.
        use_qk_l2norm: Normalise the rows of q and k.
        initial_state: A pool [slots, H, V, K], instead of `state`.
        initial_state_indices: [N] slots of the pool. A sequence with slot -1 is skipped: it
            touches no state, and its output is zeros.
        output_state_indices: [N] slots to write instead. -1 writes nothing.
        intermediate_states_buffer, disable_state_update: These belong to steps of several tokens,
            which are not offered. Anything but the default raises.
        backend: "auto", or its synonyms "flashinfer" and "cake_gdn".

    Returns:
        The output, and whichever of `state` and `initial_state` was given.

    Raises:
        TypeError, ValueError: An argument is wrong. Nothing has been written.
    """
    if intermediate_states_buffer is not None:
        raise ValueError("intermediate_states_buffer was given; with one token it must be None")
    if disable_state_update:
        raise ValueError(
            "disable_state_update is True; it must be False. To leave a pool unchanged, "
            "pass output_state_indices of -1"
        )
    if backend not in BACKENDS:
        raise ValueError(f"backend is {backend!r}; it must be one of {BACKENDS}")
    states = _choose_states(state, initial_state, initial_state_indices, output_state_indices)
    tensors = (
        q, k, v, output, a, b, A_log, dt_bias, states, initial_state_indices, output_state_indices
    )  # fmt: skip
    op = DECODE if initial_state is None else POOL_DECODE
    return op.run(tensors, (scale, use_qk_l2norm))[OUTPUT], states


def _choose_states(
    state: Tensor | None, pool: Tensor | None, reads: Tensor | None, writes: Tensor | None
) -> Tensor:
    if pool is not None:
        if state is not None:
            raise ValueError("state and initial_state were both given; one must be None")
        if reads is None:
            raise ValueError("initial_state_indices is None; initial_state needs it")
        return pool
    if reads is not None or writes is not None:
        name = "output_state_indices" if reads is None else "initial_state_indices"
        raise ValueError(f"{name} was given; it must be None without a pool in initial_state")
    if state is None:
        raise ValueError("state and initial_state are both None; one must be given")
    return state
