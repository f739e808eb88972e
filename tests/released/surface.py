"""Lists what a checkout promises to programs and scripts, and compares two such lists.

    python tests/released/surface.py CHECKOUT

A surface maps each name to facts about it. An argument is named `owner(argument)`.
"""

import argparse
import dataclasses
import importlib
import inspect
import json
import multiprocessing
import os
import re
import runpy
import sys
from pathlib import Path
from unittest import mock

import torch

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib  # pytest brings it.

# Each public module, with the names that it offers beyond its `__all__`.
MODULES = {
    "": "__version__ attention_residuals dispatch gdn_decode gdn_prefill jit reference",
    ".attention.reference": "",
    ".attention_prefill": "",
    ".attention_residuals": "",
    ".cli": "main",
    ".dispatch": "",
    ".gdn_decode": "",
    ".gdn_prefill": "",
    ".integrations.fla": "",
    ".integrations.plugins": "register_sglang register_vllm",
    ".integrations.sglang": "",
    ".integrations.transformers": "",
    ".integrations.vllm": "",
    ".jit": "",
    ".kda.reference": "",
    ".kda_prefill": "",
    ".reference": "",
    ".residuals.reference": "",
}
COMMANDS = (
    "flashinfer_like/__main__.py",
    *(f"tools/bench.py {mode}".strip() for mode in ("", "attention", "kda", "residuals")),
    *(f"tools/{name}.py" for name in ("check_kernels", "compare", "generate_payload")),
    *(f"tools/{name}.py" for name in ("tune", "tune_attention")),
)
_MADE_BY_A_FUNCTION = ("PreparedPrefill",)  # Their constructors take internal values.


def breaks(released, today):
    """Each way in which a program written against `released` could fail on `today`."""
    found = [f"{name} is gone" for name in released if name not in today]
    for name, facts in today.items():
        before = released.get(name, {})
        known_owner = name.partition("(")[0] in released
        if "required" in facts and "required" not in before and known_owner:
            found.append(f"{name} is now required")
        for fact, old in before.items():
            new = facts.get(fact)
            if fact == "required" or (fact == "choices" and new is None):
                continue
            if not (set(old) <= set(new or ()) if isinstance(old, list) else old == new):
                found.append(f"{name}: {fact} was {old}, and is {new}")
    return found


def describe(name, value):
    """A function, a class with its members, or a constant."""
    if inspect.isclass(value):
        return _describe_class(name, value)
    if inspect.isroutine(inspect.unwrap(value)):
        return {name: {"kind": "function"}} | _describe_parameters(name, value)
    if inspect.ismodule(value):
        return {f"{name} as an attribute": {}}
    if isinstance(value, int):
        return {name: {"value": value}}
    return {name: {"members": list(value)} if isinstance(value, tuple) else {}}


def _describe_class(name, cls):
    bases = [base.__name__ for base in cls.__mro__ if base.__module__ == "builtins"]
    surface = {name: {"kind": "class", "bases": bases + ["Hashable"] * bool(cls.__hash__)}}
    if cls.__name__ not in _MADE_BY_A_FUNCTION and any(
        map(inspect.isfunction, (cls.__init__, cls.__new__))
    ):
        surface |= _describe_parameters(name, cls)
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    foreign = [x for x in cls.__mro__[1:] if not x.__module__.startswith("flashinfer_like")]
    for member in sorted({*dir(cls), *(field.name for field in fields)}):
        value = getattr(cls, member, None)
        if member.startswith("_") or any(hasattr(base, member) for base in foreign):
            continue
        if inspect.isroutine(value):
            surface |= describe(f"{name}.{member}", value)
        else:
            surface[f"{name}.{member}"] = {"kind": "attribute"}
    return surface


def _describe_parameters(name, function):
    surface = {}
    for position, (label, parameter) in enumerate(inspect.signature(function).parameters.items()):
        kind, facts = parameter.kind, {}
        if kind <= parameter.POSITIONAL_OR_KEYWORD:
            facts["position"] = position
        if kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            facts["keyword"] = True
        if kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            label = "*" if kind == parameter.VAR_POSITIONAL else "**"
        else:
            facts |= _default(parameter.default is not parameter.empty, parameter.default)
        surface[f"{name}({label})"] = facts
    return surface


