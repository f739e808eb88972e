"""The two ways in which a load can fail."""

from pathlib import Path


class PayloadIntegrityError(RuntimeError):
    """The payload is not the one that this package was released with."""


class BuildError(RuntimeError):
    """A module could not be compiled. `log_path` holds `log`, if it could be written."""

    def __init__(self, cause: str, remedy: str, log: str = "") -> None:
        super().__init__(cause, remedy, log)
        self.cause = cause
        self.remedy = remedy
        self.log = log
        self.log_path: Path | None = None

    def __str__(self) -> str:
        location = f"\nLog: {self.log_path}" if self.log_path else ""
        return f"{self.cause}\n{self.remedy}{location}"
