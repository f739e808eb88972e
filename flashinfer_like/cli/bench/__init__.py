"""The `bench` command. Its options depend on the mode, so it reads them itself."""

from collections.abc import Sequence

HELP = "Measure speed and accuracy beside whichever other libraries are installed."
# The default shape takes most of a minute on a CPU, where transformers is the peer.
_SHORT_RUN = "--lengths 512 --repeats 5"


def main(argv: Sequence[str], prog: str) -> int:
    # Imported late, so that the other commands do not wait for torch.
    from flashinfer_like.cli.bench import command
    from flashinfer_like.cli.measuring.timing import chosen_device

    if not argv and chosen_device(None).type == "cpu":
        print(f"There is no GPU, so this is `{prog} {_SHORT_RUN}`. See --help for more.")
        argv = _SHORT_RUN.split()
    return command.main(argv, prog)
