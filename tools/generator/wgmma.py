"""Emits the wgmma wrappers, whose operand lists are too long to write by hand."""

import textwrap
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Shape:
    """An m64nNk16 product."""

    n: int
    a_in_registers: bool
    transpose_b: bool


SHAPES = (
    Shape(32, a_in_registers=True, transpose_b=False),
    Shape(32, a_in_registers=False, transpose_b=False),
    Shape(32, a_in_registers=True, transpose_b=True),
    Shape(64, a_in_registers=False, transpose_b=False),
    Shape(64, a_in_registers=True, transpose_b=False),
    Shape(128, a_in_registers=True, transpose_b=True),
    Shape(80, a_in_registers=False, transpose_b=False),
    Shape(128, a_in_registers=False, transpose_b=False),
    Shape(128, a_in_registers=True, transpose_b=False),
    Shape(64, a_in_registers=True, transpose_b=True),
    Shape(64, a_in_registers=False, transpose_b=True),
    Shape(256, a_in_registers=True, transpose_b=True),
    Shape(16, a_in_registers=True, transpose_b=False),
    Shape(192, a_in_registers=True, transpose_b=True),
    Shape(192, a_in_registers=False, transpose_b=False),
)
ELEMENTS = {"Bf16": "bf16", "Fp16": "f16"}


def _signature(shape: Shape, specialisation: str = "") -> str:
    a = "const uint32_t (&a)[4]" if shape.a_in_registers else "uint64_t a"
    return (
        f"DEVICE void wgmma{specialisation}(\n"
        f"    float (&d)[{shape.n // 2}], {a}, uint64_t b, bool accumulate)"
    )


def _operands(first: int, count: int) -> str:
    return "{" + ", ".join(f"%{first + i}" for i in range(count)) + "}"


def _definition(shape: Shape, element: str) -> str:
    sums = shape.n // 2
    if shape.a_in_registers:
        a, b = _operands(sums, 4), sums + 4
        inputs, modifiers = ", ".join(f'"r"(a[{i}])' for i in range(4)), "1, 1"
    else:
        a, b = f"%{sums}", sums + 1
        inputs, modifiers = '"l"(a)', "1, 1, 0"
    name = ELEMENTS[element]
    assembly = (
        f"{{ .reg .pred p; setp.ne.b32 p, %{b + 1}, 0; "
        f"wgmma.mma_async.sync.aligned.m64n{shape.n}k16.f32.{name}.{name} "
        f"{_operands(0, sums)}, {a}, %{b}, p, {modifiers}, {int(shape.transpose_b)}; }}"
    )
    outputs = ", ".join(f'"+f"(d[{i}])' for i in range(sums))
    return "\n".join(
        [
            "template <>",
            _signature(shape, f"<{element}, {str(shape.transpose_b).lower()}>") + " {",
            "  asm volatile(",
            *(f'      "{line} "' for line in textwrap.wrap(assembly, 88)),
            textwrap.fill(outputs, 100, initial_indent="      : ", subsequent_indent=" " * 8),
            f'      : {inputs}, "l"(b), "r"(int{{accumulate}}));',
            "}",
        ]
    )


def render(shapes: Iterable[Shape] = SHAPES) -> str:
    """The text of generated/wgmma.cuh."""
    parts = ["#pragma once", '#include "ptx/number.cuh"', "namespace ptx {"]
    for shape in shapes:
        parts.append(f"template <class T, bool kTransposeB>\n{_signature(shape)};")
        parts.extend(_definition(shape, element) for element in ELEMENTS)
    return "\n\n".join([*parts, "}  // namespace ptx\n"])
