import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest


class Endpoint(ThreadingHTTPServer):
    """Notes each request. `answer(request)` gives a status, or a status, headers and a body."""

    request_queue_size = 128
    block_on_close = False

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.answer = lambda request: 204

    def handle_error(self, request, client_address):
        """Some tests hang up on purpose."""

    def values(self, status=204):
        return [json.loads(each.body) for each in self.requests if each.status == status]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = SimpleNamespace(
            method=self.command,
            path=self.path,
            headers=self.headers,
            body=self.rfile.read(int(self.headers["Content-Length"])),
            client=self.client_address,
        )
        answer = self.server.answer(request)
        request.status, headers, body = answer if isinstance(answer, tuple) else (answer, {}, b"")
        self.server.requests.append(request)
        if request.status is None:
            self.close_connection = True
            return
        self.send_response(request.status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_PUT = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
def endpoint():
    with Endpoint() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
