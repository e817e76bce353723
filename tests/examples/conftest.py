import importlib.util
from pathlib import Path

import pytest

from tests.http.conftest import endpoint  # noqa: F401
from tests.postgres.conftest import db, shared_postgres  # noqa: F401


@pytest.fixture
def examples():
    return Path(__file__).parents[2] / "examples"


@pytest.fixture
def example(examples, monkeypatch):
    """Imports an example afresh, under these environment variables."""

    def load(name, **variables):
        for variable, value in variables.items():
            monkeypatch.setenv(variable, str(value))
        spec = importlib.util.spec_from_file_location(name, examples / f"{name}.py")
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    return load
