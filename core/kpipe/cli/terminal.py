"""Tables, logs and tracebacks. No text that passes through here acts as markup or control."""

import logging
import math
import shutil
import sys
import textwrap
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from traceback import StackSummary, TracebackException, walk_tb
from types import FrameType

import click
lazy from rich.console import Console  # it takes longer to import than most commands to run
lazy from rich.progress import MofNCompleteColumn, Progress

from kpipe.cli.json_logs import apply_log_format, logs_are_json
from kpipe.cli.root import printable_lines
from kpipe.errors import ConfigError, Reject, printable

_NARROWEST_COLUMN = 20


def console(stderr: bool = False) -> Console:
    """For what moves on the screen."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


@contextmanager
def progress(doing: str, total: int | None = None) -> Iterator[Callable[[int], object]]:
    """A bar on a terminal. Call what it gives with the count so far."""
    if not sys.stderr.isatty():
        yield lambda count: None
        return
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console(stderr=True), transient=True) as bar:
        task = bar.add_task(doing, total=total)
        yield lambda count: bar.update(task, completed=count)


def note(text: str, level: int = logging.INFO) -> None:
    """A line for the person, on stderr."""
    if logs_are_json():
        logging.getLogger("kpipe").log(level, "%s", text)
    else:
        click.echo(printable_lines(text), err=True)


def print_lines(lines: Iterable[str]) -> None:
    """Lines of JSON, which is UTF-8 in any locale."""
    if lines := list(lines):
        click.echo("\n".join(lines).encode())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], numeric: Collection[str] = ()
) -> None:
    click.echo("\n".join(table_lines(columns, rows, numeric)))


def table_lines(
    columns: Sequence[str], rows: Iterable[Sequence[object]], numeric: Collection[str] = ()
) -> Iterator[str]:
    """On a terminal the last column folds. In a pipe or a file, a row stays on one line."""
    table = [columns, *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    aligned = [str.rjust if name in numeric else str.ljust for name in columns]
    indent = " " * (sum(widths[:-1]) + 2 * len(widths[:-1]))
    most = shutil.get_terminal_size().columns if sys.stdout.isatty() else math.inf
    for row in table:
        cells = [align(c, width) for align, c, width in zip(aligned, row, widths, strict=True)]
        line = "  ".join(cells).rstrip()
        if len(line) > most >= len(indent) + _NARROWEST_COLUMN:
            line = textwrap.fill(line, int(most), subsequent_indent=indent, break_on_hyphens=False)
        yield line


class _LogLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:  # sys.stderr is looked up each time, because a progress bar replaces it
            sys.stderr.write(printable_lines(self.format(record)) + "\n")
        except Exception:
            self.handleError(record)


def log_to_stderr(level: int) -> None:
    """If the user's module has set logging up, only `--log-format json` changes it."""
    if not logging.getLogger().handlers:
        form = "%(asctime)s %(levelname)s %(message)s"
        logging.basicConfig(format=form, datefmt="%Y-%m-%d %H:%M:%S", handlers=[_LogLines()])
        logging.getLogger("kpipe").setLevel(level)
    apply_log_format()


def print_users_traceback(error: BaseException | None) -> None:
    """Shows the first exception in the chain of causes that came through the user's code."""
    while error is not None:
        frames = [frame for frame, _ in walk_tb(error.__traceback__)]
        if any(map(is_users, frames)) and not isinstance(error, Reject | ConfigError):
            break
        error = error.__cause__
    else:
        return
    whole = TracebackException.from_exception(error)
    _trim(whole, error)
    note("".join(whole.format()), logging.ERROR)


def _trim(shown: TracebackException | None, error: BaseException | None) -> None:
    if shown is None or error is None:
        return
    frames = [frame for frame, _ in walk_tb(error.__traceback__)]
    first = next((index for index, frame in enumerate(frames) if is_users(frame)), 0)
    pairs = list(zip(shown.stack, frames, strict=False))[first:]
    shown.stack = StackSummary.from_list([line for line, frame in pairs if not _is_ours(frame)])
    _trim(shown.__cause__, error.__cause__)
    _trim(shown.__context__, error.__context__)


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _is_ours(frame: FrameType) -> bool:
    package = _package(frame)
    return package.partition("_")[0] == "kpipe" or package == "importlib"


def is_users(frame: FrameType) -> bool:
    return not _is_ours(frame) and _package(frame) not in sys.stdlib_module_names
