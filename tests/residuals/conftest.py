import contextlib
import zlib

import pytest

from flashinfer_like import shortcuts
from gdn.targets import EVERY_BACKEND, parameters
from residuals.backends import Backend


@pytest.fixture(params=parameters(*EVERY_BACKEND))
def backend(request):
    """Where the kernels run. The test's name seeds its inputs and the model."""
    shortcuts.clear()  # A repeated call allocates its workspace where DirtyMemory cannot see.
    seed = zlib.crc32(request.node.name.encode())
    with contextlib.ExitStack() as stack:
        if request.param == "model":
            import host_model

            stack.enter_context(host_model.installed(sm_count=1 + seed % 2, seed=seed))
        yield Backend(request.param, seed)
