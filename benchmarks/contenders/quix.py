"""Quix Streams: one record at a time, at least once."""

from quixstreams import Application

from benchmarks.contenders import FAST_FETCH


def run(job, work):
    app = Application(
        job.servers,
        consumer_group=job.consumer["group.id"],
        auto_offset_reset=job.start,
        commit_interval=job.options.get("commit", 1),
        consumer_extra_config=FAST_FETCH,
        producer_extra_config=job.options.get("producer", {}),
        loglevel="WARNING",
    )
    orders = app.dataframe(app.topic(job.topic, value_deserializer="json"))
    if job.options.get("to_kafka"):
        orders.apply(work).to_topic(app.topic(job.output, value_serializer="json"))
    else:
        orders.update(work)
    app.run()
