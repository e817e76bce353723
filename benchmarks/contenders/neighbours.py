"""An HTTP endpoint and an HTTP caller on loopback, each in a process that ends with its parent."""

import os
import subprocess
import sys
import threading
import time
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks.contenders import work

PAUSE_S = 0.005
_children = []  # Collecting one would close its input, which ends it.


def start_endpoint():
    """Returns the URL of a server that answers each POST with 204."""
    return f"http://127.0.0.1:{int(_spawn().readline())}/events"


def start_caller(port):
    """One request after another, with a pause between. Their times go to `work.delays`."""
    lines = _spawn(str(port))
    threading.Thread(target=work.delays.extend, args=[map(float, lines)], daemon=True).start()


def _spawn(*arguments):
    command = [sys.executable, "-m", __name__, *arguments]
    _children.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
    return _children[-1].stdout


class _Accept(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.wfile.write(b"HTTP/1.1 204 No Content\r\n\r\n")


class _Endpoint(ThreadingHTTPServer):
    request_queue_size = 256


def _serve():
    server = _Endpoint(("127.0.0.1", 0), _Accept)
    print(server.server_port, flush=True)
    server.serve_forever()


def _call(port):
    connection = HTTPConnection("127.0.0.1", port)
    while True:
        times = []
        for _ in range(5):  # Reported together, as each report takes the service's GIL.
            started = time.monotonic()
            connection.request("GET", "/status")
            connection.getresponse().read()
            times.append(f"{time.monotonic() - started}\n")
            time.sleep(PAUSE_S)
        os.write(1, "".join(times).encode())


if __name__ == "__main__":
    task, arguments = (_call, [int(sys.argv[1])]) if sys.argv[1:] else (_serve, [])
    threading.Thread(target=task, args=arguments, daemon=True).start()
    sys.stdin.read()