def describe_operator(schema):
    """An exported graph holds its arguments' order and types, and which of them are written."""
    # Only the text tells SymInt from int. The letters of aliases mean nothing.
    arguments, _, returns = (
        re.sub(r"\(\w+!\)", "!", str(schema)).partition("(")[2].partition(" -> ")
    )
    name = f"{schema.name}.{schema.overload_name or 'default'}"
    surface = {name: {"returns": returns}}
    for position, argument in enumerate(schema.arguments):
        facts = {} if argument.kwarg_only else {"position": position}
        facts["type"] = re.search(rf"(\S+) {argument.name}[=,)]", arguments)[1]
        facts |= _default(argument.has_default_value(), argument.default_value)
        surface[f"{name}({argument.name})"] = facts
    return surface


def describe_command(name, parser):
    surface = {name: {"kind": "command"}}
    positionals = [action for action in parser._actions if not action.option_strings]
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, subparser in action.choices.items():
                surface |= describe_command(f"{name} {word}", subparser)
            continue
        facts = {"values": action.nargs, **_default(not action.required, action.default)}
        if isinstance(action, argparse._AppendAction):
            facts["repeats"] = True
        if action.const is not None:
            facts["sets"] = repr(action.const)
        if action in positionals:
            facts["position"] = positionals.index(action)
        facts["choices"] = action.choices and list(action.choices)  # None takes any value.
        for label in action.option_strings or [action.dest]:
            surface[f"{name}({label})"] = facts
    return surface


def _default(present, value):
    if not present:
        return {"required": True}
    return {"default": str(value) if isinstance(value, Path) else repr(value)}


def _describe_module(suffix):
    module = importlib.import_module(f"flashinfer_like{suffix}")
    names = [*getattr(module, "__all__", ()), *MODULES[suffix].split()]
    if suffix.endswith(".reference"):
        names += [
            name
            for name, value in vars(module).items()
            if name[0] != "_" and getattr(value, "__module__", "") == module.__name__
        ]
    surface = {}
    for name in sorted(set(names)):
        if hasattr(module, name):  # If not, `breaks` names it.
            surface |= describe(f"{module.__name__}.{name}", getattr(module, name))
    schemas = [s for s in torch._C._jit_get_all_schemas() if s.name.startswith("flashinfer_like::")]
    for schema in sorted(schemas, key=str):
        surface |= describe_operator(schema)
    operators = sorted({schema.name for schema in schemas})
    return {module.__name__: {"kind": "module", "registers": operators}} | surface


class _Parsed(BaseException):
    """Stops a script once it has built its parser."""


def _describe_script(command):
    def stop(parser, *_):
        raise _Parsed(parser)

    with (
        mock.patch.object(argparse.ArgumentParser, "parse_known_args", stop),
        mock.patch.object(sys, "argv", command.split()),
        # Two defaults follow the machine.
        mock.patch.object(os, "sched_getaffinity", return_value=range(64)),
        mock.patch.dict(os.environ, FLASHINFER_LIKE_CACHE_DIR="/cache"),
    ):
        os.environ.pop("FLASHINFER_LIKE_TUNING_FILE", None)
        try:
            runpy.run_path(sys.argv[0], run_name="__main__")
        except _Parsed as parsed:
            name = command.replace("flashinfer_like/__main__.py", "flashinfer-like")
            return describe_command(name, parsed.args[0])


def describe_checkout(root):
    """Run this in a process that has not imported the package."""
    os.chdir(root)
    sys.path[:1] = [os.getcwd(), os.path.abspath("tools")]
    project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
    groups = {"console_scripts": project["scripts"], **project["entry-points"]}
    surface = {
        f"entry point {name} in {group}": {"target": target}
        for group, entries in groups.items()
        for name, target in entries.items()
    }
    # Each module gets a process of its own, to show which operators it alone registers.
    with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
        modules = pool.map(_describe_module, MODULES, chunksize=1)
    for part in (*modules, *map(_describe_script, COMMANDS)):
        surface |= part
    return surface


if __name__ == "__main__":
    entries = describe_checkout(sys.argv[1]).items()
    lines = (f"{json.dumps(name)}: {json.dumps(facts)}" for name, facts in entries)
    print("{", ",\n".join(lines), "}", sep="\n")
