"""Keeps the callbacks that a Kafka client makes from doing harm, and reads their errors."""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from kpipe.errors import ConfigError, describe

log = logging.getLogger("kpipe")


def is_about_credentials(error: Any) -> bool:
    """Whether a `KafkaError` says that a password, token or certificate was not accepted."""
    if "SSL alert number" in error.str():  # TLS 1.3 refuses a client after the handshake
        return "certificate" in error.str() or "unknown ca" in error.str()
    # The client uses the same codes for a connection that breaks in mid-handshake.
    if error.name() == "_SSL":
        return "certificate" in error.str()
    # And the broker says "SASL state" of a renewal that came a moment late.
    passing = "Local: " in error.str() or "SASL state" in error.str()
    return error.name() == "_AUTHENTICATION" and not passing


def guarded(
    config: Mapping[str, Any], on_error: Callable[[Any], None], connects: bool = True
) -> dict[str, Any]:
    """Makes the callbacks and logger in `config` unable to raise, and adds `on_error`.

    An exception that leaves a callback makes the client throw away the records it has gathered.
    Unless `connects` is false, `oauth_cb` is asked for its first token now.
    """
    safe = dict(config)
    for key in ("error_cb", "stats_cb", "throttle_cb", "on_commit"):
        if key in config:
            safe[key] = _guard(key, config[key])
    theirs, ours = safe.get("error_cb"), _guard("error_cb", on_error)
    safe["error_cb"] = ours if theirs is None else lambda error: (ours(error), theirs(error))
    safe["logger"] = _ClientLog(config.get("logger"))
    if "oauth_cb" in config and connects:
        safe["oauth_cb"] = _tokens(config["oauth_cb"], config.get("sasl.oauthbearer.config"))
    return safe


def _tokens(fetch: Callable[[Any], Any], argument: object) -> Callable[[Any], object]:
    """The client hides what `fetch` raises, and fails obscurely if it gets no first token."""
    try:
        ready = [fetch(argument)]
    except Exception as error:
        raise ConfigError(f"oauth_cb gave no token: {describe(error)}") from error
    match ready[0]:
        case (str(), int() | float() as expiry, *_) if expiry > time.time():
            pass
        case _:
            raise ConfigError(
                "oauth_cb must be a plain function that returns (token, expiry), with the expiry "
                "in seconds since the epoch and in the future."
            )

    def renew(argument: object) -> object:
        try:
            return ready.pop() if ready else fetch(argument)
        except Exception as error:
            log.warning("oauth_cb gave no token, and will be asked again: %s", describe(error))
            raise

    return renew


def _guard(name: str, callback: Callable[..., object]) -> Callable[..., None]:
    def call(*arguments: object) -> None:
        try:
            callback(*arguments)
        except BaseException:
            with suppress(BaseException):
                log.exception("%s raised, which changes nothing.", name)

    return call


class _ClientLog:
    """Passes on the client's log lines."""

    _QUIET_FACILITIES = ("FAIL", "CONFWARN", "OFFSET", "COMMITFAIL")

    def __init__(self, logger: logging.Logger | None) -> None:
        self._logger = logger or logging.getLogger("kpipe.client")
        self._ours = logger is None

    def log(self, level: int, template: str, *arguments: object) -> None:
        # kpipe reports an outage once. The client repeats it for each connection and attempt.
        if self._ours and arguments and arguments[0] in self._QUIET_FACILITIES:
            level = logging.DEBUG
        with suppress(BaseException):
            self._logger.log(level, template, *arguments)
