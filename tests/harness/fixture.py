"""The `target` and `group` fixtures, which tests/conftest.py loads as a plugin."""

import zlib

import pytest
import torch.distributed as dist

from harness.attention import AttentionTarget
from harness.gdn import GdnTarget
from harness.kda import KdaTarget
from harness.layer import LayerTarget
from harness.residuals import ResidualsTarget
from harness.targets import leave_the_quick_path, parameters

_BY_FOLDER = {
    "attention": AttentionTarget,
    "kda": KdaTarget,
    "layer": LayerTarget,
    "residuals": ResidualsTarget,
}


def _family(test):
    return _BY_FOLDER.get(test.path.parent.name, GdnTarget)


def pytest_generate_tests(metafunc):
    """A test that names no targets runs on all those of its folder's family."""
    marks = metafunc.definition.iter_markers("parametrize")
    if "target" in metafunc.fixturenames and not any("target" in mark.args[0] for mark in marks):
        names = _family(metafunc.definition).NAMES
        metafunc.parametrize("target", parameters(*names), indirect=True)


@pytest.fixture
def target(request, monkeypatch):
    """Where the kernels run. The test's name seeds its inputs and the model's size and schedule."""
    monkeypatch.delenv("FLASHINFER_LIKE_CHECK", raising=False)
    leave_the_quick_path()
    operation = request.node.callspec.params.get("operation")
    family = operation.family if operation else _family(request.node)
    if request.param.endswith(("-kda", "-gdn2")):
        family = KdaTarget
    chosen = family(request.param, zlib.crc32(request.node.name.encode()))
    with chosen.installed():
        yield chosen


@pytest.fixture(scope="module")
def group():
    """A process group of one, on the loopback interface."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield dist.group.WORLD
    dist.destroy_process_group()
