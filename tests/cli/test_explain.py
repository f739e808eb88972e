"""`explain` gives the plan that a real call on that card would get, and says where it came from."""

from itertools import accumulate

import pytest
import torch

import flashinfer_like
from flashinfer_like._core import runtime
from flashinfer_like.cli import explain, main
from flashinfer_like.dispatch import Device


@pytest.fixture
def explained(monkeypatch, tmp_path):
    """Gives the device and the plan that the command would print."""
    seen = []
    monkeypatch.setattr(explain, "print_plan", lambda *given: seen.append(given[1:3]))
    monkeypatch.setattr(explain.tuning_file, "load", lambda: None)

    def run(*arguments):
        assert main(["explain", *arguments]) == 0
        return seen.pop()

    return run


@pytest.mark.parametrize("rule", ["gdn", "kda", "gdn2"])
@pytest.mark.parametrize("hint", [None, -5, 0, 700, 3000, 10**9])
def test_any_hint_gives_the_plan_of_the_real_call(explained, rule, hint):
    lengths = [3000, 37, 37]
    flags = ["--no-hint"] if hint is None else [f"--max-seqlen={hint}"]
    device, plan = explained("3000+37x2", "--rule", rule, "--heads", "2", *flags)
    rows = torch.empty(sum(lengths), 2, 128, dtype=torch.bfloat16)
    given = {"w": rows} if rule == "gdn2" else {}
    given |= {"cu_seqlens": torch.tensor([0, *accumulate(lengths)]), "max_seqlen": hint}
    given |= {"initial_state": torch.empty(3, 2, 128, 128), "output_final_state": True}
    prepare = getattr(flashinfer_like, f"prepare_{rule}_prefill")
    with runtime.steered(lambda *_: print, **device._asdict()):
        assert prepare(rows, rows, rows, use_cp="auto", **given).plan == plan


@pytest.mark.parametrize(
    ("card", "flags", "arch", "processors"),
    [
        ("NVIDIA A100", "", "sm_80", 108),
        ("NVIDIA A100-SXM4-80GB", "", "sm_80", 108),
        ("NVIDIA A100 80GB PCIe", "--processors 42", "sm_80", 42),
        ("NVIDIA A10", "--arch sm_86", "sm_86", 72),
        ("NVIDIA L4", "", "sm_89", 58),
        ("NVIDIA H100 PCIe", "", "sm_90a", 114),
        ("NVIDIA H100 80GB HBM3", "", "sm_90a", 132),
        ("NVIDIA H20", "", "sm_90a", 78),
        ("NVIDIA GeForce RTX 5090", "", "sm_120", 170),
        ("A new card", "--arch sm_90a --processors 132", "sm_90a", 132),
    ],
)
def test_a_card_s_name_gives_its_own_plan(explained, card, flags, arch, processors):
    device, plan = explained("--card", card, *flags.split())
    assert device == Device(arch, processors, card)
    assert plan == explained("--arch", arch, "--processors", str(processors))[1]


@pytest.mark.parametrize(
    ("card", "flags", "message"),
    [
        ("Tesla V100", "", "'Tesla V100' is not known; give --arch and --processors"),
        ("NVIDIA GeForce RTX 4090 Laptop GPU", "--arch sm_89", "not known; give --processors,"),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", "--processors 14", "not known; give --arch,"),
        ("NVIDIA A100", "--arch sm_90a", "--arch is sm_90a, but the NVIDIA A100 is sm_80"),
    ],
)
def test_a_card_whose_hardware_is_in_doubt_is_refused(explained, capsys, card, flags, message):
    with pytest.raises(SystemExit, match="2"):
        explained("--card", card, *flags.split())
    assert message in capsys.readouterr().err
