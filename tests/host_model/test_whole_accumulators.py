"""The Hopper GDN kernels, with the products that compilers other than nvcc 13.0 are given."""

import dataclasses

import pytest
import torch

import host_model
from flashinfer_like.jit import manifest
from gdn.targets import Target


@pytest.mark.host_model
@pytest.mark.parametrize("route", ["model-plain", "model-cut"])
def test_the_results_are_the_same(route, monkeypatch):
    sources = manifest.verify().sources("gdn_prefill_hopper", "bf16", "sm_90a")
    flags = (*sources.device_flags, "-DWHOLE_ACCUMULATORS")
    whole = host_model.load(dataclasses.replace(sources, device_flags=flags))
    target = Target(route, seed=0)
    problem = target.problem([330, 1, 63])  # enough chunks for the stages to be used again
    with host_model.installed():
        expected = target.results(problem)
    monkeypatch.setattr(host_model, "launcher", lambda *_: whole)
    with host_model.installed():
        found = target.results(problem)
    assert all(map(torch.equal, found, expected))
