"""Puts runs, and a supervisor's children, on the server for their address."""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial

from kpipe import ConfigError, Handle
from kpipe.background import in_background
from kpipe_health.reports import POST_SECONDS, Mailbox, Report, report_of
from kpipe_health.sampling import Sampler
from kpipe_health.server import Server

# A port belongs to the process, so all of its pipelines that name one share the server.
_servers: dict[tuple[str, int], Server] = {}
_lock = threading.Lock()


class HealthServer:
    def __init__(self, port: int, host: str) -> None:
        if type(port) is not int or not 0 <= port <= 65535:
            raise ConfigError(f"The health server's port is from 0 to 65535, not {port!r}.")
        if not isinstance(host, str) or not host:
            raise ConfigError(
                f'The health server\'s host is an address, such as "127.0.0.1", or "0.0.0.0" for '
                f"every interface, not {host!r}."
            )
        self._address = host, port

    def watch(self, handle: Handle) -> _Watch:
        sampler = Sampler(handle)
        inherited, name = _servers.get(self._address), multiprocessing.current_process().name
        if inherited and inherited.pid != os.getpid() and name in inherited.mailboxes:
            post = partial(_post, sampler, inherited.mailboxes[name], name)
            return _Watch(sampler, in_background("kpipe-health", post))
        return _Watch(sampler, self._serving(sampler))

    @contextmanager
    def supervise(self, child: str) -> Iterator[None]:
        if not hasattr(os, "fork"):
            raise ConfigError("One health server for several processes needs fork. Run just one.")
        mailbox = Mailbox(child)
        self._join(mailbox, mailbox.read).mailboxes[child] = mailbox
        try:
            yield
        finally:
            self._leave(mailbox)

    @contextmanager
    def _serving(self, sampler: Sampler) -> Iterator[None]:
        server = self._join(sampler, partial(report_of, sampler))
        # A failure stays on show, until a pipeline with the same name and group starts.
        server.members.pop(sampler.labels, None)
        try:
            yield
        finally:
            if sampler.handle.error is not None:
                last = report_of(sampler, ended=True)
                server.members[sampler.labels] = lambda: last
            self._leave(sampler)

    def _join(self, member: object, report: Callable[[], Report]) -> Server:
        with _lock:
            server = _servers.get(self._address)
            if server is None or server.pid != os.getpid():
                server = _servers[self._address] = Server(*self._address)
            server.members[member] = report
            return server

    def _leave(self, member: object) -> None:
        with _lock:
            members = _servers[self._address].members
            del members[member]
            if not members:
                _servers.pop(self._address).close()


class _Watch:
    name = "the health server"

    def __init__(self, sampler: Sampler, showing: AbstractContextManager[None]) -> None:
        self.record_duration = sampler.record_duration
        self._showing = showing

    def __enter__(self) -> None:
        self._showing.__enter__()

    def __exit__(self, *_: object) -> None:
        self._showing.__exit__(None, None, None)


def _post(sampler: Sampler, mailbox: Mailbox, name: str, ended: threading.Event) -> None:
    while not ended.is_set():
        mailbox.post(report_of(sampler, worker=name))
        ended.wait(POST_SECONDS)
    mailbox.post(report_of(sampler, ended=True, worker=name))


def _release_ports() -> None:
    for server in _servers.values():
        server.socket.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_release_ports)
