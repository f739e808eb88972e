"""A delta rule's prefill that is checked, planned and allocated ahead of its runs."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, cast

from torch import Tensor

from flashinfer_like._core.op import Op
from flashinfer_like._core.prepared import Prepared
from flashinfer_like.delta.prefill import Result
from flashinfer_like.dispatch import PrefillPlan

_Arguments = ParamSpec("_Arguments")


class PreparedPrefill(Prepared[Result]):
    """A checked and planned prefill that owns its workspace. See `prepare_gdn_prefill`."""

    def __init__(self, op: Op, given: dict[str, Any], **changed: Tensor | None) -> None:
        """`given` goes by the caller's names, and `changed` by the signature's."""
        tensors = [
            changed[x.name] if x.name in changed else given[x.label] for x in op.signature.tensors
        ]
        options = [given[option.name] for option in op.signature.options]
        super().__init__(op, tensors, options, given["max_seqlen"], given["cu_seqlens_cpu"])
        named = {x.name: t for x, t in zip(op.signature.tensors, self._launch.tensors, strict=True)}
        final_state = self._launch.call.options["output_final_state"]
        self._result = (named["output"], named["output_state"]) if final_state else named["output"]

    @property
    def plan(self) -> PrefillPlan:
        """The route, stages and workspace size that dispatch chose."""
        return cast(PrefillPlan, self._launch.plan.plan)


def takes_arguments_of(
    eager: Callable[_Arguments, Result],
) -> Callable[[Callable[[dict[str, Any]], PreparedPrefill]], Callable[_Arguments, PreparedPrefill]]:
    """Makes a function with the parameters of `eager`, from one that takes them all by name."""
    signature = inspect.signature(eager)

    def decorate(prepare: Callable[[dict[str, Any]], PreparedPrefill]) -> Any:
        @functools.wraps(prepare, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
        def function(*args: Any, **kwargs: Any) -> PreparedPrefill:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            return prepare(bound.arguments)

        vars(function)["__signature__"] = signature.replace(return_annotation=PreparedPrefill)
        return function

    return decorate
