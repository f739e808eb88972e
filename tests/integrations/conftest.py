import pytest


@pytest.fixture
def adapter():
    """The transformers adapter, which is off before the test and after it."""
    pytest.importorskip("transformers", minversion="5.17")
    from flashinfer_like.integrations import transformers

    yield transformers
    transformers.disable()
