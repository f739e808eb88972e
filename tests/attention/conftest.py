import contextlib
import zlib
from dataclasses import replace
from unittest import mock

import pytest

from attention.kernels import EVERY_KERNEL, Kernel, parameters
from flashinfer_like import shortcuts
from flashinfer_like.attention.recipe import make_recipe
from flashinfer_like.dispatch import tuning


def forget_plans():
    make_recipe.cache_clear()
    shortcuts.clear()


@pytest.fixture(params=parameters(*EVERY_KERNEL))
def kernel(request, monkeypatch):
    """A kernel and where it runs. The test's name seeds its inputs and the model."""
    monkeypatch.delenv("FLASHINFER_LIKE_CHECK", raising=False)
    seed = zlib.crc32(request.node.name.encode())
    chosen = Kernel(request.param, seed)
    table = tuning.TABLES["sm_90a"].default
    figures = replace(table.attention, tiles=()) if chosen.generic else table.attention
    with contextlib.ExitStack() as stack:
        if chosen.backend == "model":
            import host_model

            stack.enter_context(host_model.installed(sm_count=1 + seed % 3, seed=seed))
            # Small enough that these sequences have several sections, of unequal sizes too.
            figures = replace(figures, section_bytes=1 << 17)
        changed = tuning.Table(replace(table, attention=figures), {})
        stack.enter_context(mock.patch.dict(tuning.TABLES, sm_90a=changed))
        forget_plans()
        yield chosen
    forget_plans()
