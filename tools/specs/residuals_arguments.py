"""The arguments that the CPU and CUDA modules for attention residuals share.

One list serves four passes. With `prior` a call merges one source into an earlier result, and with
`grad_out` it is a backward pass. residuals/checks.h says which tensors each pass takes.
"""

from generator.spec import Argument, DType, Scalar, Tensor
from specs.gdn_arguments import FLOATS

_SOURCES = ("sources", "tokens", "width")
_RESULTS = ("query_count", "tokens", "width")
_QUERIES = ("query_count", "width")


def residuals_arguments(dense_rows: bool) -> tuple[Argument, ...]:
    def rows(name: str, shape: tuple[str, ...], optional: bool = True) -> Tensor:
        return Tensor(name, shape, FLOATS, optional, dense_rows)

    def logs(name: str) -> Tensor:
        return Tensor(name, _RESULTS[:2], (DType.FLOAT32,), optional=True)

    return (
        rows("blocks", _SOURCES, optional=False),
        rows("queries", _QUERIES, optional=False),
        rows("prior", _RESULTS),
        rows("grad_out", _RESULTS),
        logs("prior_lse"),
        logs("grad_lse"),
        rows("out", _RESULTS),
        logs("lse"),
        rows("grad_blocks", _SOURCES),
        rows("grad_queries", _QUERIES),
        rows("grad_prior", _RESULTS),
        logs("grad_prior_lse"),
        Tensor("workspace", ("workspace_floats",), (DType.FLOAT32,), True, dense_rows=True),
        Scalar("eps", float),
    )
