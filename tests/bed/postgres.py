"""A PostgreSQL server on loopback, and databases on it that a test fills and inspects."""

import os
import shutil
import signal
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
from psycopg.conninfo import make_conninfo

from tests.bed.server import Server, free_ports
from tests.bed.waiting import wait_until

GIVEN_DSN = os.environ.get("KPIPE_TEST_POSTGRES_DSN")


class PostgresUnavailable(Exception):
    pass


class PostgresServer(Server):
    """Owns one server and its data. Neither outlives the process that started them.

    `fsync` is off unless given: the data still survives `kill`, as the machine stays up.
    """

    name = "PostgreSQL"
    watchdog_script = (
        'trap "" HUP QUIT; read _; kill -s QUIT 0; rm -rf "$0" || { sleep 1; rm -rf "$0"; }'
    )

    def __init__(self, **settings):
        [self.port] = free_ports(1)
        self._password = uuid.uuid4().hex
        self.dsn = f"postgresql://postgres:{self._password}@127.0.0.1:{self.port}/postgres"
        self._settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "dynamic_shared_memory_type": "mmap",  # leaves nothing outside the data folder
            "fsync": "off",
            **settings,
        }

    def start(self):
        """Return once it takes connections. A second start keeps the port and the data."""
        if self._running():
            return self
        if self._watchdog is None:
            self._create()
        options = [f"--{name}={value}" for name, value in self._settings.items()]
        self._process = self._spawn("postgres", "-D", "data", *options)
        wait_until(lambda: not self._running() or self._answers(), timeout=60)
        if not self._running():
            raise self._failure("did not start")
        return self

    def stop(self):
        """Shut down cleanly, ending every session."""
        self._end(signal.SIGINT)

    def kill(self):
        """Crash: every process quits where it stands, and the next start replays the log."""
        self._end(signal.SIGQUIT)

    def restart(self):
        self.stop()
        self.start()

    def _end(self, how):
        if self._running():
            self._process.send_signal(how)
            self._process.wait(60)

    def _answers(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self.dsn, connect_timeout=2):
            return True
        return False

    def _create(self):
        self._programs = _find_programs()
        self._folder = self._make_folder()
        (self._folder / "password").write_text(self._password)
        self._account = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            self._account = {"user": "nobody", "group": 65534, "extra_groups": []}
            for path in (self._folder, self._folder / "password"):
                shutil.chown(path, "nobody")
        options = ["--username=postgres", "--pwfile=password", "--auth=scram-sha-256"]
        options += ["--encoding=UTF8", "--no-locale", "--no-sync"]
        if self._spawn("initdb", "data", *options).wait():
            raise self._failure("could not create its data folder")

    def _spawn(self, program, *args):
        return self._launch([self._programs / program, *args], cwd=self._folder, **self._account)


def _find_programs():
    debian = sorted(Path("/usr/lib/postgresql").glob("[1-9][0-9]/bin/initdb"))
    initdb = shutil.which("initdb") or (debian and debian[-1])
    if not initdb or os.name != "posix":
        raise PostgresUnavailable(
            "install PostgreSQL 14 or newer (Debian: apt install postgresql) and put initdb on PATH"
        )
    return Path(initdb).resolve().parent


class Database:
    """Runs SQL with the plain client, on a new connection each time, so restarts do not matter."""

    def __init__(self, dsn):
        self.dsn = dsn

    def run(self, statement, values=None):
        """The rows, if the statement gives any."""
        with psycopg.connect(self.dsn, autocommit=True) as connection:
            cursor = connection.execute(statement, values)
            return cursor.fetchall() if cursor.description else None

    def column(self, statement, values=None):
        return [row[0] for row in self.run(statement, values)]

    @contextmanager
    def schema(self):
        """A view of this database through a new, empty schema, which is dropped afterwards."""
        name = f"kpipe_{uuid.uuid4().hex[:12]}"
        self.run(f"CREATE SCHEMA {name}")
        try:
            yield Database(make_conninfo(self.dsn, options=f"-c search_path={name}"))
        finally:
            self.run(f"DROP SCHEMA {name} CASCADE")


@contextmanager
def given_or_started(**settings):
    """The database that `KPIPE_TEST_POSTGRES_DSN` names, or else one on a new server."""
    if GIVEN_DSN:
        yield Database(GIVEN_DSN)
        return
    with PostgresServer(**settings) as server:
        yield Database(server.dsn)
