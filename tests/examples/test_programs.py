import asyncio
import json
from datetime import UTC, datetime

import httpx

import kpipe
from kpipe import Record
from kpipe.testing import run


def answer(body):
    return 200, {}, json.dumps(body).encode()


def test_the_service_answers_requests_and_consumes_on_one_client(example, endpoint, kpipe_broker):
    endpoint.answer = lambda request: answer({"risk": len(json.loads(request.body)["customer"])})
    kpipe_broker.create_topic("orders")
    service = example(
        "fastapi_service",
        RISK_URL=endpoint.url,
        KAFKA_BOOTSTRAP_SERVERS=kpipe_broker.bootstrap_servers,
        KAFKA_CONSUMER_GROUP="test",
    )

    async def scenario():
        transport = httpx.ASGITransport(service.app)
        async with httpx.AsyncClient(transport=transport, base_url="http://service") as web:
            async with service.app.router.lifespan_context(service.app):
                assert (await web.post("/quotes", json={"customer": "a"})).json()["risk"] == 1
                await asyncio.to_thread(kpipe_broker.produce, "orders", [{"customer": "abc"}])
                [scored] = await asyncio.to_thread(kpipe_broker.read, "orders.scored", 1)
                assert scored.value == {"customer": "abc", "risk": 3}
                assert (await web.get("/health")).status_code == 200
            assert (await web.get("/health")).status_code == 503

    asyncio.run(scenario())
    assert kpipe_broker.committed("orders") == {0: 1}
    assert len({request.client for request in endpoint.requests}) == 1


def test_debezium_changes_become_the_table(example, kafka, db):
    db.run("CREATE TABLE customers (id int PRIMARY KEY, name text, notes text)")
    topic = kafka.topic(partitions=2)

    def change(op, id, name=None, notes=None):
        after = None if op == "d" else {"id": id, "name": name, "notes": notes}
        kafka.produce(topic, [{"op": op, "after": after}], key=json.dumps({"id": id}))

    change("r", 1, "first", "long notes")
    change("c", 2, "second")
    change("u", 1, "renamed", "__debezium_unavailable_value")
    change("d", 2)
    kafka.produce(topic, [None], key=json.dumps({"id": 2}))
    change("c", 3, "third")
    copy = example(
        "debezium_to_postgres",
        TOPIC=topic,
        DATABASE_URL=db.dsn,
        KAFKA_BOOTSTRAP_SERVERS=kafka.bootstrap_servers,
        KAFKA_CONSUMER_GROUP=kafka.config()["group.id"],
    )

    assert copy.pipeline.run(until_caught_up=True).messages_processed == 6
    assert db.column("SELECT concat_ws('/', id, name, notes) FROM customers ORDER BY id") == [
        "1/renamed/long notes",
        "3/third",
    ]
    truncate = run(copy.pipeline, [{"op": "t"}], sink=print)
    assert isinstance(truncate.error.__cause__, kpipe.Reject)


def test_slow_calls_wait_out_a_quota_and_a_fault(example, endpoint):
    troubles = {"busy": [(429, {"Retry-After": "3600"}, b"")] * 6, "flaky": [500], "odd": [422]}

    def summarise(request):
        text = json.loads(request.body)["text"]
        return troubles[text].pop() if troubles[text] else answer({"summary": text[0]})

    endpoint.answer = summarise
    pipeline = example("rate_limited_calls", SUMMARY_URL=endpoint.url).pipeline
    outcome = run(pipeline, [{"text": text} for text in troubles])

    assert [ticket["summary"] for ticket in outcome.outputs] == ["b", "f"]
    assert [json.loads(letter.value) for letter in outcome.dead_letters] == [{"text": "odd"}]
    assert outcome.skipped_seconds > 5 * 3600


def test_a_backfill_covers_its_span_once(example, kafka, monkeypatch, capsys):
    source, target = kafka.topic(), kafka.topic()
    kafka.produce(
        source,
        [{"day": day, "lines": [{"cents": 5, "count": day}]} for day in (1, 2, 3, 4)],
        timestamp=lambda order: int(datetime(2020, 3, order["day"], tzinfo=UTC).timestamp() * 1000),
    )
    backfill = example("backfill", KAFKA_BOOTSTRAP_SERVERS=kafka.bootstrap_servers)
    monkeypatch.setattr("sys.argv", ["", source, target, "2020-03-02T00:00Z", "2020-03-04T00:00Z"])
    backfill.main()
    backfill.main()

    assert [json.loads(message.value())["total"] for message in kafka.read(target)] == [10, 15]
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["2", "0"]


def test_the_container_builds_the_middleware(example, tmp_path):
    pipeline = example("dependency_injection", SEEN_DATABASE=tmp_path / "seen.db").pipeline
    payments = [Record({"id": id}, key=id) for id in "abab"]

    assert run(pipeline, payments).outputs == [{"id": "a"}, {"id": "b"}]
    assert run(pipeline, payments).filtered == [payment.value for payment in payments]
