"""Tables, logs and tracebacks. No text that passes through here acts as markup or control."""

import logging
import sys
from collections.abc import Collection, Iterable, Sequence
from traceback import StackSummary, TracebackException, walk_tb
from types import FrameType

import click
from rich.console import Console
from rich.table import Table

from kpipe.cli.json_logs import apply_log_format, logs_are_json
from kpipe.cli.root import printable_lines
from kpipe.errors import ConfigError, Reject, printable

# In a pipe or a file, a row stays on one line.
_UNBOUNDED_WIDTH = 100_000


def console(stderr: bool = False) -> Console:
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _UNBOUNDED_WIDTH
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def note(text: str, level: int = logging.INFO) -> None:
    """A line for the person, on stderr."""
    if logs_are_json():
        logging.getLogger("kpipe").log(level, "%s", text)
    else:
        click.echo(printable_lines(text), err=True)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], numeric: Collection[str] = ()
) -> None:
    table = Table(box=None, pad_edge=False)
    for name in columns:
        table.add_column(name, justify="right" if name in numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    screen = console()
    with screen.capture() as captured:
        screen.print(table)
    for line in captured.get().splitlines():
        click.echo(line.rstrip())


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
