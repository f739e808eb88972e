"""The C++ that follows mechanically from a spec."""

from collections.abc import Callable, Mapping

from generator.spec import (
    Argument,
    Derived,
    DType,
    ModuleSpec,
    Scalar,
    Tensor,
    TypeName,
    VariantValue,
)

_SCALAR_TYPES: dict[type, str] = {int: "int64_t", float: "double", bool: "bool"}
_SCALAR_READERS: dict[type, str] = {int: "integer", float: "real", bool: "boolean"}
_CUDA_ROW_ALIGNMENT = 16  # What TMA and cp.async need.


def variant_macro(variant: str) -> str:
    return f"VARIANT_{variant}"


def args_header(spec: ModuleSpec) -> str:
    """The plain struct that carries one call's arguments."""
    fields = [
        f"  Tensor<{len(tensor.shape)}> {tensor.name};"
        f"  // [{', '.join(tensor.shape)}]{', optional' if tensor.optional else ''}"
        for tensor in spec.tensors
    ]
    fields.append("  // A dimension that only absent tensors have is 0.")
    fields += [f"  int64_t {name};" for name in spec.dimensions]
    fields.append("")
    fields += [f"  {_SCALAR_TYPES[scalar.kind]} {scalar.name};" for scalar in spec.scalars]
    return _header(spec.namespace, ["struct Args {", *fields, "};"])


def variant_constants_header(spec: ModuleSpec) -> str:
    """The variants' numbers, flags and dtypes, which need no other definition."""
    return _variant_table(spec, lambda value: not isinstance(value, TypeName))


def variant_types_header(spec: ModuleSpec) -> str:
    """The variants' type aliases, to be included once the types are defined."""
    return _variant_table(spec, lambda value: isinstance(value, TypeName))


def launcher_source(spec: ModuleSpec, args_path: str) -> str:
    """The exported functions: they check and unpack a call, then hand it to the host file."""
    passed = [argument for argument in spec.arguments if not isinstance(argument, Derived)]
    lines = [
        f'#include "{args_path}"',
        '#include "host/binding.h"',
        '#include "host/ffi.h"',
        f'#include "{spec.host}"',
        "",
        "// A build that runs device code on the host overrides this.",
        "#ifndef FFI_DEVICE",
        f"#define FFI_DEVICE {'kDLCPU' if spec.device is None else 'kDLCUDA'}",
        "#endif",
        "",
        f"namespace {spec.namespace} {{",
        "",
        "static DLDevice read_call(const TVMFFIAny* values, int32_t count, Args& args) {",
        f"  ffi::Unpacker unpack(values, count, {len(passed)});",
        *(f'  ffi::Dim {name}{{"{name}"}};' for name in spec.dimensions),
        *(f"  {_unpack(spec, argument)}" for argument in spec.arguments),
        *(f"  args.{name} = {name}.size;" for name in spec.dimensions),
        "  return unpack.device(FFI_DEVICE);",
        "}",
        "",
        "FFI_EXPORT(run) {",
        "  return ffi::guarded([&] {",
        "    Args args;",
        "    const DLDevice device = read_call(values, count, args);",
        "    launch(args, device);",
        "  });",
        "}",
        "",
        "struct BoundModule {",
        f"  using Args = {spec.namespace}::Args;",
        f"  static constexpr int kTensors = {len(spec.tensors)};",
        f"  static constexpr DType kLastDType = DType::{spec.tensors[-1].dtypes[0].value};",
        "  static constexpr auto read = read_call;",
        "  static void start(Args& args, DLDevice device) { launch(args, device); }",
        "  static void*& address(Args& args, int position) {",
        "    switch (position) {",
        *(
            f"      case {position}: return args.{argument.name}.data;"
            for position, argument in enumerate(passed)
            if isinstance(argument, Tensor)
        ),
        '      default: ffi::fail("TypeError", "argument ", position, " is not a tensor");',
        "    }",
        "  }",
        "};",
        "",
        "FFI_EXPORT(bind) {",
        "  return ffi::make_function<ffi::Binding<BoundModule>>(values, count, result);",
        "}",
        "",
        "FFI_EXPORT(match) { return ffi::make_function<ffi::Match>(values, count, result); }",
    ]
    if spec.device is not None:
        lines += [
            "",
            "FFI_EXPORT(attach) {",
            "  return ffi::guarded([&] {",
            '    const auto cubin = ffi::Unpacker(values, count, 1).lasting_bytes("cubin");',
            "    attach(cubin.data, cubin.size);",
            "  });",
            "}",
        ]
    return "\n".join([*lines, "", f"}}  // namespace {spec.namespace}", ""])


def _unpack(spec: ModuleSpec, argument: Argument) -> str:
    name = argument.name
    if isinstance(argument, Scalar):
        return f'args.{name} = unpack.{_SCALAR_READERS[argument.kind]}("{name}");'
    if isinstance(argument, Derived):
        return f'{name}.bind("{argument.source}", {argument.expression});'
    mask = sum(1 << index for index, dtype in enumerate(DType) if dtype in argument.dtypes)
    names = " or ".join(dtype.name.lower() for dtype in argument.dtypes)
    alignment = 1 if spec.device is None else _CUDA_ROW_ALIGNMENT
    rule = (
        f'"{name}", {mask:#x}, "{names}", {str(argument.optional).lower()}, '
        f"{alignment if argument.dense_rows else 0}"
    )
    dims = ", ".join(f"&{dimension}" for dimension in argument.shape)
    return f"args.{name} = unpack.tensor(\n      {{{rule}}},\n      {{{dims}}});"


def _variant_table(spec: ModuleSpec, wanted: Callable[[VariantValue], bool]) -> str:
    lines = []
    for index, (variant, values) in enumerate(spec.variants.items()):
        lines.append(f"#{'elif' if index else 'if'} defined({variant_macro(variant)})")
        lines += _definitions({name: value for name, value in values.items() if wanted(value)})
    macros = ", ".join(variant_macro(variant) for variant in spec.variants)
    lines += ["#else", f'#error "Define one of: {macros}"', "#endif"]
    return _header(f"{spec.namespace}::variant", lines)


def _definitions(values: Mapping[str, VariantValue]) -> list[str]:
    lines = []
    for name, value in values.items():
        if isinstance(value, TypeName):
            lines.append(f"using {name} = {value.name};")
        elif isinstance(value, DType):
            lines.append(f"constexpr DType {name} = DType::{value.value};")
        else:
            lines.append(f"constexpr {type(value).__name__} {name} = {str(value).lower()};")
    return lines


def _header(namespace: str, body: list[str]) -> str:
    opening = ["#pragma once", "", '#include "common/tensor.h"', "", f"namespace {namespace} {{"]
    return "\n".join([*opening, "", *body, "", f"}}  // namespace {namespace}", ""])
