"""The benchmark harness chooses, shares, judges and stores its measurements. Nothing is timed."""

import itertools
import json
import sys
import uuid
from collections import Counter
from dataclasses import replace

import pytest

from benchmarks import markdown, process, rounds
from benchmarks.plan import EVERYTHING, parse_arguments
from benchmarks.surface import inputs
from benchmarks.surface.cells import cell, kpipe
from benchmarks.surface.tables import tables
from benchmarks.topics import Topics


def chosen(*arguments):
    return [(scenario.name, each.name) for scenario, each in parse_arguments(arguments)[1]]


def row(name, **measured):
    [_, _, line] = tables({name: measured}).splitlines()
    return [text.strip() for text in line.split("|")[3:-1]]


def rate(value):
    return {"records/s": [value]}


def test_every_name_is_unique():
    assert len({each.name for each in EVERYTHING}) == len(EVERYTHING)


def test_a_whole_name_chooses_one_cell_and_its_start_chooses_several():
    assert chosen("input-keys-hot", "--only", "kpipe") == [("input-keys-hot", "kpipe")]
    names = [name for name, _ in chosen("input-keys-h", "--only", "kpipe")]
    assert names == ["input-keys-hot", "input-keys-hot-await"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["inputt"], "starts with inputt"),
        (["--python", sys.executable, "--write"], "not allowed with"),
        (["--python", "no-such-python"], "no-such-python is not a program"),
    ],
)
def test_a_wrong_call_is_refused(arguments, message, capsys):
    with pytest.raises(SystemExit):
        parse_arguments(arguments)
    assert message in capsys.readouterr().err


def test_a_rate_is_judged_against_its_limit_and_set_beside_the_fastest_peer():
    found = row("input-zstd", kpipe=rate(400), bare=rate(1000), quix=rate(100), bytewax=rate(200))
    assert found == ["400", "1,000 (bare)", "200 (bytewax)", "0.40", "", "2.00", "", "**missed**"]


def test_a_careful_loop_is_neither_a_peer_nor_the_limit():
    found = row("feature-to-multi", kpipe=rate(400), bare=rate(1000), **{"bare-careful": rate(500)})
    assert found == ["400", "1,000 (bare)", "", "0.40", "0.80", "", "", "**missed**"]


def test_a_ceiling_needs_no_bare_loop_but_another_limit_does():
    assert row("interface-fluent-await", kpipe=rate(50_000))[-1] == "met"
    assert row("interface-fluent", kpipe=rate(50_000))[-1] == "not measured"


def test_a_longer_delay_is_worse():
    found = row("input-trickle", kpipe={"p50 ms": [3]}, bare={"p50 ms": [1]})
    assert (found[3], found[-1]) == ("0.33", "**missed**")


@pytest.mark.parametrize(
    ("seconds", "megabytes", "verdict"),
    [(10, 100, "met"), (20, 100, "**missed**"), (10, 150, "**missed**")],
)
def test_scale_is_judged_on_both_time_and_memory(seconds, megabytes, verdict):
    small, large = {"s": [1], "peak MB": [100]}, {"s": [seconds], "peak MB": [megabytes]}
    assert row("scale-hot", **{"kpipe-1x": small, "kpipe-10x": large})[-1] == verdict


def test_rewriting_a_section_leaves_the_rest_of_the_page():
    page = markdown.with_section("Before\n", "surface", "old") + "After\n"
    rewritten = markdown.with_section(page, "surface", "new")
    assert rewritten == "Before\n\n<!-- surface -->\n\nnew\n\n<!-- /surface -->\nAfter\n"


@pytest.mark.parametrize("backlog", [inputs.USUAL, *inputs.BY_SIZE.values()])
def test_values_are_json_of_the_stated_size(backlog):
    _, value, _ = next(backlog.records(1_000_000))
    assert json.loads(value)["id"] == 1_000_000
    assert len(value) == pytest.approx(backlog.value_bytes, rel=0.15)


@pytest.mark.parametrize("keys", inputs.HOTTEST_SHARE)
def test_the_hottest_key_has_the_share_that_its_ceiling_assumes(keys):
    records = itertools.islice(inputs.BY_KEYS[keys].records(0), 20_000)
    [(_, count)] = Counter(key for key, _, _ in records).most_common(1)
    assert count / 20_000 == pytest.approx(inputs.HOTTEST_SHARE[keys], rel=0.1)


def test_cells_share_a_measurement_and_outlive_one_that_fails(kafka, tmp_path, monkeypatch):
    monkeypatch.setattr(process, "CACHE", tmp_path)
    backlog = inputs.Events(f"test-{uuid.uuid4()}", 100, partitions=2, topic_count=2)
    topics = Topics(kafka.bootstrap_servers)
    topics.fill(backlog)
    runs = itertools.count(1)

    def count_all(running, topics):
        last = next(sample for sample in running.samples() if sample.count >= backlog.size)
        return {"records": last.count, "run": next(runs)}

    first = cell("first", "", "nothing", [kpipe(feature="filtered")], backlog, count_all)
    cells = [replace(first, name="broken", work="missing"), first, replace(first, name="second")]
    plan = [(each, *each.contenders) for each in cells]
    figures, failures = rounds.measure(plan, topics, python=sys.executable)

    once = {"kpipe": {"records": [100], "run": [1]}}
    assert figures == {"first": once, "second": once}
    assert failures == ["[1/1] broken, kpipe"]
