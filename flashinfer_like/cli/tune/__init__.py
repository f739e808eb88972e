"""The `tune` command."""

from collections.abc import Sequence

HELP = "Time each operation's choices on this GPU, and save those that beat the defaults."


def main(argv: Sequence[str], prog: str) -> int:
    # Imported late, so that the other commands do not wait for torch.
    from flashinfer_like.cli.tune import command

    return command.main(argv, prog)
