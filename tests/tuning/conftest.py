import pytest

from flashinfer_like import tuning_file


@pytest.fixture
def path(tmp_path, monkeypatch):
    """The tuning file of a process that has not read it yet."""
    monkeypatch.setenv("FLASHINFER_LIKE_TUNING_FILE", str(tmp_path / "tuning.json"))
    tuning_file.load.cache_clear()
    yield tmp_path / "tuning.json"
    tuning_file.load.cache_clear()
