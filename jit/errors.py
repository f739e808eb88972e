"""The two ways in which a load can fail."""

from pathlib import Path


class PayloadIntegrityError(RuntimeError):
    """The payload, which holds the kernels' sources, is not the one released with this package.

    A file is missing or does not match its hash. Reinstall the package. `flashinfer-like verify`
    runs the same check.
    """


class BuildError(RuntimeError):
    """A kernel is not in the cache, and could not be compiled.

    Attributes:
        cause: What went wrong.
        remedy: What to do about it.
        log: The compiler's output, or an empty string.
        log_path: The file that holds `log`, or None if none was written.
    """

    def __init__(self, cause: str, remedy: str, log: str = "") -> None:
        super().__init__(cause, remedy, log)
        self.cause = cause
        self.remedy = remedy
        self.log = log
        self.log_path: Path | None = None

    def __str__(self) -> str:
        location = f"\nLog: {self.log_path}" if self.log_path else ""
        return f"{self.cause}\n{self.remedy}{location}"
