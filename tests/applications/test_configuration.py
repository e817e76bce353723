import gzip
import json
import shlex
import time
import traceback

import pytest

import kpipe
from kpipe.plugins import resolve
from tests.bed.waiting import wait_until

KAFKA = '[kafka]\nbootstrap.servers = "127.0.0.1:1"\ngroup.id = "never-run"\n'
SOURCE = '[[sources]]\ntopics = "orders"\n'
SINK = '[[sinks]]\nuse = "console"\n'
WHOLE = KAFKA + SOURCE + SINK


@pytest.fixture
def load(tmp_path):
    def load(text, registry=None):
        path = tmp_path / "kpipe.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return (registry or kpipe.Registry()).from_file(path)

    return load


def values(kafka, topic):
    return [json.loads(message.value()) for message in kafka.read(topic)]


def test_a_file_runs_with_no_code(program, kafka, topic_of):
    orders = topic_of([{"uid": 1, "password": "x"}, {"no": "uid"}, b"{broken"])
    packed = topic_of([gzip.compress(b"hello")])
    out, letters = kafka.topic(), kafka.topic()
    (program.folder / "kpipe.toml").write_text(
        f"""
        [kafka]
        group.id = "${{TEAM}}-billing"

        [consumer]
        concurrency = "${{CONCURRENCY:-4}}"

        [[sources]]
        pattern = "{orders}.*"

        [[sources]]
        topics = ["{packed}"]
        format = "string"
        codecs = ["gzip"]
        steps = []
        sinks = ["console"]

        [[steps]]
        use = "require_field"
        field = "uid"

        [[steps]]
        use = "remove_fields"
        fields = ["password"]

        [[steps]]
        use = "add_source"
        source = "${{ODD}} $${{literal}}"

        [[sinks]]
        use = "kafka"
        topic = "${{OUT}}"
        config.linger.ms = 1

        [failure]
        retries = 2
        dead_letter_topic = "{letters}"
        """
    )
    odd = '"\n[x] ${TEAM}\\1'
    arguments = "run", "--config", "kpipe.toml", "--until-caught-up"
    assert program.kpipe(*arguments, TEAM=program.group, OUT=out, ODD=odd).status() == 0
    assert values(kafka, out) == [{"uid": 1, "source": odd + " ${literal}"}]
    assert len(kafka.read(letters)) == 2
    assert json.loads(program.out)["value"] == "hello"
    assert kafka.committed(f"{program.group}-billing", orders) == {0: 3}


def test_the_commands_that_a_failure_suggests_take_the_file(program, topic_of):
    topic = topic_of([b"{broken", 1])
    (program.folder / "kpipe.toml").write_text(f"sources.topics = '{topic}'\nsinks = ['console']")
    run = "run", "--config", "kpipe.toml", "--until-caught-up"
    assert program.kpipe(*run).status() == 1
    _, *skip = shlex.split(program.err.partition("To let it go:")[2])
    assert program.kpipe(*skip, "--execute").status() == 0, program.err
    assert program.kpipe(*run).status() == 0, program.err
    assert json.loads(program.out)["value"] == 1


