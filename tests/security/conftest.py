import pytest
from filelock import FileLock

from tests.conftest import _start_or_skip
from tests.postgres.conftest import db, shared_postgres  # noqa: F401
from tests.security.secured import Logins, SecuredKafka

SECURED_BROKER = pytest.StashKey()


@pytest.fixture(scope="session")
def secured(request, tmp_path_factory):
    """One broker for all of xdist's workers. It ends with the one that starts it."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if hasattr(request.config, "workerinput") else base) / "secured"
    folder.mkdir(exist_ok=True)
    listeners = folder / "listeners"
    with FileLock(folder / "lock"):
        if not listeners.exists():
            broker = request.config.stash[SECURED_BROKER] = _start_or_skip(SecuredKafka(folder))
            listeners.write_text(" ".join(broker.listeners))
    return Logins(folder, *listeners.read_text().split())
