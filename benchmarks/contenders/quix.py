"""Quix Streams: one record at a time, at least once. Its JSON format is orjson.

It commits every second, like kpipe; its default of 5 s is no faster. The producer's longer linger
gains up to 10%.
"""

from quixstreams import Application

from benchmarks.contenders import FAST_FETCH, schemas
from benchmarks.contenders.decoding import decoder


def run(job, work):
    app = Application(
        job.servers,
        consumer_group=job.consumer["group.id"],
        auto_offset_reset=job.start,
        commit_interval=1,
        commit_every=job.options.get("commit_every", 0),
        consumer_extra_config=FAST_FETCH,
        producer_extra_config={"linger.ms": 50},
        loglevel="WARNING",
    )
    topics = (app.topic(name, value_deserializer=deserializer(job)) for name in job.topics)
    frames = [app.dataframe(topic) for topic in topics]
    if "decode" in job.options:
        frames = [frame.apply(decoder(job)) for frame in frames]
    orders = frames[0]
    if job.options.get("to_kafka"):
        orders.apply(work).to_topic(app.topic(job.output, value_serializer="json"))
    elif job.options.get("to_postgres"):
        orders.sink(postgres_sink(job, work))
    elif job.options.get("headers"):
        orders.update(lambda order, key, timestamp, headers: work(order, headers), metadata=True)
    else:
        for frame in frames:
            frame.update(work)
    app.run()


def deserializer(job):
    if not job.format:
        return "bytes" if "decode" in job.options else "json"
    from quixstreams.models import SchemaRegistryClientConfig
    from quixstreams.models.serializers.avro import AvroDeserializer
    from quixstreams.models.serializers.protobuf import ProtobufDeserializer

    registry = {"schema_registry_client_config": SchemaRegistryClientConfig(url=job.registry)}
    if job.format == "avro":
        return AvroDeserializer(**registry)
    # Messages, as the others give. Its default of dicts costs several times the parsing.
    return ProtobufDeserializer(schemas.protobuf_class(), to_dict=False, **registry)


def postgres_sink(job, committed):
    from psycopg2.extensions import parse_dsn
    from quixstreams.sinks.community.postgresql import PostgreSQLSink

    class CountingSink(PostgreSQLSink):
        def write(self, batch):
            super().write(batch)
            committed(batch.size)

    settings = parse_dsn(job.dsn)
    return CountingSink(
        **settings,
        table_name="orders",
        schema_name=settings["options"].rpartition("search_path=")[2],
        schema_auto_update=False,
        include_metadata=False,
    )