def test_every_setting_reaches_the_pipeline(load, monkeypatch, tmp_path):
    monkeypatch.setenv("N", "7")
    plan = load(
        WHOLE
        + f"""
        [consumer]
        name = "billing"
        mode = "key_ordered"
        concurrency = "${{N}}"
        max_keys = 8
        poll_timeout = 0.5
        max_poll_records = 9
        commit_interval = "${{N}}.5"
        batch_delay = 1
        shutdown_timeout = 11
        revoke_timeout = 12
        metrics_interval = 13
        backpressure = {{ high = 100, low = "${{N}}" }}
        rate_limit = {{ n = 10, per = 2 }}
        circuit_breaker = {{ threshold = 0.5, window = 10, open_for = 3 }}
        range = {{ start = 2020-01-01T00:00:00Z, end = "latest" }}

        [failure]
        retries = "${{N}}"
        backoff = 1
        strategy = "linear"
        max_backoff = 5
        timeout = 6
        dead_letter_topic = "letters"
        skip_failed = "false"
        tombstones = "skip"

        [offset_store]
        use = "disk"
        path = "{tmp_path}/offsets.db"
        """
    ).plan
    same = (
        kpipe.json("orders", {"bootstrap.servers": "127.0.0.1:1", "group.id": "never-run"})
        .with_retry(7, 1, strategy="linear", max_backoff=5)
        .with_timeout(6)
        .with_dead_letter_topic("letters")
        .skip_tombstones()
        .to_console()
    ).plan
    assert (plan.config, plan.routes[0].settings) == (same.config, same.routes[0].settings)
    expected = {
        "name": "billing",
        "concurrency": 7,
        "max_keys": 8,
        "poll_timeout": 0.5,
        "max_poll_records": 9,
        "commit_interval": 7.5,
        "batch_delay": 1,
        "revoke_timeout": 12,
        "shutdown_timeout": 11,
        "backpressure_low": 7,
        "rate_limit": (0.2, 1),
        "range_end": "latest",
    }
    assert {key: getattr(plan.settings, key) for key in expected} == expected
    assert plan.settings.breaker is not None
    assert plan.store is not None


def test_a_file_may_name_own_entries_batches_and_a_schema(load, kafka, topic_of, tmp_path):
    (tmp_path / "count.avsc").write_text('{"type": "long"}')
    registry, batches = kpipe.Registry(), []
    registry.operators.register("negate", lambda n: -n)
    registry.sinks.register("keep", batches.append)
    registry.sinks.register("broken", lambda _: 1 / 0)
    topic, out = topic_of([b"\x02", b"\x04"]), kafka.topic()
    load(
        f"""
        steps = ["negate"]
        sinks = [
          {{ use = "keep", batch = {{ size = 2, max_age = 0.1 }} }},
          {{ use = "kafka", topic = "{out}", format = {{ use = "json", allow_nan = true }} }},
          "broken",
        ]
        failure.best_effort = true
        [kafka]
        "bootstrap.servers" = ["{kafka.bootstrap_servers}"]
        "group.id" = "{topic}"
        [[sources]]
        topics = "{topic}"
        format = {{ use = "avro", schema_file = "count.avsc" }}
        """,
        registry,
    ).run(until_caught_up=True)
    assert [n for batch in batches for n in batch] == values(kafka, out) == [-1, -2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (WHOLE + "[falure]", "no key 'falure'. Did you mean 'failure'?"),
        (WHOLE + "[failure]\nretrys = 1", "failure: There is no key 'retrys'. Did you mean 'retr"),
        (WHOLE + "[failure]\nbackoff = 1", "'retries' is missing"),
        (WHOLE + "[failure]\nskip_failed = 'no'", "skip_failed: It must be true or false"),
        (WHOLE + "[consumer]\nconcurency = 1", "Did you mean 'concurrency'?"),
        (WHOLE + "[consumer]\nconcurrency = 'many'", "concurrency: It must be a whole number"),
        (WHOLE + "[consumer]\nbackpressure = { hihg = 5 }", "Did you mean 'high'?"),
        (WHOLE + "[consumer]\nrate_limit = 5", "rate_limit: It must be a table"),
        (
            WHOLE + "[[steps]]\nuse = 'renam'",
            "steps[1]: No plugin offers the operator 'renam'. Did",
        ),
        (WHOLE + "[[steps]]\nuse = 'rename'\nolf = 'a'", "Did you mean 'old'?"),
        (WHOLE + "[[steps]]\nuse = 'remove_fields'\nfields = 5", "steps[1]: "),
        (WHOLE + "[[steps]]\nname = 'rename'", 'use = "a-name"'),
        (WHOLE + "[[sinks]]\nuse = 'kafak'", "sinks[2]: No plugin offers the sink 'kafak'. Did"),
        (WHOLE + "[offset_store]\nuse = 'disc'", "Did you mean 'disk'?"),
        (KAFKA + SOURCE + "topic = 'a'\n" + SINK, "Did you mean 'topics'?"),
        (KAFKA + SOURCE + "format = 'jsno'\n" + SINK, "sources[1]: format: No plugin offers"),
        (KAFKA + SOURCE + "pattern = '('\n" + SINK, "not a regular expression"),
        (KAFKA + SOURCE + "sinks = ['console']\n" + SINK, "no source uses these"),
        (KAFKA + "sasl.usrname = 'a'\n" + SOURCE + SINK, "Did you mean 'sasl.username'?"),
        (KAFKA + "'group.id' = 'b'\n" + SOURCE + SINK, "group.id is set twice"),
        (KAFKA + SOURCE, "has no sink"),
        (KAFKA + SINK, "There is no source"),
        (WHOLE + "[consumer]\nname = '${KPIPE_TEST_UNSET}'", "consumer.name: The environment var"),
        (WHOLE + "[consumer]\nname = '${oops'", "Write ${NAME}"),
        (WHOLE + "use =", "not valid TOML"),
        (WHOLE + "a =\u00a01", "NO-BREAK SPACE"),
        ("```toml\n" + WHOLE, "Markdown fence"),
        (WHOLE.encode("utf-16"), "Save the file as UTF-8"),
    ],
    ids=lambda given: given[-25:] if isinstance(given, str) else "bytes",
)
def test_a_mistake_is_named_with_its_place(load, text, message):
    with pytest.raises(kpipe.ConfigError, match=r"kpipe\.toml: ") as refused:
        load(text)
    assert message in str(refused.value)


