"""The shapes that are measured, and their notation: `7000+37x32` is one of 7000 and 32 of 37."""

import itertools
import random
import re
from collections.abc import Iterable
from dataclasses import dataclass

HEAD_SIZE = 128
# From this many (sequence, value head) pairs on, one block per pair fills a Hopper card.
FULL_PAIRS = 128


@dataclass(frozen=True)
class Shape:
    key_heads: int
    value_heads: int
    lengths: tuple[int, ...]
    set_name: str = "custom"
    head_sizes: tuple[int, int] = (HEAD_SIZE, HEAD_SIZE)  # K and V

    @property
    def tokens(self) -> int:
        return sum(self.lengths)

    @property
    def usual_size(self) -> bool:
        return self.head_sizes == (HEAD_SIZE, HEAD_SIZE)

    @property
    def full(self) -> bool:
        return len(self.lengths) * self.value_heads >= FULL_PAIRS

    @property
    def fused(self) -> bool:
        """Whether every contender gets raw gates, an L2 norm to apply and a pool to update."""
        return self.set_name == "engine_step"

    def __str__(self) -> str:
        text = f"{self.key_heads}/{self.value_heads} {format_lengths(self.lengths)}"
        return text if self.usual_size else "{} at {}/{}".format(text, *self.head_sizes)


def parse_head_sizes(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([1-9][0-9]*)(?:/([1-9][0-9]*))?", text)
    if match is None:
        raise ValueError(f"the head size must be like 128 or 96/192, got {text!r}")
    return int(match[1]), int(match[2] or match[1])


def parse_lengths(text: str) -> tuple[int, ...]:
    lengths: list[int] = []
    for term in text.split("+"):
        match = re.fullmatch(r"([1-9][0-9]*)(?:x([1-9][0-9]*))?", term)
        if match is None:
            raise ValueError(f"lengths must be positive and written like 7000+37x32, got {text!r}")
        lengths += [int(match[1])] * int(match[2] or 1)
    return tuple(lengths)


def format_lengths(lengths: Iterable[int]) -> str:
    runs = ((length, len(list(run))) for length, run in itertools.groupby(lengths))
    return "+".join(f"{length}x{count}" if count > 1 else f"{length}" for length, count in runs)


def parse_heads(text: str) -> tuple[int, int]:
    """One number stands for both."""
    match = re.fullmatch(r"([1-9][0-9]*)(?:/([1-9][0-9]*))?", text)
    if match is None or int(match[2] or match[1]) % int(match[1]):
        raise ValueError(
            f"heads must be key heads, a slash and a multiple of them, like 16/32, got {text!r}"
        )
    return int(match[1]), int(match[2] or match[1])


def cross(heads: Iterable[str], lengths: Iterable[str], set_name: str = "custom") -> list[Shape]:
    """Every length mix at every head layout, both in their text form."""
    return [
        Shape(*parse_heads(layout), parse_lengths(mix), set_name)
        for layout, mix in itertools.product(heads, lengths)
    ]


# The Qwen3.5 models, the largest also at tensor-parallel degrees 8, 4 and 2, and Kimi Linear.
LAYOUTS = ("2/8", "4/16", "8/32", "16/64", "16/32", "16/48", "16/16", "32/32")
_SINGLE = ("65536", "32768", "16384", "8192", "4096", "2048")
_SPLITS_OF_8192 = ("6144+2048", "4096x2", "2048+6144", "1024+7168", "2048x4", "1024x8")
_BATCHES = ("8192x8", "8192x16", "8192x32")
_RAGGED = "3001+1777+950+611+333+129+64+7"


def irregular(seed: int = 0) -> list[Shape]:
    """Per layout, 5,000 to 20,000 tokens cut at random into 1, 2, 5 and 12 sequences."""
    generator = random.Random(seed)
    shapes = []
    for layout, sequences in itertools.product(LAYOUTS, (1, 2, 5, 12)):
        tokens = generator.randint(5_000, 20_000)
        cuts = [0, *sorted(generator.sample(range(1, tokens), sequences - 1)), tokens]
        lengths = tuple(end - begin for begin, end in itertools.pairwise(cuts))
        shapes.append(Shape(*parse_heads(layout), lengths, "irregular"))
    return shapes


_GRID = cross(LAYOUTS, _SINGLE + _SPLITS_OF_8192 + _BATCHES, "grid")
SETS = {
    "grid": _GRID,
    "full": [shape for shape in _GRID if shape.full],
    "sparse": [shape for shape in _GRID if not shape.full],
    "serving": cross(
        LAYOUTS, ("128", "512", "7000+37x32", _RAGGED, "200x40", "8000+1x192"), "serving"
    ),
    "engine_step": cross(("4/16", "16/32", "16/64"), ("8192", _RAGGED, "200x40"), "engine_step"),
    "irregular": irregular(),
}
