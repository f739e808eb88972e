"""The README's example runs as printed."""

import re
from pathlib import Path

import torch

from flashinfer_like.reference import gated_delta_rule, relative_error

README = Path(__file__).parents[2] / "README.md"


def test_the_example_matches_the_reference():
    (code,) = re.findall(r"```python\n(.*?)```", README.read_text(), re.DOTALL)
    names = {}
    torch.manual_seed(0)
    try:
        exec(code, names)
    finally:
        torch.set_default_device(None)
    inputs = (names[name] for name in ("q", "k", "v", "g", "beta"))
    expected = gated_delta_rule(*inputs, cu_seqlens=[0, 300, 1000], use_qk_l2norm_in_kernel=True)
    assert max(map(relative_error, (names["output"], names["state"]), expected)) < 1e-2