def test_a_file_saved_on_windows_is_read(load):
    assert load("\ufeff" + WHOLE.replace("\n", "\r\n")).plan.group == "never-run"


@pytest.mark.parametrize("secret", ["hunter2!", "hun'ter2\"\\!", "a, hunter2!", "hunter2\n!"])
@pytest.mark.parametrize(
    "text",
    [
        WHOLE + "[consumer]\nmode = '${SECRET}'",
        WHOLE + "[consumer]\nconcurrency = '${SECRET}'",
        WHOLE + "[failure]\ndead_letter_topic = 'x-${SECRET}'",
        WHOLE + "[[steps]]\nuse = '${SECRET}'",
        WHOLE + "[[sinks]]\nuse = 'kafka'\ntopic = '${SECRET}'",
        KAFKA + "security.protocol = '${SECRET}'\n" + SOURCE + SINK,
        KAFKA + "[[sources]]\ntopics = '${SECRET}'\n" + SINK,
    ],
    ids=range(7),
)
def test_no_value_from_the_environment_is_in_an_error(load, monkeypatch, text, secret):
    monkeypatch.setenv("SECRET", secret)
    with pytest.raises(kpipe.ConfigError) as refused:
        load(text)
    assert "ter2" not in "".join(traceback.format_exception(refused.value))
    assert refused.value.__context__ is None


def test_the_environment_alone_reads_json_and_prints(program, kafka, topic_of):
    topics, began = [topic_of([{"n": n}]) for n in (1, 2)], time.time() * 1000
    program.kpipe(
        "run",
        KAFKA_TOPIC=", ".join(topics),
        PROCESSOR_PIPELINE="add_source, mark_processed,add_timestamp",
        METRICS_INTERVAL_SEC="0.1",
        SHUTDOWN_TIMEOUT_SEC="5",
    )
    wait_until(lambda: program.out.count("\n") == 2 and program.err.count("lag") >= 2)
    program.process.terminate()
    assert program.status() == 0, program.err
    printed = [json.loads(line)["value"] for line in program.out.splitlines()]
    assert all(began - 1 <= value.pop("timestamp") <= time.time() * 1000 for value in printed)
    assert sorted(printed, key=lambda value: value["n"]) == [
        {"n": n, "source": "kpipe", "processed": True} for n in (1, 2)
    ]
    assert kafka.committed(program.group, topics[0]) == {0: 1}


@pytest.fixture
def from_environment(monkeypatch):
    def build(**variables):
        usual = {"KAFKA_BOOTSTRAP_SERVERS": "127.0.0.1:1", "KAFKA_CONSUMER_GROUP": "never-run"}
        for name, value in (usual | {"KAFKA_TOPIC": "orders"} | variables).items():
            monkeypatch.setenv(name, value)
        return kpipe.Registry().from_environment()

    return build


