"""kpipe: key-ordered, committing, and on its defaults but for the scenario's options."""

import kpipe
from benchmarks.contenders import (
    decoding,
    kpipe_features,
    kpipe_interfaces,
    kpipe_processes,
    schemas,
)
from benchmarks.contenders import work as functions


def run(job, work):
    options = job.options
    job.consumer |= options.get("consumer", {})
    stream = source(job)
    if "interface" in options:
        return getattr(kpipe_interfaces, options["interface"])(stream, work, job)
    if "feature" in options:
        return getattr(kpipe_features, options["feature"])(stream, work, job).run()
    if "concurrency" in options:
        stream = stream.with_concurrency(options["concurrency"])
    if "backpressure" in options:
        stream = stream.with_backpressure(options["backpressure"])
    if "retries" in options:
        stream = stream.with_retry(options["retries"], options.get("backoff", 0.1))
    if options.get("dead_letters"):
        stream = stream.with_dead_letter_topic(job.output)
    if options.get("breaker"):
        stream = stream.with_circuit_breaker(0.5, 100, 30)
    if options.get("metrics") or "sampled" in options:
        stream = with_telemetry(stream, options)
    if "settled_ranges" in options:
        stream = stream.with_offset_store("kafka", settled_ranges=options["settled_ranges"])
    for _ in range(options.get("middlewares", 0)):
        stream = stream.use(functions.pass_through)
    steps = {name: getattr(functions, name) for name in options.get("steps", ())}
    if options.get("named"):
        return kpipe_interfaces.named(stream, steps, work).run()
    for step in steps.values():
        stream = stream.pipe(
            kpipe.in_process(step, workers=options["pool"]) if "pool" in options else step
        )
    if "workers" in options:
        return kpipe_processes.run_as_workers(stream, options["workers"])
    if "forked" in options:
        return kpipe_processes.run_forked(job, options["forked"])
    if "separate" in options:
        return kpipe_processes.run_separately(job, stream, options["separate"])
    if options.get("admin"):
        from benchmarks.contenders import fleet  # Plugins are optional, for --python's sake.

        stream = stream.with_admin(**fleet.ADMIN, interval=1)  # so that the window holds reports
        if "instances" in options:
            return fleet.give_commands(stream, job, work)

    if options.get("to_kafka"):
        pipeline = stream.pipe(work).to_kafka(job.output)
    elif options.get("to_postgres"):
        pipeline = stream.to_batch(postgres_sink(job, work))
    elif "batch" in options:
        pipeline = stream.to_batch(work, size=options["batch"])
    else:
        pipeline = stream.to_custom(work)
    return pipeline.run()


def with_telemetry(stream, options):
    from benchmarks.contenders import telemetry  # the SDK would count in every scenario's memory

    if options.get("metrics"):
        return stream.with_metrics(meter_provider=telemetry.meter_provider())
    return stream.with_tracer(tracer_provider=telemetry.tracer_provider(options["sampled"]))


def source(job):
    if job.format == "avro":
        return kpipe.avro(job.topic, job.consumer, registry=job.registry)
    if job.format == "protobuf":
        message = schemas.protobuf_class()
        return kpipe.protobuf(job.topic, job.consumer, schema=message, registry=job.registry)
    return kpipe.json(job.topics, job.consumer, **decoding.kpipe_options(job))


def postgres_sink(job, committed):
    import kpipe_postgres_sink

    class CountingSink(kpipe_postgres_sink.PostgresSink):
        def __call__(self, records):
            result = super().__call__(records)
            committed(len(records) if result is None else len(result.succeeded))
            return result

    return CountingSink(job.dsn, "orders", exactly_once=job.options.get("exactly_once", False))
