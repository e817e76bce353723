"""A pipeline for each value of the option `feature`."""

import os
import tempfile

from benchmarks.contenders import neighbours
from benchmarks.contenders import work as functions
from benchmarks.contenders.work import tick


def filtered(stream, work, job):
    return stream.filter(functions.keep_half).to_custom(work)


def flat_map(stream, work, job):
    return stream.flat_map(functions.lines_of).to_custom(functions.take_line)


def when(stream, work, job):
    return stream.when(functions.is_large, functions.price).to_custom(work)


def to_multi(stream, work, job):
    return stream.to_multi(functions.ignore, work)


def peek_result(stream, work, job):
    return stream.peek_result(functions.ignore).to_custom(work)


def timeout(stream, work, job):
    return stream.with_timeout(30).to_custom(work)


def rate_limit(stream, work, job):
    return stream.with_rate_limit(job.options["per_second"]).to_custom(work)


def distribution(stream, work, job):
    return stream.with_distribution(lambda record: record.key).to_custom(work)


def manual_completion(stream, work, job):
    def complete(record):
        record.complete()
        tick()

    return stream.with_manual_completion().to_custom(complete, record=True)


def records(stream, work, job):
    return stream.to_custom(work, record=True)


def read_header(stream, work, job):
    def read(record):
        if record.headers.get("tenant"):
            tick()

    return stream.to_custom(read, record=True)


def mode(stream, work, job):
    return stream.with_processing_mode(job.options["mode"]).to_custom(work)


def readme(stream, work, job):
    guarded = stream.with_retry(3).with_dead_letter_topic(job.output)
    return guarded.filter(functions.has_total).pipe(functions.enrich).to_kafka(job.output)


def to_handlers(stream, work, job):
    return stream.to_handlers(functions.HANDLERS, field="type")


def to_console(stream, work, job):
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    return stream.peek(work).to_console()


def to_http(stream, work, job):
    return stream.peek(work).to_custom("http", url=neighbours.start_endpoint())


def disk_offsets(stream, work, job):
    return stream.with_offset_store("disk", path=f"{tempfile.mkdtemp()}/offsets.db").to_custom(work)
