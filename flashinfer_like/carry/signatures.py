"""The arguments of the two steps that carry a state across ranks."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from flashinfer_like._core.signature import FLOAT32, Dtypes, Option, Signature, Tensor
from flashinfer_like.delta import signatures as delta

_BOOL, _INT = Dtypes(("bool",)), Dtypes(("int32",))
_made = partial(Tensor, access="result", allocate=True)


class LocateScalars(NamedTuple):
    tokens: int  # of each rank
    rank: int
    has_states: bool


class FoldScalars(NamedTuple):
    steps: int  # how many of the maps it takes
    reverse: bool  # from the last


# carry/locate/slice.h names the rows of the results.
LOCATE = Signature(
    "carry_locate",
    tensors=(
        Tensor("counts", "none ranks edges", FLOAT32),  # It has no elements, and gives the sizes.
        replace(delta.CU_SEQLENS, optional=False),
        delta.HAS_INITIAL_STATE,
        _made("local_offsets", "run_offsets", _INT),
        _made("roles", "role_count runs", _BOOL),
        _made("covered", "ranks", _BOOL),
        _made("cuts", "cut_count edges", _INT),
        _made("notes", "note_count", _INT),
    ),
    options=(Option("tokens", "SymInt"), Option("rank", "SymInt"), Option("has_states", "bool")),
    scalars=LocateScalars,
    workspace=None,
    derived={
        "runs": lambda sizes: sizes["sequences"] + sizes["edges"] - 2,
        "run_offsets": lambda sizes: sizes["sequences"] + sizes["edges"] - 1,
        "role_count": lambda _: 5,
        "cut_count": lambda _: 3,
        "note_count": lambda _: 3,
    },
)

FOLD = Signature(
    "carry_fold.state",
    tensors=(
        Tensor("sums", f"maps {delta.STATE}", FLOAT32, rows=True),
        Tensor("transitions", "maps heads key_dim key_dim", FLOAT32, rows=True),
        Tensor("linked", "maps", _BOOL, optional=True),
        Tensor("start", delta.STATE, FLOAT32, optional=True, rows=True),
        _made("folded", "kept heads rows key_dim", FLOAT32, rows=True),
    ),
    options=(Option("steps", "SymInt"), Option("reverse", "bool")),
    scalars=FoldScalars,
    workspace=None,
    derived={"kept": lambda _: 1, "rows": lambda sizes: sizes["value_dim"]},
)
COMPOSE = replace(
    FOLD,
    name="carry_fold.map",
    derived={**FOLD.derived, "rows": lambda sizes: sizes["value_dim"] + sizes["key_dim"]},
)
TRACE = replace(
    FOLD, name="carry_fold.states", derived={**FOLD.derived, "kept": lambda sizes: sizes["maps"]}
)
