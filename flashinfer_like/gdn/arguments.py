"""A call's arguments as two records. The eager path passes plain tuples in the same order."""

from typing import NamedTuple

from flashinfer_like.dispatch import UseCp
from flashinfer_like.layout import Layout


class Layouts(NamedTuple):
    """The tensor arguments under their public names, in the launcher's order."""

    q: Layout
    k: Layout
    v: Layout
    output: Layout | None
    g: Layout | None
    beta: Layout | None
    A_log: Layout | None
    dt_bias: Layout | None
    cu_seqlens: Layout | None
    state_indices: Layout | None
    output_state_indices: Layout | None
    has_initial_state: Layout | None
    initial_state: Layout | None
    output_state: Layout | None
    state_checkpoints: Layout | None
    checkpoint_cu_starts: Layout | None
    checkpoint_state_indices: Layout | None
    prefix_lens: Layout | None


class Options(NamedTuple):
    """The arguments that are not tensors."""

    scale: float | None
    output_final_state: bool
    use_qk_l2norm_in_kernel: bool
    checkpoint_every_n_tokens: int
    use_cp: UseCp
    cp_chunk_len: int | None
    backend: str
    max_seqlen: int | None
    gate_domain: str
    use_gate_in_kernel: bool
    beta_is_logit: bool
    batch_invariant: bool


TENSORS = Layouts._fields
OUTPUT = TENSORS.index("output")
OUTPUT_STATE = TENSORS.index("output_state")
FINAL_STATE = Options._fields.index("output_final_state")

TILED = ("q", "k", "v", "output")
STATES = ("initial_state", "output_state", "state_checkpoints")
WRITTEN = ("output", "output_state", "state_checkpoints")
INDICES = (
    "cu_seqlens",
    "state_indices",
    "output_state_indices",
    "checkpoint_cu_starts",
    "checkpoint_state_indices",
    "prefix_lens",
)


def public_name(option: str) -> str:
    """The keyword behind a field of `Options`, whose names cannot start with an underscore."""
    return "_cp_chunk_len" if option == "cp_chunk_len" else option
