import re

import pytest

from kpipe.cli.demo import judge


def test_demo_passes_its_checks_on_the_embedded_broker(shell):
    out, _ = shell("demo", "--orders", "1500")
    assert [line.split()[0] for line in out.splitlines()] == ["ok"] * 5
    assert "1,500 of 1,500 orders arrived" in out


def test_demo_fails_when_keys_are_not_kept_in_order(shell):
    out, _ = shell("demo", "--orders", "1500", "--mode", "parallel", status=1)
    [failed] = [line for line in out.splitlines() if not line.startswith("ok")]
    assert failed.startswith("FAILED every key in order")


def test_demo_on_a_cluster_leaves_nothing_behind(shell, kafka):
    out, err = shell("demo", "--orders", "600", "--bootstrap-servers", kafka.bootstrap_servers)
    assert "600 of 600 orders arrived" in out
    [name] = set(re.findall(r"kpipe-demo-\w+", err))
    assert not [t for t in kafka.admin.list_topics(timeout=30).topics if t.startswith(name)]
    assert name not in [g.group_id for g in kafka.admin.list_consumer_groups().result(30).valid]


SENT = [{"id": n, "customer": "c", "total": 105} for n in range(3)]
GOOD = [order | {"risk": 5} for order in SENT]


@pytest.mark.parametrize(
    ("got", "lag", "check"),
    [
        (GOOD[:2], 0, "nothing lost"),
        (GOOD[::-1], 0, "every key in order"),
        ([*GOOD, GOOD[2]], 0, "nothing twice"),
        (SENT, 0, "every result right"),
        (GOOD, 1, "everything committed"),
    ],
)
def test_each_check_catches_its_own_fault(got, lag, check):
    assert [text.split(":")[0] for passed, text in judge(SENT, got, lag) if not passed] == [check]
