"""The arguments of the four passes, whose token dimensions are flattened into one.

One module serves them all. A merge has one source and one query, and takes a `prior` result.
"""

from dataclasses import replace
from typing import NamedTuple

from flashinfer_like._core.signature import (
    FLOAT32,
    FLOAT_WORKSPACE,
    FLOATS,
    Option,
    Signature,
    Tensor,
)

_SOURCES, _QUERIES = "sources tokens width", "query_count width"
_RESULTS, _LOGS = "query_count tokens width", "query_count tokens"


class Scalars(NamedTuple):
    eps: float


MODULE = Signature(
    "residuals",
    tensors=(
        Tensor("blocks", _SOURCES, FLOATS, rows=True),
        Tensor("queries", _QUERIES, rows=True),
        Tensor("prior", _RESULTS, optional=True, rows=True),
        Tensor("grad_out", _RESULTS, optional=True, rows=True),
        Tensor("prior_lse", _LOGS, FLOAT32, optional=True),
        Tensor("grad_lse", _LOGS, FLOAT32, optional=True),
        Tensor("out", _RESULTS, access="result", optional=True, rows=True),
        Tensor("lse", _LOGS, FLOAT32, "result", optional=True),
        Tensor("grad_blocks", _SOURCES, access="result", optional=True, rows=True),
        Tensor("grad_queries", _QUERIES, access="result", optional=True, rows=True),
        Tensor("grad_prior", _RESULTS, access="result", optional=True, rows=True),
        Tensor("grad_prior_lse", _LOGS, FLOAT32, "result", optional=True),
    ),
    options=(Option("eps", "float"),),
    scalars=Scalars,
    workspace=FLOAT_WORKSPACE,
)


def _pass(name: str, used: str, **labels: str) -> Signature:
    tensors = tuple(
        replace(tensor, optional=False, allocate=tensor.written, label=labels.get(tensor.name, ""))
        if tensor.name in f"blocks queries {used}".split()
        else replace(tensor, access="unused")
        for tensor in MODULE.tensors
    )
    return replace(MODULE, name=f"residuals_{name}.call", tensors=tensors)


ATTEND = _pass("attend", "out lse")
ATTEND_BACKWARD = _pass("attend_backward", "grad_out grad_lse grad_blocks grad_queries")
MERGE = _pass(
    "merge", "prior prior_lse out", blocks="partial", queries="query", prior="out", prior_lse="lse"
)
MERGE_BACKWARD = _pass(
    "merge_backward", "prior prior_lse grad_out grad_blocks grad_queries grad_prior grad_prior_lse"
)
