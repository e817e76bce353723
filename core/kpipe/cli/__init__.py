"""The `kpipe` command. Data goes to stdout, and logs and progress to stderr."""

from collections.abc import Sequence


def main(args: Sequence[str] | None = None) -> None:
    """Exits with 0, with 1 for a failure, or with 2 for a wrong call."""
    from kpipe.cli.root import root  # a pipeline that loads `plugin` has no use for click

    root.main(args, prog_name="kpipe")
