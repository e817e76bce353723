"""Quix Streams: one record at a time, at least once. Its JSON format is orjson.

It commits every second, like kpipe; its default of 5 s is no faster. The producer's longer linger
gains up to 10%.
"""

from quixstreams import Application

from benchmarks.contenders import FAST_FETCH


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
    orders = app.dataframe(app.topic(job.topic, value_deserializer="json"))
    if job.options.get("to_kafka"):
        orders.apply(work).to_topic(app.topic(job.output, value_serializer="json"))
    elif job.options.get("to_postgres"):
        orders.sink(postgres_sink(job, work))
    else:
        orders.update(work)
    app.run()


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
