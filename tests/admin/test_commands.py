import json
import re
import signal
import subprocess
import sys

import httpx
import pytest
from click.testing import CliRunner

import kpipe
from kpipe.cli.root import root
from tests.admin.conftest import SECRET
from tests.bed.waiting import wait_until


@pytest.fixture
def run(site):
    environment = {
        "KAFKA_BOOTSTRAP_SERVERS": site.kafka.bootstrap_servers,
        "KPIPE_ADMIN_TOPIC": site.admin_topic,
        "KPIPE_ADMIN_SECRET": SECRET,
    }

    def run(line, status=0):
        result = CliRunner().invoke(root, line.split(), env=environment, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run


def test_the_commands_steer_a_group(site, run):
    site.produce(range(4))
    [handle] = site.start()
    wait_until(lambda: site.committed() == {0: 2, 1: 2})
    run(f"admin pause --group {site.group}")
    run(f"admin workers 5 --topic {site.topic}")
    [consumer] = json.loads(run("admin status --json"))
    assert consumer["instances"][0]["state"] == "paused"
    assert handle.metrics().concurrency == 5

    rewind = f"admin rewind --group {site.group} --to {site.topic}[1]@1"
    assert "1 record to run again" in run(rewind)
    assert site.committed() == {0: 2, 1: 2}
    run(f"{rewind} --execute")
    assert site.committed() == {0: 2, 1: 1}
    assert "Say whom" in run("admin pause", status=2)
    assert "no with_dead_letter_topic" in run(f"admin dlq list --group {site.group}", status=1)


def test_a_records_text_stays_text_in_the_terminal(site, run):
    hostile = "\x1b[2J[bold]:smile:"

    def sink(n):
        raise (kpipe.Unavailable if n else kpipe.Reject)(hostile)

    site.start(site.stream().with_dead_letter_topic(site.kafka.topic()), sink)
    site.kafka.produce(site.topic, range(200), key=hostile.encode() + b"\xff")
    wait_until(lambda: "one at a time" in site.findings() and "attempt" in site.findings())
    for line in ("top", "admin status", f"admin dlq replay --group {site.group}"):
        output = run(line)
        assert r"\x1b[2J[bold]:smile:\xff" in output
        assert "\x1b" not in output
    assert "Nothing was replayed" in output


def test_the_demo_serves_two_working_instances_on_loopback(monkeypatch):
    monkeypatch.delenv("KPIPE_ADMIN_TOKEN", raising=False)
    command = [sys.executable, "-c", "from kpipe.cli import main; main()", "demo", "--dashboard"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as demo:
        try:
            links = (re.search(r"(http://127\.0\.0\.1:\d+/)#token=(.+)", x) for x in demo.stderr)
            url, token = next(filter(None, links)).groups()
            headers = {"Authorization": f"Bearer {token}"}

            def working():
                found = client.get(f"{url}api/consumers").json()
                return sum(i["rate"] > 0 for consumer in found for i in consumer["instances"])

            def ask(action):
                body = {"target": {"group": "billing"}}
                return client.post(f"{url}api/dead-letters/{action}", json=body).json()["acks"][0]

            with httpx.Client(headers=headers, timeout=30) as client:
                wait_until(lambda: working() == 2)
                wait_until(lambda: ask("list")["letters"]["waiting"])
                assert re.match("republished [1-9]", ask("replay")["detail"])
            demo.send_signal(signal.SIGINT)
            assert demo.wait(30) == 0
        finally:
            demo.kill()


def test_status_fails_with_the_wrong_secret(site, run):
    site.start()
    wait_until(lambda: json.loads(run("admin status --json")))
    line = ["admin", "status", "--bootstrap-servers", site.kafka.bootstrap_servers]
    environment = {"KPIPE_ADMIN_TOPIC": site.admin_topic, "KPIPE_ADMIN_SECRET": SECRET + "x"}
    result = CliRunner().invoke(root, line, env=environment)
    assert result.exit_code == 1
    assert "signed with another secret" in result.output
