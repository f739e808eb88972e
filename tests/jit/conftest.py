import pytest

from toy_project import ToyProject, copy


@pytest.fixture
def cold(tmp_path):
    return ToyProject(tmp_path)


@pytest.fixture(scope="session")
def filled_cache(tmp_path_factory):
    project = ToyProject(tmp_path_factory.mktemp("filled"))
    project.load()
    return project.cache


@pytest.fixture
def warm(cold, filled_cache):
    """A project whose CPU module was built elsewhere: so no key may depend on a path."""
    copy(filled_cache, cold.cache)
    return cold
