"""Finds the pipeline that APP names."""

import importlib
import importlib.util
import logging
import os
import re
import shlex
import sys
from pathlib import Path
from traceback import walk_tb
from types import ModuleType

import click

from kpipe.applications.app import App
from kpipe.cli.root import Failure
from kpipe.cli.terminal import is_users, log_to_stderr, print_users_traceback
from kpipe.errors import ConfigError, describe
from kpipe.pipeline import Pipeline, being_loaded
from kpipe.stream import Stream
lazy from kpipe.applications.registry import Registry


def load_pipeline(app: str, log_level: int = logging.WARNING) -> Pipeline:
    """APP may also be `module:app/ID`, one handler of an `App`, or an `App` that has only one."""
    named = re.fullmatch(r"(.+?:\w+)/(.+)", app)
    name, id = (named[1], named[2]) if named and not Path(app).is_file() else (app, None)
    found = find(name, log_level)
    if isinstance(found, App):
        found = _handlers_pipeline(name, found, id)
    elif id is not None:
        raise click.UsageError(f"{name} is not a kpipe.App, so it has no handler {id!r}.")
    return as_pipeline(app, found)


def _handlers_pipeline(name: str, app: App, id: str | None) -> Pipeline:
    handlers = app.handlers
    if not handlers:
        raise click.UsageError(f"{name} has no handler. Add one with register().")
    if id is None and len(handlers) == 1:
        [id] = handlers
    if id is None or id not in handlers:
        fault = "has several handlers" if id is None else f"has no handler {id!r}"
        choices = ", ".join(shlex.quote(f"{name}/{each}") for each in handlers)
        raise click.UsageError(f"{name} {fault}. Name one: {choices}.")
    return handlers[id].pipeline


def find(app: str, log_level: int) -> object:
    """Whatever APP names. A TOML file stands for the pipeline that it describes."""
    if app.endswith(".toml"):
        return configured(app, log_level)
    source, colon, attribute = app.rpartition(":")
    if not colon or not source or not attribute:
        raise click.UsageError(
            f"APP is module:attribute or file.py:attribute, such as app:pipeline, not {app!r}."
        )
    module = _import(source)
    log_to_stderr(log_level)
    if not hasattr(module, attribute):
        names = [name for name, value in vars(module).items() if isinstance(value, Pipeline)]
        known = f"Its pipelines: {', '.join(names)}." if names else "It defines no pipeline."
        raise click.UsageError(f"{source} has no attribute {attribute!r}. {known}")
    return getattr(module, attribute)


def configured(path: str | None, log_level: int) -> Pipeline:
    """From a TOML file or, without one, from the environment."""
    log_to_stderr(log_level)
    return Registry().from_environment() if path is None else Registry().from_file(path)


def as_pipeline(app: str, found: object) -> Pipeline:
    if isinstance(found, Stream):
        raise click.UsageError(f"{app} has no sink. End it with a terminal, such as .to_console().")
    if not isinstance(found, Pipeline):
        raise click.UsageError(
            f"{app} is a {type(found).__name__}, not a pipeline. Name a variable that holds what "
            "a terminal such as .to_console() returns."
        )
    found.plan.require_connection()
    return found


def _import(source: str) -> ModuleType:
    is_file = source.endswith(".py")
    if is_file and not Path(source).is_file():
        raise click.UsageError(f"There is no file {source} in {os.getcwd()}.")
    if not is_file and not all(source.split(".")):
        raise click.UsageError(f"{source!r} is neither a module's name nor a file ending in .py.")
    folder = str(Path(source).resolve().parent) if is_file else os.getcwd()
    if folder not in sys.path:
        sys.path.insert(0, folder)
    loading = being_loaded.set(True)
    try:
        return _import_file(Path(source).resolve()) if is_file else importlib.import_module(source)
    except ConfigError as error:
        lines = [(frame, line) for frame, line in walk_tb(error.__traceback__) if is_users(frame)]
        where = f"{lines[-1][0].f_code.co_filename}, line {lines[-1][1]}" if lines else source
        raise Failure(f"{where}: {error}") from None
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{source}.".startswith(f"{error.name}."):
            raise click.UsageError(
                f"There is no module {source} in {folder} or among the installed packages. Run "
                "this from its folder, or give its file: path/to/app.py:pipeline."
            ) from None
        print_users_traceback(error)
        raise Failure(f"{source} cannot be imported. {describe(error)}") from None
    finally:
        being_loaded.reset(loading)


def _import_file(path: Path) -> ModuleType:
    # Under its own name where that is free, so that pickle and its neighbours can find it.
    name = path.stem
    taken = name in sys.modules or name in sys.stdlib_module_names
    spec = importlib.util.spec_from_file_location(f"_app_{name}" if taken else name, path)
    if spec is None or spec.loader is None:
        raise ImportError(f"Python has no loader for {path}")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
