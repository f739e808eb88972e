"""The correctness suite of attention residuals."""

import pytest

pytest.register_assert_rewrite("residuals.backends")
