"""`kpipe.App`: several handlers, each in a process of its own."""

import inspect
import logging
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any, Literal, Never
lazy import asyncio

from kpipe.applications.handlers import Handler, parsed, send_logs_to, watched_by
from kpipe.applications.setting_keys import with_tombstones
from kpipe.arguments import Duration
from kpipe.config import with_environment
from kpipe.errors import ConfigError, PipelineError
from kpipe.functions import check_function
from kpipe.handle import Handle
from kpipe.pipeline import Pipeline
from kpipe.plugins import resolve
from kpipe.record import Record
from kpipe.status import Metrics
from kpipe.topics import TopicsLike
lazy from kpipe.applications.supervisor import Supervisor

ExceptionHandler = Callable[[PipelineError, Handler], object]

_WITHOUT_FORK = (
    "This platform cannot fork, so each handler's process imports the application again. Make "
    "the App and register its handlers at the top level of a module, and call run() under "
    'if __name__ == "__main__".'
)


class App:
    """`config` and `offset_store`, a name with its options or a store, serve the handlers that are
    registered by keywords.

    `exception_handler(error, handler)` hears once of each handler that fails. It runs in that
    handler's process, where `error.__cause__` has its traceback, or in the master if that died.
    """

    def __init__(
        self,
        config: Mapping[str, Any] | None = None,
        *,
        logger: logging.Logger | None = None,
        exception_handler: ExceptionHandler | None = None,
        offset_store: object = None,
        **store_options: Any,
    ) -> None:
        if exception_handler is not None:
            check_function("exception_handler", exception_handler, arguments=2)
        if store_options and offset_store is None:
            raise ConfigError(
                f"App has no option {', '.join(store_options)}. It takes logger, "
                "exception_handler, and offset_store with that store's options."
            )
        self._config = with_environment(config)
        self._logger = _checked(logger) or logging.getLogger("kpipe")
        self._exception_handler = exception_handler
        self._store, self._store_options = offset_store, store_options
        self._handlers: dict[str, Handler] = {}

    def __repr__(self) -> str:
        return f"<App of {', '.join(self._handlers) or 'no handlers'}>"

    @property
    def handlers(self) -> Mapping[str, Handler]:
        return dict(self._handlers)

    def register(
        self,
        pipeline: Pipeline | None = None,
        *,
        id: str | None = None,
        topic: TopicsLike | None = None,
        handler: Callable[[Any], object] | None = None,
        parser: object = None,
        retries: int = 0,
        delay: Duration = 0,
        record: bool = False,
        tombstones: Literal["forward", "skip"] | Callable[[Record[Any]], object] | None = None,
        logger: logging.Logger | None = None,
        **unknown: Never,
    ) -> Handler:
        """Adds a pipeline as it is, or a `handler` for the records of `topic` in partition order.

        Such a handler's `id` is its consumer group, so its offsets are kept under it. `parser` is
        a function, a format's or codec's name, or a list of them; with none, values are bytes.
        `delay` is a rest after each polled batch.
        """
        if unknown:
            raise ConfigError(f"register(id={id!r}) has no option {', '.join(unknown)}.")
        has_keywords = any((topic, handler, parser, retries, delay, record, tombstones))
        if pipeline is not None and (has_keywords or not isinstance(pipeline, Pipeline)):
            raise ConfigError(
                "register takes id=, topic= and handler=, or else a pipeline that has its sink and "
                "its own settings."
            )
        id = self._new_id(pipeline.plan.name if pipeline is not None and id is None else id)
        if pipeline is None:
            if topic is None or handler is None:
                missing = "topic" if topic is None else "handler"
                raise ConfigError(f"register(id={id!r}): missing the argument {missing!r}.")
            stream: Any = (
                parsed(topic, self._config | {"group.id": id}, parser)
                .with_processing_mode("sequential")
                .with_retry(retries, strategy="exponential")
                .with_batch_delay(delay)
            )
            if tombstones is not None:
                stream = with_tombstones(stream, tombstones)
            if self._store is not None:
                stream = stream.with_offset_store(self._store, **self._store_options)
            pipeline = stream.to_custom(handler, record=record)
        self._handlers[id] = Handler(id, pipeline, _checked(logger) or self._logger)
        return self._handlers[id]

    def _new_id(self, id: object) -> str:
        if not isinstance(id, str) or not id or not id.isprintable():
            raise ConfigError(f"A handler's id is some printable text, not {id!r}.")
        if id in self._handlers:
            raise ConfigError(f"Two handlers have the id {id!r}. Give one of them another id=.")
        return id

    def serve_health(self, port: int = 8080, *, host: str = "127.0.0.1") -> None:
        """Has `run` serve one health server for all the handlers that are registered by now."""
        server = resolve("instruments", "health", port=port, host=host)
        for id, handler in self._handlers.items():
            self._handlers[id] = replace(handler, pipeline=watched_by(server, handler.pipeline))

    def run(self, *, until_caught_up: bool = False) -> dict[str, Metrics]:
        """Blocks until every handler has stopped, and returns their last metrics by id.

        A handler that fails stays stopped while the others go on, and at the end this raises
        `PipelineError`. SIGINT and SIGTERM drain them all; a second signal kills them.
        """
        if not self._handlers:
            raise ConfigError("The application has no handler. Add one with register().")
        for handler in self._handlers.values():
            handler.pipeline.plan.require_connection()
        finished: dict[str, Metrics] = {}
        failures: list[str] = []
        with Supervisor() as supervisor:
            for id, handler in self._handlers.items():
                job = partial(self._run_handler, id, until_caught_up)
                supervisor.announce(id, handler.pipeline.plan)
                supervisor.add(id, job, handler.pipeline.plan.settings.shutdown_timeout)
            for ending in supervisor.endings():
                if ending.metrics is not None:
                    finished[ending.name] = ending.metrics
                    self._handlers[ending.name].logger.info("%s has stopped.", ending.name)
                    continue
                if ending.unexplained:
                    self._report(PipelineError(ending.unexplained), self._handlers[ending.name])
                failures.append(f"{ending.name}: {ending.failure or ending.unexplained}")
        if failures:
            headline = f"{len(failures)} of {len(self._handlers)} handlers failed."
            raise PipelineError("\n".join([headline, *failures]))
        return finished

    def _run_handler(
        self, id: str, until_caught_up: bool, on_start: Callable[[Handle], None]
    ) -> Metrics:
        if (handler := self._handlers.get(id)) is None:
            raise ConfigError(_WITHOUT_FORK)
        send_logs_to(handler.logger)
        try:
            return handler.pipeline.run(until_caught_up=until_caught_up, on_start=on_start)
        except ConfigError as cause:
            error = PipelineError(str(cause))
            error.__cause__ = cause
        except PipelineError as raised:
            error = raised
        self._report(error, handler)
        raise PipelineError(error.args[0])

    def _report(self, error: PipelineError, handler: Handler) -> None:
        logger = handler.logger
        explained = error.explain(f"{self._name_for_commands()}/{handler.id}")
        logger.error("%s has failed. %s", handler.id, explained, exc_info=error.__cause__)
        if self._exception_handler is None:
            return
        try:
            if inspect.iscoroutine(result := self._exception_handler(error, handler)):
                asyncio.run(result)
        except Exception:
            logger.exception("exception_handler raised, which changes nothing.")

    def __reduce__(self) -> tuple[Any, ...]:
        """By name, as a function is pickled: a spawned process imports its own copy."""
        if (home := self._home()) is None:
            raise ConfigError(_WITHOUT_FORK)
        return _imported, home

    def _home(self) -> tuple[str, str] | None:
        """The module and the variable that hold this application."""
        for module_name, module in list(sys.modules.items()):
            for name, value in list(getattr(module, "__dict__", {}).items()):
                if value is self:
                    return module_name, name
        return None

    def _name_for_commands(self) -> str:
        if (home := self._home()) is None:
            return "APP"
        module = sys.modules[home[0]]
        if module.__spec__ is not None and module.__spec__.parent:  # it may import relatively
            return f"{module.__spec__.name}:{home[1]}"
        return f"{getattr(module, '__file__', None) or home[0]}:{home[1]}"


def _imported(module: str, name: str) -> App:
    found = getattr(import_module(module), name, None)
    return found if isinstance(found, App) else App()  # which then says what is missing


def _checked(logger: logging.Logger | None) -> logging.Logger | None:
    if not isinstance(logger, logging.Logger | None):
        raise ConfigError(f"logger comes from logging.getLogger, not a {type(logger).__name__}.")
    return logger
