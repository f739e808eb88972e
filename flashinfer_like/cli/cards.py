"""Cards that are not here: how their architectures are spelt, and what their names tell."""

import argparse
import re
from collections.abc import Container

from flashinfer_like.dispatch import Device
from flashinfer_like.dispatch.entries import Winners

# Whole names, as the driver gives them, less the maker's.
_CARDS = {
    r"A[18]00([- ](SXM4|PCIE|PCIe|\d+GB))*": ("sm_80", 108),
    r"A30": ("sm_80", 56),
    r"A10": ("sm_86", 72),
    r"A40|RTX A6000": ("sm_86", 84),
    r"RTX 3090": ("sm_86", 82),
    r"L4": ("sm_89", 58),
    r"L40S?|RTX 6000 Ada Generation": ("sm_89", 142),
    r"RTX 4090": ("sm_89", 128),
    r"H[18]00 PCIe": ("sm_90a", 114),
    r"H[128]00( (SXM5?|NVL|\d+GB|HBM3e?))*": ("sm_90a", 132),
    r"H20": ("sm_90a", 78),
    r"B200": ("sm_100a", 148),
    r"RTX 5090": ("sm_120", 170),
}


def check_spelling(arch: str, known: Container[str]) -> None:
    """Refuses --arch sm_90 where it is known as sm_90a."""
    if arch not in known and f"{arch}a" in known:
        raise argparse.ArgumentTypeError(f"--arch is {arch!r}; here it is called {arch}a")


def describe(
    card: str, arch: str | None, processors: int | None, winners: Winners | None
) -> Device:
    """What is None comes from the card's tuned entries, or else from a table of common cards."""
    measured = {key[1:3] for key in (winners.entries if winners else ()) if key.card == card}
    model = card.removeprefix("NVIDIA ").removeprefix("GeForce ")
    listed = {facts for pattern, facts in _CARDS.items() if re.fullmatch(pattern, model)}
    known = measured or listed
    archs, counts = (sorted({facts[index] for facts in known}) for index in (0, 1))
    if arch is not None and archs and arch not in archs:
        raise ValueError(f"--arch is {arch}, but the {card} is {archs[0]}")
    missing = [
        flag
        for flag, given, found in (("--arch", arch, archs), ("--processors", processors, counts))
        if given is None and len(found) != 1
    ]
    if missing:
        cause = "has tuned entries that disagree on its hardware" if known else "is not known"
        raise ValueError(
            f"the card {card!r} {cause}; give {' and '.join(missing)}, "
            "as `flashinfer-like doctor` shows them on its machine"
        )
    sms = int(counts[0]) if processors is None else processors
    return Device(str(archs[0]) if arch is None else arch, sms, card, winners)
