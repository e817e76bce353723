"""The commands that look after a pipeline take one handler of an App."""

import kpipe
from tests.cli.conftest import printed_command


def test_a_failed_handlers_commands_work_as_printed(shell, kafka, tmp_path):
    topic = kafka.topic(1)
    kafka.produce(topic, [{"id": 7}])
    (tmp_path / "shop.py").write_text(
        "import kpipe\n"
        f"app = kpipe.App({{'bootstrap.servers': {kafka.bootstrap_servers!r}}})\n"
        f"app.register(id='{topic}:a/b', topic={topic!r}, handler=lambda _: 1 / 0, parser='json')\n"
        f"app.register(id='{topic}-fine', topic={topic!r}, handler=len)\n"
    )
    run = "run", "shop:app", "--until-caught-up"
    _, err = shell(*run, status=1)
    assert "'id': 7" in shell(*printed_command(err, "To look at it:"))[0]
    assert printed_command(err, "To let it go:")[1].endswith(f"shop.py:app/{topic}:a/b")


def test_an_app_alone_stands_for_its_only_handler(cli, kafka):
    topic = kafka.topic(1)
    kafka.produce(topic, [{"id": 7}])
    app = kpipe.App({"bootstrap.servers": kafka.bootstrap_servers})
    app.register(id="first", topic=topic, handler=len, parser="json")
    assert "'id': 7" in cli("peek", app, f"{topic}[0]@0").stdout
    app.register(id="second", topic=topic, handler=len)
    refusal = cli("lag", app, status=2).output
    assert ":pipeline/first" in refusal
    assert ":pipeline/second" in refusal
