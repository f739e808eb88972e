import contextlib
import zlib

import pytest

from flashinfer_like import shortcuts
from gdn import old_card, oracle
from gdn.targets import parameters
from kda import problems


@pytest.fixture(params=parameters(*problems.EVERY_TARGET))
def target(request, monkeypatch):
    """Where the kernel runs. The test's name seeds its inputs and the model."""
    monkeypatch.delenv("FLASHINFER_LIKE_CHECK", raising=False)
    monkeypatch.setattr(oracle, "solve", problems.solve)
    shortcuts.clear()
    seed = zlib.crc32(request.node.name.encode())
    chosen = problems.Target(request.param, seed)
    with contextlib.ExitStack() as stack:
        if chosen.backend == "model":
            import host_model

            arch = "sm_86" if chosen.old else "sm_90a"
            stack.enter_context(host_model.installed((2, 3, 5, 8)[seed % 4], seed, arch))
        elif chosen.old:
            old_card.pretend(monkeypatch)
        yield chosen
