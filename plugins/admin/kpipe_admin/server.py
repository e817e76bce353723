"""Serves the application in the foreground."""

import socket
from contextlib import suppress

import uvicorn

from kpipe.cli.root import Failure
from kpipe.cli.terminal import note
from kpipe_admin.api import admin_token, create_app
from kpipe_admin.fleet import Fleet


def serve(fleet: Fleet, host: str, port: int) -> None:
    token, is_generated = admin_token(None)
    is_v6 = ":" in host
    try:
        family = socket.AF_INET6 if is_v6 else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise Failure(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
    with listener, suppress(KeyboardInterrupt):  # uvicorn raises it again once it has stopped
        url = f"http://{f'[{host}]' if is_v6 else host}:{listener.getsockname()[1]}/"
        # A browser never sends the fragment, so the token reaches no log.
        note(f"The dashboard is at {url}{f'#token={token}' if is_generated else ''}")
        app = create_app(fleet, token=token)
        config = uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=2)
        uvicorn.Server(config).run([listener])
