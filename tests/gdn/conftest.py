import zlib

import pytest

from flashinfer_like import shortcuts
from gdn.targets import EVERY_ROUTE, Target, parameters


@pytest.fixture(params=parameters(*EVERY_ROUTE))
def target(request, monkeypatch):
    """A backend and route. The test's name seeds its inputs and the model's size and schedule."""
    monkeypatch.delenv("FLASHINFER_LIKE_CHECK", raising=False)
    shortcuts.clear()  # A repeated call allocates its workspace where DirtyMemory cannot see.
    seed = zlib.crc32(request.node.name.encode())
    chosen = Target(request.param, seed)
    if chosen.backend != "model":
        yield chosen
        return
    import host_model

    sm_count = (2, 3, 5, 8)[seed % 4]
    print(f"host model: {sm_count} SMs, seed {seed}")
    with host_model.installed(sm_count=sm_count, seed=seed):
        yield chosen
        # Undone any later, a test's patch of the runtime would put the model back for good.
        monkeypatch.undo()
