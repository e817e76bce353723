"""Only libraries come from the real index, by name. Whatever installs kpipe is given a folder of
those, and an empty index on loopback that notes what it is asked for."""

import itertools
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.bed.postgres import PostgresUnavailable, given_or_started
from tests.bed.registry import StandInRegistry
from tests.install.declared import CORE, PLUGINS, ROOT, libraries
from tests.install.repository import commit_all
from tests.install.venvs import Venv


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """A copy of the checkout as it stands, as a repository of one commit."""
    folder = tmp_path_factory.mktemp("source") / "kpipe"
    ignored = (ROOT / ".gitignore").read_text("utf-8").replace("/", "").split()
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".git", *ignored))
    commit_all(folder)
    return folder


@pytest.fixture(scope="session")
def library_wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    wanted = libraries(CORE, *PLUGINS.values()) + CORE["build-system"]["requires"]
    Venv(folder / "venv", "pip").pip("wheel", "-w", folder / "wheels", *wanted)
    return folder / "wheels"


@pytest.fixture
def empty_index():
    asked = []

    class NotFound(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), NotFound) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()
    assert [path for path in asked if "kpipe" in path] == []


@pytest.fixture
def new_venv(tmp_path, library_wheels, empty_index):
    """The environments of one test share the installers' caches, which start empty."""
    numbers = itertools.count()

    def make(installer):
        wheels = str(library_wheels)
        variables = {
            "PIP_CACHE_DIR": str(tmp_path / "pip-cache"),
            "PIP_CONFIG_FILE": "/dev/null",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_EXTRA_INDEX_URL": empty_index,
            "PIP_FIND_LINKS": wheels,
            "PIP_INDEX_URL": empty_index,
            "UV_CACHE_DIR": str(tmp_path / "uv-cache"),
            "UV_DEFAULT_INDEX": empty_index,
            "UV_EXTRA_INDEX_URL": empty_index,
            "UV_FIND_LINKS": wheels,
            "UV_INDEX": empty_index,
            "UV_NO_CONFIG": "1",
        }
        return Venv(tmp_path / f"venv-{next(numbers)}", installer, variables)

    yield make
    shutil.rmtree(tmp_path)  # hundreds of megabytes


@pytest.fixture
def servers_for(request):
    """Starts what these extras' jobs talk to, and returns the variables that name it."""
    needs = {"postgres": "dsn", "confluent-sr": "registry_url"}
    return lambda *extras: {
        name.upper(): request.getfixturevalue(name) for e, name in needs.items() if e in extras
    }


@pytest.fixture
def dsn():
    try:
        with given_or_started() as database, database.schema() as schema:
            yield schema.dsn
    except PostgresUnavailable as error:
        pytest.skip(str(error))


@pytest.fixture
def registry_url():
    with StandInRegistry() as registry:
        registry.add("in-value", {"title": "Order", "type": "object"}, type="JSON")
        yield registry.url
        assert registry.requests
