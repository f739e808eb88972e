import zlib

import pytest

from flashinfer_like import shortcuts
from gdn import old_card
from gdn.targets import EVERY_ROUTE, Target, parameters


@pytest.fixture(params=parameters(*EVERY_ROUTE))
def target(request, monkeypatch):
    """A backend and route. The test's name seeds its inputs and the model's size and schedule."""
    monkeypatch.delenv("FLASHINFER_LIKE_CHECK", raising=False)
    shortcuts.clear()  # A repeated call allocates its workspace where DirtyMemory cannot see.
    seed = zlib.crc32(request.node.name.encode())
    chosen = Target(request.param, seed)
    if chosen.backend != "model":
        if chosen.old:
            old_card.pretend(monkeypatch)
        yield chosen
        return
    import host_model

    sm_count = (2, 3, 5, 8)[seed % 4]
    arch = ("sm_80", "sm_86")[seed // 4 % 2] if chosen.old else "sm_90a"
    print(f"host model: {arch}, {sm_count} SMs, seed {seed}")
    with host_model.installed(sm_count=sm_count, seed=seed, arch=arch):
        yield chosen
        # Undone any later, a test's patch of the runtime would put the model back for good.
        monkeypatch.undo()
