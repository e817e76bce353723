import json
import socket
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.cli.conftest import spawn
from tests.engine.conftest import (
    async_probe,
    driver,
    on_driver,
    plain_probe,
    probe,
    probe_of,
    program,
    source,
    start,
)

__all__ = [
    "async_probe",
    "driver",
    "on_driver",
    "plain_probe",
    "probe",
    "probe_of",
    "program",
    "source",
    "spawn",
    "start",
]


class Site:
    """A free port on loopback, and a client for whatever comes to listen there."""

    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as taken:
            self.port = taken.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"

    def get(self, path):
        """The status and the body. The status is `None` while nothing listens."""
        try:
            answer = build_opener(ProxyHandler({})).open(f"http://{self.address}{path}", timeout=10)
        except HTTPError as refusal:
            answer = refusal
        except OSError:
            return None, ""
        with answer:
            return answer.status, answer.read().decode()

    def code(self, path):
        return self.get(path)[0]

    def consumers(self, path="/health"):
        return json.loads(self.get(path)[1] or "{}").get("consumers", [])

    def states(self):
        return [consumer["state"] for consumer in self.consumers()]

    def values(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics")[1])
        samples = [sample for family in families for sample in family.samples]
        return [s.value for s in samples if s.name == name and s.labels.items() >= labels.items()]


@pytest.fixture
def site():
    return Site()


def mixed(n):
    """Of ten numbers, one fails and one is filtered."""
    if n % 10 == 3:
        raise ValueError(f"no good: {n}")
    return n % 10 != 4
