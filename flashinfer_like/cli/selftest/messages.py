"""What the watching process and its worker tell each other."""

from typing import Literal, NamedTuple

from flashinfer_like.cli.selection import Selection


class Request(NamedTuple):
    """The worker's orders."""

    device: str | None
    selection: Selection
    jobs: int
    first: int = 0  # Earlier workers have dealt with the cases before this one.


class Refusal(NamedTuple):
    """The request is bad usage."""

    cause: str


class Agenda(NamedTuple):
    """What will be tested, and on what."""

    device: str
    facts: dict[str, str]  # for a bug report
    cases: list[tuple[str, str, str]]  # the family, the dtype and the name


class Note(NamedTuple):
    """A line of progress."""

    text: str


class Phase(NamedTuple):
    """What the worker does from now on. Each kind of work has its own time limit."""

    work: Literal["compile", "reference", "kernels"]
    modules: tuple[str, ...] | None = None  # that the case has called; None outside a case


class Outcome(NamedTuple):
    """The end of a case. It passed if it has no faults."""

    faults: list[str]
    modules: tuple[str, ...]
    share: float | None = None  # the largest of its errors, each over its bound


Message = Refusal | Agenda | Note | Phase | Outcome