def test_the_environment_chooses_format_sink_and_deadline(from_environment, kafka, topic_of):
    topic, out = topic_of([b"not json"]), kafka.topic()
    pipeline = from_environment(
        KAFKA_BOOTSTRAP_SERVERS=kafka.bootstrap_servers,
        KAFKA_CONSUMER_GROUP=topic,
        KAFKA_TOPIC=topic,
        KPIPE_FORMAT="string",
        KPIPE_SINK="kafka",
        KPIPE_SINK_TOPIC=out,
        KPIPE_SINK_FORMAT="json",
        SHUTDOWN_TIMEOUT_SEC="7",
    )
    assert pipeline.plan.settings.shutdown_timeout == 7
    pipeline.run(until_caught_up=True)
    assert values(kafka, out) == ["not json"]


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"PROCESSOR_PIPELINE": "add_sorce"}, r"^PROCESSOR_PIPELINE.*Did you mean 'add_source'"),
        ({"PROCESSOR_PIPELINES": "add_source"}, r"Did you mean PROCESSOR_PIPELINE\?"),
        ({"KPIPE_FORMAT": "jsn"}, r"^KPIPE_FORMAT: .*Did you mean 'json'"),
        ({"KPIPE_FORMAT": "avro"}, r"^KPIPE_FORMAT has no schema.*Set KPIPE_REGISTRY"),
        ({"KPIPE_FORMAT": "avro", "KPIPE_REGISTRY": "nowhere"}, r"^KPIPE_REGISTRY: "),
        ({"KPIPE_SINK": "kafka"}, r"^KPIPE_SINK: The option 'topic' is missing"),
        ({"KPIPE_SINK_TOPIC": "out"}, r"^KPIPE_SINK_TOPIC .* Set KPIPE_SINK too, .*kafka"),
        ({"KPIPE_FORMAT_SCHEMA_FILE": "a.avsc"}, r"Set KPIPE_FORMAT too, .*avro"),
        ({"SHUTDOWN_TIMEOUT_SEC": "5s"}, r"^SHUTDOWN_TIMEOUT_SEC: It must be a number"),
        ({"METRICS_INTERVAL_SEC": "-1"}, r"^METRICS_INTERVAL_SEC: "),
        ({"KAFKA_TOPIC": "a b"}, r"^KAFKA_TOPIC: 'a b' is not a topic"),
        ({"KAFKA_TOPIC": ""}, r"KAFKA_TOPIC is not set"),
        ({"KAFKA_CONSUMER_GROUP": ""}, r"set KAFKA_CONSUMER_GROUP"),
    ],
)
def test_a_mistake_in_the_environment_names_its_variable(from_environment, variables, message):
    with pytest.raises(kpipe.ConfigError, match=message):
        from_environment(**variables)


def test_the_environment_names_a_schema_registry(from_environment):
    pipeline = from_environment(KPIPE_FORMAT="avro", KPIPE_REGISTRY="http://127.0.0.1:1")
    [route] = pipeline.plan.routes
    assert route.reading.value.framed


def test_a_sinks_codecs_and_formats_are_written_as_a_sources(load, kafka, topic_of):
    topic, out = topic_of([{"id": 1}], key=b"k"), kafka.topic()
    load(
        f"""
        kafka = {{ "bootstrap.servers" = "{kafka.bootstrap_servers}", "group.id" = "{topic}" }}
        sources = [{{ topics = "{topic}", key_format = "string" }}]

        [[sinks]]
        use = "kafka"
        topic = "{out}"
        format = {{ use = "json", allow_nan = true }}
        key_format = {{ use = "json" }}
        codecs = [{{ use = "zstd", level = 3 }}]
        """
    ).run(until_caught_up=True)
    [message] = kafka.read(out)
    assert message.key() == b'"k"'
    assert resolve("codecs", "zstd").decode(message.value()) == b'{"id":1}'
