"""The arguments that every delta rule's prefill takes, and those of speculation."""

from functools import partial

from flashinfer_like._core.signature import FLOATS, INDICES, Dtypes, Option, Tensor

STATES = Dtypes((*FLOATS.native, "float8_e4m3fn", "float8_e5m2"))
STATE = "heads value_dim key_dim"
DERIVED = {"heads": lambda sizes: max(sizes["q_heads"], sizes["v_heads"])}

ACTIVATIONS = (
    Tensor("q", "tokens q_heads key_dim", FLOATS, rows=True),
    Tensor("k", "tokens k_heads key_dim", rows=True),
    Tensor("v", "tokens v_heads value_dim", rows=True),
    Tensor("output", "tokens heads value_dim", access="out", rows=True, allocate=True),
)
BETA = Tensor("beta", "tokens heads", FLOATS, optional=True, short_steps=True)
CU_SEQLENS = Tensor("cu_seqlens", "offsets", INDICES, optional=True)
STATE_INDICES = Tensor("state_indices", "sequences", INDICES, optional=True)
OUTPUT_STATE_INDICES = Tensor("output_state_indices", "sequences", INDICES, optional=True)
HAS_INITIAL_STATE = Tensor("has_initial_state", "sequences", Dtypes(("bool",)), optional=True)
INITIAL_STATE = Tensor(
    "initial_state", f"initial_slots {STATE}", STATES,
    optional=True, slots=("state_indices",), packed=True,
)  # fmt: skip
OUTPUT_STATE = Tensor(
    "output_state", f"output_slots {STATE}", STATES, "out",
    optional=True, allocate="output_final_state",
    slots=("state_indices", "output_state_indices"), packed=True,
)  # fmt: skip
OPTIONS = (
    Option("scale", "float?"),
    Option("output_final_state", "bool"),
    Option("use_qk_l2norm_in_kernel", "bool"),
)
ROUTE_OPTIONS = (
    Option("checkpoint_every_n_tokens", "SymInt"),
    Option("use_cp", "bool?", ("auto",)),
    Option("_cp_chunk_len", "SymInt?"),
)
NULL_BLOCK_ID = Option("null_block_id", "SymInt")


def checkpoints(state: str, dtypes: Dtypes) -> tuple[Tensor, ...]:
    """What checkpoints add to a call whose states have this shape."""
    return (
        Tensor(
            "checkpoints", f"checkpoint_slots {state}", dtypes, "out",
            optional=True, slots=("checkpoint_state_indices",), label="state_checkpoints",
        ),
        Tensor("checkpoint_cu_starts", "checkpoint_starts", INDICES, optional=True),
        Tensor("checkpoint_state_indices", "checkpoint_entries", INDICES, optional=True),
        Tensor("prefix_lens", "sequences", INDICES, optional=True),
    )  # fmt: skip


def drafts(state: str, dtypes: Dtypes) -> tuple[Tensor, ...]:
    """Likewise for speculation."""
    indices = partial(Tensor, dtypes=INDICES, optional=True)
    return (
        indices("accepted", "sequences", label="num_accepted_tokens"),
        Tensor(
            "buffer", f"buffer_slots buffer_steps {state}", dtypes, "out",
            optional=True, slots=("buffer_rows",), label="intermediate_states_buffer",
        ),
        indices("buffer_rows", "sequences", label="intermediate_state_indices"),
        indices("parents", "sequences parent_steps", label="verify_parents"),
        indices("counts", "sequences", label="token_counts"),
        indices("path", "sequences path_steps", label="token_indices"),
    )  # fmt: skip
