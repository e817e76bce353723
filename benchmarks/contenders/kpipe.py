"""kpipe: key-ordered, committing, and on its defaults but for the scenario's options."""

import kpipe
import kpipe_postgres_sink
from benchmarks.contenders import schemas


def run(job, work):
    options = job.options
    stream = source(job)
    if "concurrency" in options:
        stream = stream.with_concurrency(options["concurrency"])
    if "backpressure" in options:
        stream = stream.with_backpressure(options["backpressure"])
    if "retries" in options:
        stream = stream.with_retry(options["retries"])
    if options.get("dead_letters"):
        stream = stream.with_dead_letter_topic(job.output)
    if options.get("breaker"):
        stream = stream.with_circuit_breaker(0.5, 100, 30)
    if "settled_ranges" in options:
        stream = stream.with_offset_store("kafka", settled_ranges=options["settled_ranges"])

    if options.get("to_kafka"):
        pipeline = stream.pipe(work).to_kafka(job.output)
    elif options.get("to_postgres"):
        pipeline = stream.to_batch(postgres_sink(job, work))
    elif "batch" in options:
        pipeline = stream.to_batch(work, size=options["batch"])
    else:
        pipeline = stream.to_custom(work)
    pipeline.run()


def source(job):
    if job.format == "avro":
        return kpipe.avro(job.topic, job.consumer, registry=job.registry)
    if job.format == "protobuf":
        message = schemas.protobuf_class()
        return kpipe.protobuf(job.topic, job.consumer, schema=message, registry=job.registry)
    return kpipe.json(job.topic, job.consumer)


def postgres_sink(job, committed):
    class CountingSink(kpipe_postgres_sink.PostgresSink):
        def __call__(self, records):
            result = super().__call__(records)
            committed(len(records) if result is None else len(result.succeeded))
            return result

    return CountingSink(job.dsn, "orders", exactly_once=job.options.get("exactly_once", False))
