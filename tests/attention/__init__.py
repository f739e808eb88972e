"""The correctness suite of attention: one set of tests for every kernel."""

import pytest

pytest.register_assert_rewrite("attention.kernels")
