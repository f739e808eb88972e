import pytest

from harness.ranks import Ranks


@pytest.fixture(scope="session")
def _pools():
    pools = []
    yield pools
    for pool in pools:
        pool.close()


@pytest.fixture
def ranks(_pools, tmp_path_factory):
    """Four processes, which serve every test until one leaves them in disorder."""
    if _pools and _pools[0].broken:
        _pools.pop().close()
    if not _pools:
        _pools.append(Ranks(tmp_path_factory.mktemp("ranks")))
    return _pools[0]
