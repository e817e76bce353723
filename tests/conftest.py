import os
import shutil
import signal
from contextlib import closing

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

from tests.bed.cluster import Cluster
from tests.bed.jars import KafkaUnavailable
from tests.bed.kafka import KafkaBroker

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

# A shell starts a background job with SIGINT ignored, which the tests' programs would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

SHARED_BROKER = pytest.StashKey()


@pytest.fixture(scope="session")
def kafka(request, tmp_path_factory):
    """Apache Kafka, shared by the whole run: use unique topics and groups, and never stop it."""
    if servers := os.environ.get("KPIPE_TEST_BOOTSTRAP_SERVERS"):
        return Cluster(servers)
    folder = tmp_path_factory.getbasetemp()
    if hasattr(request.config, "workerinput"):
        folder = folder.parent
    address = folder / "kafka-address"
    with FileLock(f"{address}.lock"):
        if not address.exists():
            # Never closed, as other workers may still need it when this one has run its last
            # test. It ends with this process, which xdist keeps until the run is over.
            # It is never killed, and with a short session a busy machine would get it fenced.
            patient = KafkaBroker("1g", broker_session_timeout_ms=60_000)
            broker = request.config.stash[SHARED_BROKER] = _start_or_skip(patient)
            address.write_text(broker.bootstrap_servers)
    return Cluster(address.read_text())


@pytest.fixture
def own_broker():
    """A started broker that the test may stop, kill or freeze."""
    with closing(KafkaBroker()) as broker:
        yield _start_or_skip(broker)


@pytest.fixture(scope="session")
def kcat():
    return shutil.which("kcat") or pytest.skip("install kcat (Debian: apt install kcat)")


def _start_or_skip(broker):
    try:
        return broker.start()
    except KafkaUnavailable as error:
        pytest.skip(str(error))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_skip_in_ci((yield))


def _fail_skip_in_ci(report):
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI") == "true":
        _path, _line, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"No test may skip under CI=true. {reason}"
    return report
