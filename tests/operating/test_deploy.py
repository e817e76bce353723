import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlencode

import pytest
import yaml

from kpipe_health.catalog import METRICS
from tests.bed.waiting import wait_until
from tests.operating.conftest import Site

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
PANELS = json.loads((DEPLOY / "grafana/dashboards/kpipe.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]
NAMES = {metric.prometheus_name for metric in METRICS.values()}


def installed(name):
    return shutil.which(name) or pytest.skip(f"install {name} (Debian: apt install prometheus)")


def promtool(*words, text=None):
    done = subprocess.run(
        [installed("promtool"), *words], input=text, capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 0, done.stdout + done.stderr


def metrics_in(text):
    return {name.removesuffix("_bucket") for name in re.findall(r"kpipe_\w+", text)}


def test_the_dashboard_and_the_manual_show_every_metric_and_alerts_use_no_other():
    assert metrics_in(" ".join(QUERIES)) == NAMES
    assert metrics_in((DEPLOY / "prometheus/alerts.yml").read_text()) <= NAMES
    manual = (ROOT / "docs/operating.md").read_text()
    assert set(re.findall(r"^\| `(kpipe\.[\w.]+)`", manual, re.MULTILINE)) == METRICS.keys()


def test_promtool_accepts_the_configuration_and_each_alert_fires():
    promtool("check", "config", DEPLOY / "prometheus/prometheus.yml")
    promtool("test", "rules", Path(__file__).with_name("alerts_test.yml"))


@pytest.fixture
def prometheus(site, tmp_path):
    """It has the shipped configuration, but scrapes only `site`, and often."""
    config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
    config["global"]["scrape_interval"] = "500ms"
    config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
    job = config["scrape_configs"][0] | {"static_configs": [{"targets": [site.address]}]}
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config | {"scrape_configs": [job]}))
    own = Site()
    command = [
        installed("prometheus"),
        f"--config.file={tmp_path / 'prometheus.yml'}",
        f"--storage.tsdb.path={tmp_path / 'data'}",
        f"--web.listen-address={own.address}",
    ]
    with subprocess.Popen(command) as process:
        yield own
        process.kill()


def test_prometheus_scrapes_the_demo_and_answers_every_panel(kafka, spawn, site, prometheus):
    group = kafka.config()["group.id"]
    variables = {
        "KAFKA_BOOTSTRAP_SERVERS": kafka.bootstrap_servers,
        "KAFKA_CONSUMER_GROUP": group,
        "SHOP_TOPIC": group,
        "OTEL_TRACES_EXPORTER": "none",
    }
    app = f"{DEPLOY / 'demo/shop.py'}:pipeline"
    spawn("run", app, "--health-port", str(site.port), env=os.environ | variables, stderr=None)
    [pod] = yaml.safe_load((DEPLOY / "kubernetes.yaml").read_text())["spec"]["template"]["spec"][
        "containers"
    ]
    paths = [probe["httpGet"]["path"] for name, probe in pod.items() if name.endswith("Probe")]
    wait_until(lambda: [site.code(path) for path in paths] == [200] * 3)

    def answer(query):
        query = query.replace("$group", group).replace("$__rate_interval", "1m")
        status, body = prometheus.get(f"/api/v1/query?{urlencode({'query': query})}")
        found = json.loads(body)["data"]["result"] if status == 200 else []
        return [series for series in found if series["value"][1] != "NaN"]

    wait_until(lambda: answer("rate(kpipe_producer_messages_sent_total[1m]) > 0"))
    wait_until(lambda: answer("kpipe_producer_dlq_sent_total > 0"))
    assert [query for query in QUERIES if not answer(query)] == []
    promtool("check", "metrics", text=site.get("/metrics")[1])
