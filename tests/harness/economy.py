"""Settings that save the suite's process time. tests/conftest.py loads them as a plugin."""

import ctypes
import gc

import pytest
import torch

# Torch and its compiler make millions of lasting objects, which each full collection would visit.
gc.set_threshold(50_000, 20, 100)

# glibc would hand each large tensor's pages back to the system, which zeroes them for the next one.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
    mallopt(_TRIM_THRESHOLD, 2**30)
    mallopt(_MMAP_THRESHOLD, 2**25)


def pytest_collection_finish():
    """What the imports made is never garbage, so a test's own collections may pass over it."""
    gc.freeze()


@pytest.fixture(autouse=True)
def one_thread_beside_the_model(request):
    """The model has one thread, and waking others costs more than the small references gain."""
    if not request.node.get_closest_marker("host_model"):
        yield
        return
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
