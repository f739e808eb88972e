"""Checks a page's code blocks, and runs them as a reader would."""

import ast
import contextlib
import functools
import importlib
import os
import shutil
import sys
from unittest import mock

import torch
import torch.distributed as dist

from docs import shell
from toy_project import REPOSITORY

GPU = "a GPU"
_RECIPE = REPOSITORY / "docs/adding_an_operation.md"


def check_block(page, block):
    """All that can be known of a block without running it."""
    where = f"{page.path}:{block.line}"
    if block.file and page.path == _RECIPE:
        return
    assert block.language in ("python", "sh", "text"), f"{where}: label it python, sh or text"
    if block.language == "python":
        tree = ast.parse(_padded(block), str(page.path))
        compile(tree, str(page.path), "exec")
        for name in _our_names(tree):
            assert _resolves(name), f"{where}: there is no {name}"
    elif block.language == "sh":
        for _, words in shell.commands(block.code):
            shell.check(words)


def _padded(block):
    """So that a traceback gives the page's line numbers."""
    return "\n" * block.line + block.code


def _our_names(tree):
    for node in ast.walk(tree):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Attribute):
            names = [ast.unparse(node)]
        yield from (
            name for name in names if name.startswith("flashinfer_like.") and "(" not in name
        )


def _resolves(name):
    with contextlib.suppress(ModuleNotFoundError):
        return bool(importlib.import_module(name))
    parent, _, last = name.rpartition(".")
    return _resolves(parent) and (parent not in sys.modules or hasattr(sys.modules[parent], last))


def runnable(page, device):
    allowed = (None, GPU) if device == "cuda" else (None,)
    return [
        block
        for block in page.blocks
        if block.language in ("python", "sh")
        and block.needs in allowed
        and not (block.file and page.path == _RECIPE)
    ]


def run_page(page, device, folder):
    """Returns the names that the page's Python defined."""
    names = {"__name__": "__main__"}
    with _reader(device, folder):
        for block in runnable(page, device):
            if block.language == "python":
                exec(compile(_padded(block), str(page.path), "exec"), names)
            else:
                for line, words in shell.commands(block.code):
                    shell.run(line, words)
    return names


@contextlib.contextmanager
def _reader(device, folder):
    """A stand-in for the checkout to work in, and an end to all that a page may switch on."""
    shutil.copytree(REPOSITORY / "docs", folder / "docs")
    for name in ("examples", "tests", "tools"):
        (folder / name).symlink_to(REPOSITORY / name)
    alone = functools.partial(dist.init_process_group, store=dist.HashStore(), rank=0, world_size=1)
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, GLOO_SOCKET_IFNAME="lo"))
        stack.enter_context(mock.patch.object(dist, "init_process_group", alone))
        stack.enter_context(torch.enable_grad())
        if device == "cpu" and torch.cuda.is_available():
            stack.enter_context(mock.patch.object(torch.cuda, "is_available", lambda: False))
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        stack.callback(os.chdir, os.getcwd())
        stack.callback(_switch_off)
        os.chdir(folder)
        torch.manual_seed(0)
        yield


def _switch_off():
    torch.set_default_device(None)
    torch.set_default_dtype(torch.float32)
    if dist.is_initialized():
        dist.destroy_process_group()
    if adapter := sys.modules.get("flashinfer_like.integrations.transformers"):
        adapter.disable()
