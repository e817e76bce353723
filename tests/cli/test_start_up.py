"""Start-up is quick because of what is not imported, with every plugin installed."""

import subprocess
import sys

import pytest

import kpipe

HEAVY = {
    *("asyncio", "multiprocessing", "ssl", "sqlite3", "http.server", "rich", "uvloop"),
    *("confluent_kafka", "orjson", "msgspec", "pydantic", "fastapi", "uvicorn", "httpx"),
    *("fastavro", "google.protobuf", "cryptography", "psycopg", "opentelemetry", "botocore"),
    "kpipe.engine",
}
BUILDER = {"kpipe.plan", "kpipe.stream"}
MAIN = "from kpipe.cli import main; main({})".format


def imported_by(code):
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    command = [sys.executable, "-c", f"{report}; {code}"]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stderr.split())


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import kpipe", HEAVY | BUILDER | {"click", "importlib.metadata"}),
        ("import kpipe.plugins as p; assert p.installed().offers", HEAVY | BUILDER | {"click"}),
        (MAIN(["--help"]), HEAVY | BUILDER),
        (MAIN(["plugins"]), HEAVY | BUILDER),
        ("import kpipe.cli.tail, kpipe.cli.produce", BUILDER | {"rich", "kpipe.engine"}),
        ("import kpipe.cli.lag, kpipe.cli.moves, kpipe.cli.dlq", {"rich", "kpipe.engine"}),
    ],
)
def test_nothing_heavy_is_imported_before_it_is_needed(code, unwanted):
    imported = imported_by(code)
    assert "kpipe" in imported
    assert not imported & unwanted


def test_every_public_name_is_there_at_first_use():
    assert set(kpipe.__all__) <= set(dir(kpipe))
    assert imported_by("from kpipe import *") >= BUILDER
