"""What the test servers share: a process and a folder that do not outlive their owner."""

import socket
import subprocess
import tempfile
from abc import ABC, abstractmethod
from contextlib import ExitStack
from pathlib import Path


class Server(ABC):
    name: str
    # Its input closes when the owner ends, even by SIGKILL. The server is in its process group.
    watchdog_script = 'trap "" HUP; read _; rm -rf "$0"; kill -s KILL 0'

    _watchdog = None
    _process = None

    @abstractmethod
    def start(self):
        """Return `self` once it serves."""

    def kill(self):
        """Crash, keeping the data."""
        if self._running():
            self._process.kill()
            self._process.wait()

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()

    def close(self):
        """End the server and delete its data."""
        self.kill()
        if self._watchdog is not None:
            self._watchdog.communicate(b"\n")
            self._watchdog = None

    def _running(self):
        return self._process is not None and self._process.poll() is None

    def _make_folder(self):
        folder = Path(tempfile.mkdtemp(prefix=f"kpipe-{self.name.lower()}-"))
        self._watchdog = subprocess.Popen(
            ["sh", "-c", self.watchdog_script, folder], stdin=subprocess.PIPE, process_group=0
        )
        self.log_file = folder / "server.log"
        return folder

    def _launch(self, command, **options):
        with self.log_file.open("ab") as log:
            return subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=self._watchdog.pid,
                **options,
            )

    def _failure(self, what):
        ending = self.log_file.read_text()[-3000:]
        return RuntimeError(f"{self.name} {what}. Its log ends:\n{ending}")


def free_ports(count):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.socket()) for _ in range(count)]
        for probe in probes:
            probe.bind(("127.0.0.1", 0))
        return [probe.getsockname()[1] for probe in probes]
