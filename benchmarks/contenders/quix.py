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
        consumer_extra_config=FAST_FETCH,
        producer_extra_config={"linger.ms": 50},
        loglevel="WARNING",
    )
    orders = app.dataframe(app.topic(job.topic, value_deserializer="json"))
    if job.options.get("to_kafka"):
        orders.apply(work).to_topic(app.topic(job.output, value_serializer="json"))
    else:
        orders.update(work)
    app.run()
