"""Checks and runs the commands of a shell block."""

import argparse
import contextlib
import importlib
import itertools
import os
import re
import shlex
import subprocess
import sys
from unittest import mock

from flashinfer_like import cli
from toy_project import REPOSITORY

_ASSIGNMENT = re.compile(r"\w+=.*", re.DOTALL)
_OURS = re.compile(r"(?:docs|examples|flashinfer_like|jit|payload|tests|tools)/[^:]*")
_OPERATORS = set("();<>|&")
_CHECKED = ("flashinfer-like", "make", "pip", "pytest")


def commands(code):
    """Each line's text and its words."""
    for line in code.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        if words := list(lexer):
            yield line, words


def _is_operator(word):
    return bool(word) and set(word) <= _OPERATORS


def _program(words):
    """The words from the first program that we know, past variables and wrappers."""
    for index, word in enumerate(words):
        if word == "flashinfer_like" and words[index - 1] == "-m":
            return ["flashinfer-like", *words[index + 1 :]]
        if word.startswith("examples.") and words[index - 1] == "-m":
            return [word.replace(".", "/") + ".py", *words[index + 1 :]]
        if word in _CHECKED or re.fullmatch(r"(?:tools|examples)/\w+\.py", word):
            return words[index:]
    return words


def _programs(words):
    parts = itertools.groupby(words, _is_operator)
    return [_program(list(part)) for operator, part in parts if not operator]


def check(words):
    """All that can be known of a command without running it."""
    project = (REPOSITORY / "pyproject.toml").read_text()
    for program, *arguments in _programs(words):
        for word in (program, *arguments):
            if path := _OURS.match(word):
                assert any(REPOSITORY.glob(path[0].rstrip("/"))), f"there is no {path[0]}"
        if program == "flashinfer-like":
            _parse(cli.main, arguments)
        elif re.fullmatch(r"tools/\w+\.py", program) and arguments:
            _parse(importlib.import_module(program[len("tools/") : -len(".py")]).main, arguments)
        elif program == "make":
            targets = re.findall(r"(?m)^(\w+):", (REPOSITORY / "Makefile").read_text())
            for word in arguments:
                assert word in targets or "=" in word or word[0] == "-", f"no make target {word}"
        elif program == "pip":
            for extras in re.findall(r"(?:\.|flashinfer-like)\[(.*?)\]", " ".join(arguments)):
                for extra in extras.split(","):
                    assert f"\n{extra} = [" in project, f"there is no extra {extra}"
        elif program == "pytest" and "-m" in arguments:
            for name in re.findall(r"\w+", arguments[arguments.index("-m") + 1]):
                assert name in ("and", "or", "not") or f'"{name}: ' in project, f"no marker {name}"


class _Parsed(BaseException):
    pass


def _parse(main, arguments):
    """Runs `main` as far as the end of its argument parsing."""
    parse_args = argparse.ArgumentParser.parse_args

    def stop(parser, *args, **keywords):
        parse_args(parser, *args, **keywords)
        raise _Parsed

    with (
        mock.patch.object(argparse.ArgumentParser, "parse_args", stop),
        mock.patch.object(sys, "argv", ["command", *arguments]),
        contextlib.suppress(_Parsed),
    ):
        assert _status(main) == 0, f"the parser refuses {shlex.join(arguments)}"


def _status(main, *arguments):
    try:
        return main(*arguments)
    except SystemExit as stopped:
        return stopped.code or 0


def run(line, words):
    """The caller restores the environment and the working folder."""
    for program, *arguments in _programs(words):
        harmful = program in ("make", "pip", "pytest") or arguments[:2] == ["cache", "clear"]
        assert not harmful, f"`{line}` would disturb the machine or the suite; mark its block"
        if (program, *arguments[:1]) == ("flashinfer-like", "tune") or program == "tools/tune.py":
            os.environ.setdefault("FLASHINFER_LIKE_TUNING_FILE", os.path.abspath("tuning.json"))
    words = [os.path.expandvars(word) for word in words[words[0] == "export" :]]
    assignments = list(itertools.takewhile(_ASSIGNMENT.fullmatch, words))
    variables, rest = dict(word.split("=", 1) for word in assignments), words[len(assignments) :]
    if not rest:
        os.environ.update(variables)
        return
    if rest[0] == "flashinfer-like" and not any(map(_is_operator, rest)):
        with mock.patch.dict(os.environ, variables):
            status = _status(cli.main, rest[1:])
    else:
        found_first = {"PATH": os.path.dirname(sys.executable), "PYTHONPATH": str(REPOSITORY)}
        env = os.environ | {
            name: os.pathsep.join(filter(None, (folder, os.environ.get(name))))
            for name, folder in found_first.items()
        }
        status = subprocess.run(["bash", "-eo", "pipefail", "-c", line], env=env).returncode
    assert status == 0, f"`{line}` exits with {status}"
