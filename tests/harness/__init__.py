"""What the families' tests and the contract suite share. See docs/testing.md."""

import pytest

pytest.register_assert_rewrite(
    *(f"harness.{name}" for name in ("attention", "decode", "operations", "oracle", "residuals"))
)
