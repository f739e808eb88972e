"""The manual's recipe for a new operation works as printed, in a copy of the checkout."""

import os
import shutil
import subprocess
import sys

from docs.pages import Page
from toy_project import REPOSITORY

USE = """
import pytest, torch
from torch.fx.experimental.proxy_tensor import make_fx
from flashinfer_like.swish.forward import SWISH, swish

def check(x, found):
    torch.testing.assert_close(found, x * torch.sigmoid(2 * x))

for tokens in (3, 100, 1, 0):
    x = torch.randn(tokens, 21)
    check(x, swish(x, 2))
assert SWISH.checked_calls == 1
x, y = torch.randn(2, 21, 5).mT
check(x, swish(x, 2))
check(y, make_fx(lambda x: swish(x, 2))(x)(y))
with pytest.raises(ValueError, match=r"output has shape .*tokens=5, width=21"):
    swish(x, output=torch.empty(4, 21))
"""


def test_the_recipe_builds_and_runs(tmp_path):
    ignore = shutil.ignore_patterns("__pycache__")
    for name in ("flashinfer_like", "jit", "payload", "tools"):
        shutil.copytree(REPOSITORY / name, tmp_path / name, symlinks=True, ignore=ignore)
    for block in Page(REPOSITORY / "docs/adding_an_operation.md").blocks:
        if block.file:
            (tmp_path / block.file).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / block.file).write_text(block.code.partition("\n")[2])
    env = os.environ | {"FLASHINFER_LIKE_CACHE_DIR": str(tmp_path / "cache")}
    for command in (["tools/generate_payload.py"], ["-c", USE]):
        subprocess.run([sys.executable, *command], cwd=tmp_path, env=env, check=True)
