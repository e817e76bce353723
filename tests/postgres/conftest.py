import uuid
from contextlib import ExitStack

import pytest
from psycopg.conninfo import make_conninfo

from tests.bed.postgres import PostgresServer, PostgresUnavailable, given_or_started


@pytest.fixture(scope="session")
def shared_postgres():
    with ExitStack() as stack:
        yield _enter_or_skip(stack, given_or_started())


@pytest.fixture
def db(shared_postgres):
    """An empty schema on a shared server."""
    with shared_postgres.schema() as schema:
        yield schema


@pytest.fixture
def own_postgres():
    """A started server that the test may stop or kill."""
    with ExitStack() as stack:
        yield _enter_or_skip(stack, PostgresServer())


@pytest.fixture
def role(db):
    """The name and DSN of a user who may see the schema, and has no other privilege."""
    name = f"kpipe_{uuid.uuid4().hex[:12]}"
    [schema] = db.column("SELECT current_schema()")
    db.run(f"CREATE ROLE {name} LOGIN PASSWORD 'first'; GRANT USAGE ON SCHEMA {schema} TO {name}")
    yield name, make_conninfo(db.dsn, user=name, password="first")
    db.run(f"DROP OWNED BY {name}; DROP ROLE {name}")


@pytest.fixture
def entered():
    """Enters a sink or a store, and leaves it when the test ends."""
    with ExitStack() as stack:
        yield stack.enter_context


def _enter_or_skip(stack, server):
    try:
        return stack.enter_context(server)
    except PostgresUnavailable as error:
        pytest.skip(str(error))
