"""The Hopper GDN kernels, with the products that compilers other than nvcc 13.0 are given."""

import dataclasses

import pytest
import torch

import host_model
from flashinfer_like._core import runtime
from flashinfer_like.jit import manifest
from harness.gdn import GdnTarget


@pytest.mark.host_model
@pytest.mark.parametrize("route", ["model-plain", "model-cut"])
def test_the_results_are_the_same(route):
    sources = manifest.verify().sources("gdn_prefill_hopper", "bf16", "sm_90a")
    flags = (*sources.device_flags, "-DWHOLE_ACCUMULATORS")
    whole = host_model.load(dataclasses.replace(sources, device_flags=flags))
    target = GdnTarget(route, seed=0)
    problem = target.problem([330, 1, 63])  # enough chunks for the stages to be used again
    with host_model.installed():
        expected = target.results(problem)
    with host_model.installed(), runtime.steered(lambda *_: whole):
        found = target.results(problem)
    assert all(map(torch.equal, found, expected))
