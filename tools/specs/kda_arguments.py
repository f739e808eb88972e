"""The arguments that both modules for per-channel gates take, before their own plan integers."""

from generator.spec import Argument, DType, Tensor
from specs.gdn_arguments import FLOATS, prefill_arguments

_KEYS, _VALUES = ("tokens", "heads", "key_dim"), ("tokens", "heads", "value_dim")


def channel_arguments(activations: tuple[DType, ...]) -> tuple[Argument, ...]:
    """GDN-2 passes the erase and write gates. KDA passes beta, which multiplies both."""
    gdn = {argument.name: argument for argument in prefill_arguments(activations)}
    states = ("cu_seqlens", "sequences", "state_indices", "initial_state", "output_state")
    return (
        *(gdn[name] for name in ("q", "k", "v", "output")),
        Tensor("log_gate", _KEYS, FLOATS, optional=True, dense_rows=True),
        Tensor("erase_gate", _KEYS, activations, optional=True, dense_rows=True),
        Tensor("write_gate", _VALUES, activations, optional=True, dense_rows=True),
        *(gdn[name] for name in ("beta", *states, "workspace", "scale", "l2norm", "write_empty")),
    )
