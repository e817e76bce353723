import functools
import os

import pytest


@pytest.fixture(autouse=True)
def no_kafka_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("KAFKA_", "KPIPE_KAFKA_"))]:
        monkeypatch.delenv(name)


@pytest.fixture(params=["threads", "loop"])
def on_driver(request):
    """Gives a plain function the form that puts the workers on this test's driver."""

    def make_async(fn):
        @functools.wraps(fn)
        async def call(item):
            return fn(item)

        return call

    return make_async if request.param == "loop" else lambda fn: fn
