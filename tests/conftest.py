import os
from functools import cache

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("harness")
pytest_plugins = ["harness.economy", "harness.fixture"]

# On a busy machine, spinning OpenMP threads slow the many small reference operations severalfold.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@cache
def missing_gpu(portable):
    import torch

    if not torch.cuda.is_available():
        return "needs an NVIDIA GPU, and torch sees none"
    if not portable and torch.cuda.get_device_capability() != (9, 0):
        return f"needs an H100 or H200, and this is a {torch.cuda.get_device_name()}"
    return None


def pytest_runtest_teardown(item):
    """Workers share the card, so none keeps what its largest test needed."""
    import torch

    if item.get_closest_marker("cuda") and torch.cuda.memory_reserved() > 2**31:
        torch.cuda.empty_cache()


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("cuda") and (reason := missing_gpu("portable" in item.name)):
            item.add_marker(pytest.mark.skip(reason=reason))
