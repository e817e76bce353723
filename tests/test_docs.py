"""The manual's code runs, its links lead somewhere, and its reference lists what the code has."""

import dataclasses
import re
import sys
import types
from pathlib import Path

import pytest

import kpipe

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def text_of(page):
    return page.read_text(encoding="utf-8")


EXAMPLES = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", text_of(page), re.DOTALL), 1)
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_example_builds(code, monkeypatch, tmp_path):
    monkeypatch.setenv("KAFKA_BOOTSTRAP_SERVERS", "127.0.0.1:9")
    monkeypatch.setenv("KAFKA_CONSUMER_GROUP", "manual")
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec(compile(code, "example.py", "exec"), vars(module))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", text_of(page))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = text_of(PAGES[0])
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_the_reference_names_every_method_and_metric():
    reference = text_of(ROOT / "docs" / "reference.md")
    classes = kpipe.Stream, kpipe.Pipeline, kpipe.Handle, kpipe.Record
    names = [name for cls in classes for name in dir(cls) if not name.startswith("_")]
    names += [field.name for field in dataclasses.fields(kpipe.Metrics)]
    assert [name for name in names if not re.search(rf"`{name}\b", reference)] == []


def test_the_readmes_example_works_on_kafka(kafka, monkeypatch):
    code = EXAMPLES[0].values[0]
    orders, enriched, dead = kafka.topic(), kafka.topic(), kafka.topic()
    for name, topic in {"orders": orders, "orders.enriched": enriched, "orders.dlq": dead}.items():
        code = code.replace(f'"{name}"', f'"{topic}"')
    kafka.produce(orders, [{"total": 2000}, {"total": 0}, {"no": "total"}], key="a")
    monkeypatch.setenv("KAFKA_BOOTSTRAP_SERVERS", kafka.config()["bootstrap.servers"])
    monkeypatch.setenv("KAFKA_CONSUMER_GROUP", kafka.config()["group.id"])
    exec(code, program := {})
    program["pipeline"].run(until_caught_up=True)
    assert [m.value() for m in kafka.read(enriched)] == [b'{"total":2000,"risky":true}']
    assert [m.value() for m in kafka.read(dead)] == [kafka.read(orders)[2].value()]
