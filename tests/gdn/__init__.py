"""The correctness suite of GDN prefill: one set of tests for every backend and route."""

import pytest

pytest.register_assert_rewrite("gdn.oracle", "gdn.targets")
