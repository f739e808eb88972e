"""The options with which `build`, `doctor` and `selftest` keep to a part of the payload."""

import argparse
from typing import NamedTuple

from flashinfer_like.jit import manifest

DTYPES = ("bf16", "fp16", "fp32")


class Selection(NamedTuple):
    """An empty tuple stands for all."""

    families: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    backward: bool = True

    def takes(self, family: str, dtype: str | None, backward: bool) -> bool:
        """A `dtype` of None is that of code which serves every dtype."""
        return (
            (not self.families or family in self.families)
            and (not self.dtypes or dtype is None or dtype in self.dtypes)
            and (self.backward or not backward)
        )

    def targets(self, payload: manifest.Payload, arch: str) -> list[tuple[str, str, str]]:
        """The (module, variant, arch) that it needs on one architecture."""
        return [
            (module, variant, arch)
            for module, variant, other in payload.targets(arch)
            if other == arch
            and self.takes(family_of(module), dtype_of(variant), "backward" in module.split("_"))
        ]

    @property
    def flags(self) -> str:
        """As on a command line, with a space before each word."""
        words = ["--op", *self.families] if self.families else []
        words += ["--dtype", *self.dtypes] if self.dtypes else []
        return "".join(f" {word}" for word in words + ["--no-backward"] * (not self.backward))


EVERYTHING = Selection()


def family_of(module: str) -> str:
    return module.partition("_")[0]


def dtype_of(variant: str) -> str | None:
    """None for a variant that serves every dtype."""
    word = variant.partition("_")[0]
    return word if word in DTYPES else None


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--op",
        action="extend",
        nargs="+",
        metavar="FAMILY",
        help="such as gdn, kda or attention: the first word of a module's name (default: all)",
    )
    parser.add_argument(
        "--dtype", action="extend", nargs="+", choices=DTYPES, help="of the inputs (default: all)"
    )
    parser.add_argument("--no-backward", action="store_true", help="leave out the backward passes")


def read(options: argparse.Namespace) -> Selection:
    known = sorted({family_of(module) for module in manifest.verify().modules})
    for family in options.op or ():
        if family not in known:
            raise argparse.ArgumentTypeError(
                f"--op is {family!r}; it must be among {', '.join(known)}"
            )
    return Selection(tuple(options.op or ()), tuple(options.dtype or ()), not options.no_backward)


def require_kernels(selection: Selection, payload: manifest.Payload, archs: list[str]) -> None:
    """Refuse a family that was named, or a whole selection, with no kernel on any of `archs`."""
    for family in selection.families or (None,):
        part = selection._replace(families=(family,) if family else ())
        if not any(part.targets(payload, arch) for arch in archs):
            raise argparse.ArgumentTypeError(f"{', '.join(archs)} has no kernel for{part.flags}")
