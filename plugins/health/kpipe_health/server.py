"""The HTTP server. It has threads of its own, so it answers however busy the workers are."""

import json
import logging
import os
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from kpipe import ConfigError
from kpipe_health import prometheus
from kpipe_health.reports import Mailbox, Report
from kpipe_health.sampling import added

log = logging.getLogger("kpipe")

_CLOSE_SECONDS = 0.1


class Server(ThreadingTCPServer):
    """It serves from when it is made."""

    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # where it would allow two servers on one port
    request_queue_size = 128

    def __init__(self, host: str, port: int) -> None:
        self.pid = os.getpid()
        self.members: dict[object, Callable[[], Report]] = {}
        self.mailboxes: dict[str, Mailbox] = {}
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Request)
        except OSError as error:
            raise ConfigError(
                f"The health server cannot listen on {host}, port {port}: {error.strerror}. "
                "Choose another port or host."
            ) from None
        threading.Thread(
            target=self.serve_forever, args=(_CLOSE_SECONDS,), name="kpipe-health", daemon=True
        ).start()
        log.info("The health server listens on %s, port %d.", host, self.server_address[1])

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # which is a client that has left
            log.exception("The health server could not answer.")


class _Request(BaseHTTPRequestHandler):
    server: Server
    timeout = 5

    def do_GET(self) -> None:
        reports = [report() for report in self.server.members.copy().values()]
        status, content_type, text = _answer(self.path.partition("?")[0], reports)
        body = text.encode(errors="backslashreplace")
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """A probe every few seconds would drown the log."""


def _answer(path: str, reports: Sequence[Report]) -> tuple[int, str, str]:
    if path == "/metrics":
        samples = added(report.samples for report in reports)
        return 200, prometheus.CONTENT_TYPE, prometheus.exposition(samples)
    live = all(report.live for report in reports)
    running = [report for report in reports if report.health.state != "stopped"]
    ready = live and bool(running) and all(report.ready for report in running)
    passes = {"/health": live, "/ready": ready, "/status": True}
    if path not in passes:
        return 404, "text/plain", "Ask for /health, /ready, /status or /metrics.\n"
    consumers = [report.status() if path == "/status" else report.summary() for report in reports]
    document = {"live": live, "ready": ready, "consumers": consumers}
    return 200 if passes[path] else 503, "application/json", json.dumps(document, indent=2) + "\n"
