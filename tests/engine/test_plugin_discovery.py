import importlib.metadata
import textwrap
import uuid

import pytest

import kpipe
from kpipe.testing import run
from tests.engine.probes import catch_up, logged

TIMES = """
    @kpipe.hookimpl
    def kpipe_operators():
        return {"times": lambda factor: lambda value: value * factor}
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a distribution with one plugin module, and returns the module's name."""

    def install(code):
        name = f"plugin_{uuid.uuid4().hex}"
        metadata = tmp_path / name / f"{name}-1.0.dist-info"
        metadata.mkdir(parents=True)
        (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (metadata / "entry_points.txt").write_text(f"[kpipe]\n{name} = {name}\n")
        (metadata.parent / f"{name}.py").write_text("import kpipe\n" + textwrap.dedent(code))
        monkeypatch.syspath_prepend(metadata.parent)
        return name

    return install


def test_installed_plugin_offers_a_format_an_operator_and_a_sink_by_name(install, source):
    install(TIMES)
    install(
        """
        class Hex:
            def decode(self, data):
                return int(data, 16)

            def encode(self, value):
                return b"%x" % value

        @kpipe.hookimpl
        def kpipe_formats():
            return {"hex": Hex}

        @kpipe.hookimpl
        def kpipe_sinks():
            return {"list": lambda into: into.append}
        """
    )
    topic, values = source().fill([b"ff"]), []
    stream = kpipe.custom(topic.name, topic.config, format="hex").pipe("times", factor=2)
    stream.to_custom("list", into=values).run(until_caught_up=True)
    assert values == [510]


def test_a_hook_may_be_imported_lazily(install, tmp_path, monkeypatch):
    (tmp_path / "lazily_imported_hooks.py").write_text("import kpipe\n" + textwrap.dedent(TIMES))
    monkeypatch.syspath_prepend(tmp_path)
    install("lazy from lazily_imported_hooks import kpipe_operators")

    [record] = run(kpipe.json("in").pipe("times", factor=3).to_custom(repr), [2]).records
    assert record.value == 6


@pytest.mark.parametrize(
    ("code", "fault"),
    [
        ("import a_module_that_is_missing", "a_module_that_is_missing"),
        ("raise SystemExit('needs a licence')", "needs a licence"),
        ("@kpipe.hookimpl\ndef kpipe_sinks():\n    return ['no mapping']", "list"),
        ("@kpipe.hookimpl\ndef kpipe_operator():\n    return {}", "kpipe_operator"),
    ],
    ids=["import", "exit", "wrong result", "misspelt hook"],
)
def test_broken_plugin_is_named_and_takes_no_other_down(install, source, caplog, code, fault):
    install(TIMES)
    broken = install(code)
    stream = source().fill([2]).stream()

    assert catch_up(stream.pipe("times", factor=3)) == [6]
    assert logged(caplog, broken)
    with pytest.raises(kpipe.ConfigError, match=f"{broken}.*{fault}"):
        stream.pipe("its_operator")


def test_repeated_name_is_an_error_that_names_both_plugins(install):
    plugins = install(TIMES), install(TIMES)
    with pytest.raises(kpipe.ConfigError, match="'times'") as refusal:
        kpipe.json("orders").pipe("times", factor=2)
    assert all(plugin in str(refusal.value) for plugin in plugins)


def test_misspelt_name_or_option_is_answered_with_the_right_one(install):
    install(TIMES)
    with pytest.raises(kpipe.ConfigError, match="Did you mean 'times'"):
        kpipe.json("orders").pipe("timse")
    with pytest.raises(kpipe.ConfigError, match="Its options: factor"):
        kpipe.json("orders").pipe("times", by=2)


@pytest.mark.parametrize(
    ("extra", "use"),
    [
        ("postgres", lambda: kpipe.bytes("orders").with_offset_store("postgres").to_custom(len)),
        ("postgres", lambda: kpipe.bytes("orders").to_batch("postgres")),
        ("http", lambda: kpipe.bytes("orders").to_custom("http")),
        ("avro", lambda: kpipe.custom("orders", format="avro")),
        ("protobuf", lambda: kpipe.custom("orders", format="protobuf")),
    ],
)
def test_missing_name_says_which_extra_brings_it(monkeypatch, tmp_path, extra, use):
    base = importlib.metadata.distribution("kpipe").entry_points
    monkeypatch.setattr("kpipe.plugins.entry_points", base.select)
    monkeypatch.syspath_prepend(tmp_path)  # plugins are looked up once for each search path
    with pytest.raises(kpipe.ConfigError, match=rf"\.\[{extra}\]"):
        use()
