"""An operation as a registered operator, which is how torch.compile, export and tracers see it.

Eager calls do not come this way: the dispatcher would double their host time.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from flashinfer_like._core import checks
from flashinfer_like._core.host_offsets import HostOffsets
from flashinfer_like._core.signature import Signature

_HINTS = ("SymInt? max_seqlen", "Tensor? offsets_tensor", "SymInt[]? offsets_list")


def define(name: str, schema: str, function: Callable[..., Any], key: str = "default") -> Any:
    """Register an operator. Exported graphs hold its schema, so that may only grow by defaults."""
    torch.library.define(f"flashinfer_like::{name}", schema, tags=(torch.Tag.pt2_compliant_tag,))
    torch.library.impl(f"flashinfer_like::{name}", key, function)
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.flashinfer_like, packet), overload or "default")


def define_released(name: str, schema: str, function: Callable[..., Any]) -> None:
    """Keep an operator of release 0.1 working, as a call of today's."""
    define(name, schema, function, "CompositeImplicitAutograd")


class Operator:
    """It takes the caller's tensors, the options, the hints and, for each tensor, the position of
    the one to use. It returns every tensor that a call may allocate: empty if this one does not."""

    def __init__(self, signature: Signature, run: Callable[..., Sequence[Any]]) -> None:
        self.signature, self._run = signature, run
        tensors = list(enumerate(signature.tensors))
        self.passed = [index for index, x in tensors if x.access not in ("result", "unused")]
        self.returned = [index for index, x in tensors if x.allocate]
        self._pools = [index for index, x in tensors if x.slots]
        self._words = [x.choices[0] if x.kind == "bool?" else None for x in signature.options]
        arguments = [
            f"Tensor{f'(a{index}!)' * x.written}{'?' * (not x.required)} {x.name}"
            for index, x in tensors
            if index in self.passed
        ]
        arguments += [f"{option.kind} {option.name}" for option in signature.options]
        arguments += [*_HINTS * signature.hints, *["int[] pool_sources"] * (len(self._pools) > 1)]
        schema = f"({', '.join(arguments)}) -> ({', '.join('Tensor' for _ in self.returned)})"
        self.overload = define(signature.name, schema, self._kernel)
        torch.library.register_fake(self.overload, self._fake)

    def call(
        self, tensors: Sequence[Any], options: Sequence[Any], hint: Any, offsets: HostOffsets | None
    ) -> list[Any]:
        """Go through the dispatcher. Takes and returns what `Op.run` does."""
        # A pool that plays several parts is passed once, as a written argument. Were it also passed
        # as an input, the compiler would copy the whole pool to keep the two apart.
        operands, sources = list(tensors), list(self._pools)
        for part, index in enumerate(self._pools):
            for later in self._pools[part + 1 :]:
                if tensors[index] is not None and tensors[index] is tensors[later]:
                    operands[index], sources[part] = None, later
        arguments = [operands[index] for index in self.passed]
        for value, word in zip(options, self._words, strict=True):
            arguments.append(None if word is not None and value == word else value)
        if self.signature.hints:
            is_tensor = isinstance(offsets, torch.Tensor)
            arguments += [hint, offsets if is_tensor else None, None if is_tensor else offsets]
        made = self.overload(*arguments, *([sources] if len(sources) > 1 else []))
        done = list(tensors)
        for part, index in enumerate(self.returned):
            if done[index] is None:
                done[index] = made[part] if len(self.returned) > 1 else made
        return done

    def unpack(self, arguments: Sequence[Any]) -> tuple[list[Any], list[Any], Any, Any]:
        """The inverse of `call`."""
        rest, tensors = iter(arguments), [None] * len(self.signature.tensors)
        for index in self.passed:
            tensors[index] = next(rest)
        options = [word if (value := next(rest)) is None else value for word in self._words]
        hint, tensor, values = [next(rest) if self.signature.hints else None for _ in _HINTS]
        for index, source in zip(self._pools, next(rest, self._pools), strict=True):
            tensors[index] = tensors[source]
        return tensors, options, hint, values if tensor is None else tensor

    def _kernel(self, *arguments: Any) -> Any:
        tensors, *others = self.unpack(arguments)
        done = self._run(tensors, *others, dispatched=True)
        made = {index: done[index] for index in self.returned if tensors[index] is None}
        return self._returns(tensors[0], made)

    def _fake(self, *arguments: Any) -> Any:
        signature, (tensors, options, *_) = self.signature, self.unpack(arguments)
        first = tensors[0]
        given = {
            x.name: t for x, t in zip(signature.tensors, tensors, strict=True) if t is not None
        }
        # A compiled call reports its mistakes when it runs. On the meta device it never does.
        if meta := any(tensor.is_meta for tensor in given.values()):
            checks.check_formats(signature, tensors)
        sizes = checks.measure(signature, {name: t.shape for name, t in given.items()}, meta)
        named = {x.name: value for x, value in zip(signature.options, options, strict=True)}
        made = {
            index: first.new_empty([sizes[name] for name in names], dtype=dtype)
            for index, names, dtype in checks.results(signature, given, named)
        }
        return self._returns(first, made)

    def _returns(self, first: torch.Tensor, made: dict[int, Any]) -> Any:
        found = [first.new_empty(0) if made.get(i) is None else made[i] for i in self.returned]
        return tuple(found) if len(found) > 1 else found[0]
