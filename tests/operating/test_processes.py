import json
import logging
import os
import signal
import textwrap

import pytest

import kpipe
from tests.bed.waiting import wait_until


@pytest.fixture
def run(spawn, tmp_path):
    """Runs the `app` that the code makes. The code has `topic`, `config` and `stream`."""

    def start(topic, code, *options):
        prelude = f"""
            import logging, kpipe
            topic, config = {topic.name!r}, {topic.config | {"heartbeat.interval.ms": 50}!r}
            stream = kpipe.json(topic, config).with_name("billing")
        """
        (tmp_path / "app.py").write_text(textwrap.dedent(prelude) + textwrap.dedent(code))
        return spawn("run", "app.py:app", *map(str, options))

    return start


def test_one_server_covers_every_worker_and_its_replacement(source, run, site):
    topic = source(2).fill(range(10))
    code = """
        config["session.timeout.ms"] = 1000
        app = kpipe.json(topic, config).with_name("billing").to_custom(lambda n: None)
    """
    master = run(topic, code, "--workers", 2, "--health-port", site.port)

    def pids():
        workers = site.consumers("/status")
        return {w["name"]: w["pid"] for w in workers if w["ready"] and len(w["partitions"]) == 1}

    before = wait_until(lambda: len(found := pids()) == 2 and found)
    wait_until(lambda: sum(site.values("kpipe_consumer_messages_processed_total")) >= 10)
    assert len(site.values("kpipe_consumer_messages_inflight", worker="billing-2")) == 1
    os.kill(before["billing-1"], signal.SIGKILL)
    wait_until(lambda: pids().get("billing-1") not in (None, before["billing-1"]))
    assert site.code("/health") == 200
    master.terminate()
    assert master.wait(30) == 0
    assert site.code("/health") is None


def test_a_frozen_worker_fails_the_probe_until_it_wakes(source, run, site):
    code = """
        import kpipe_health.reports
        kpipe_health.reports._SILENT_SECONDS = 1.5
        app = stream.with_health_server(PORT).to_console()
    """
    run(source(), code.replace("PORT", str(site.port)), "--workers", 1)
    pid = wait_until(lambda: next((w.get("pid") for w in site.consumers("/status")), None))
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: site.states() == ["hung"] and site.code("/health") == 503)
    os.kill(pid, signal.SIGCONT)
    wait_until(lambda: site.code("/health") == 200)


def test_one_failed_handler_fails_the_applications_probe(source, run, site):
    code = """
        app = kpipe.App(config)
        app.register(id=topic + "-good", topic=topic, handler=len)
        app.register(id=topic + "-bad", topic=topic, handler=lambda value: 1 / 0)
    """
    run(source().fill([1]), code, "--health-port", site.port, "--health-host", "127.0.0.1")
    wait_until(lambda: site.states() == ["idle", "stopped"])
    assert site.code("/health") == 503
    good, bad = site.consumers()
    assert (good["live"], bad["live"]) == (True, False)
    assert "ZeroDivisionError" in bad["error"]


@pytest.mark.parametrize("options", [(), ("--workers", 1)])
def test_json_logs_leave_no_other_line_on_stderr(source, run, options):
    code = """
        logging.basicConfig(level=logging.INFO)
        def save(n):
            logging.getLogger("shop").info("two\\nlines", extra={"order": n, "odd": float("nan")})
            raise ValueError("no good")
        app = stream.with_metrics_reporter().to_custom(save)
    """
    process = run(source().fill([7]), code, "--log-format", "json", *options)
    lines = [json.loads(line) for line in process.communicate(timeout=60)[1].splitlines()]
    assert process.returncode == 1
    [own] = [line for line in lines if line["logger"] == "shop"]
    assert (own["level"], own["message"], own["odd"]) == ("INFO", "two\nlines", "nan")
    assert [line["metrics"]["processing_errors"] for line in lines if "metrics" in line] == [1]
    assert any("Traceback" in line["message"] for line in lines)
    assert lines[-1]["level"] == "ERROR"
    assert "ValueError: no good" in lines[-1]["message"]


def test_reporters_repeat_and_report_once_more_at_the_end(source, start, caplog):
    caplog.set_level(logging.INFO, "kpipe")
    registry, reports, topic = kpipe.Registry(), [], source().fill(range(5))
    registry.operators.register("double", lambda n: 2 * n)
    registry.sinks.register("discard", lambda n: None)
    stream = topic.stream().with_metrics(registry.reporter(0.02))
    stream = stream.with_metrics_reporter(reports.append, interval=0.02)

    def entries():
        return [record.entry for record in list(caplog.records) if hasattr(record, "entry")]

    with start(registry.pipeline(stream, "double", sink="discard")):
        topic.wait_for_commit()
        wait_until(lambda: len(reports) > 2 and len(entries()) > 4)
    assert reports[-1].messages_processed == 5
    last = [(entry["kind"], entry["name"], entry["calls"]) for entry in entries()[-2:]]
    assert last == [("operator", "double", 5), ("sink", "discard", 5)]
