"""Prints each outcome as it arrives, and at the end a report that can go into a bug report."""

import textwrap
import time

from flashinfer_like.cli import progress
from flashinfer_like.cli.selftest.messages import Agenda, Outcome


class Report:
    def __init__(self) -> None:
        self.outcomes: list[Outcome] = []
        self._agenda = Agenda("", {}, [])
        self._stopped = ""
        self._start = time.perf_counter()

    @property
    def complete(self) -> bool:
        """Whether every case has an outcome."""
        return 0 < len(self.outcomes) == len(self._agenda.cases)

    def begin(self, agenda: Agenda) -> None:
        """A worker that replaces another announces the same again."""
        if not self._agenda.cases:
            self._agenda = agenda
            print(f"Testing {len(agenda.cases)} cases on {agenda.facts['device']}.", flush=True)

    def add(self, outcome: Outcome) -> None:
        cases = self._agenda.cases
        family, dtype, name = cases[len(self.outcomes)]
        self.outcomes.append(outcome)
        verdict = "FAILED" if outcome.faults else f"ok, at {outcome.share:.0%} of its bound"
        text = f"{family} {dtype} {name}: {verdict}"
        print(progress.line(len(self.outcomes), len(cases), text), flush=True)

    def stop(self, cause: str) -> None:
        """The remaining cases will not run."""
        self._stopped = cause

    def conclude(self) -> bool:
        """Returns whether every case ran and passed."""
        cases, passed = self._agenda.cases, sum(not outcome.faults for outcome in self.outcomes)
        summary = f"{passed} of {len(cases)} cases passed"
        if self.complete and passed == len(cases):
            print(f"{summary} in {time.perf_counter() - self._start:.0f} s.")
            return True
        print("\n----- flashinfer-like selftest: paste from here into a bug report -----")
        for label, text in self._agenda.facts.items():
            _show(label, text)
        self._show_failures()
        print()
        if self._stopped:
            _show("stopped", f"{self._stopped}, so the remaining cases did not run")
        _show("result", f"FAILED: {summary}" if cases else "FAILED: no case ran")
        return False

    def _show_failures(self) -> None:
        """Cases that failed alike stand together, as all those of a module that did not build."""
        alike: dict[tuple[tuple[str, ...], str], list[tuple[str, str, str]]] = {}
        for case, outcome in zip(self._agenda.cases, self.outcomes, strict=False):
            if outcome.faults:
                alike.setdefault((outcome.modules, "\n".join(outcome.faults)), []).append(case)
        for (modules, faults), cases in alike.items():
            family, dtype, _ = cases[0]
            options = f"--device {self._agenda.device} --op {family} --dtype {dtype}"
            print()
            _show("case", "\n".join(map(" ".join, cases)))
            _show("modules", "\n".join(modules) or "none was called")
            _show("fault", faults)
            _show("repeat", f"flashinfer-like selftest {options}")


def _show(label: str, text: str) -> None:
    print(f"{label:11}{textwrap.indent(text, ' ' * 11).lstrip()}")
