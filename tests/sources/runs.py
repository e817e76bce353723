"""Runs streams to their end, and writes Avro without kpipe."""

from io import BytesIO

import fastavro

import kpipe
from tests.formats.samples import prefix, record

ORDER = record(id="long", name="string")


def avro(schema, value, schema_id=None):
    stream = BytesIO()
    fastavro.schemaless_writer(stream, schema, value)
    return (b"" if schema_id is None else prefix(schema_id)) + stream.getvalue()


def finish(pipeline):
    return pipeline.run(until_caught_up=True)


def noting_errors(stream):
    """The stream, letting failed records go, and the list that gets their errors."""
    errors = []

    def note(failed):
        assert isinstance(failed.error, kpipe.Reject), repr(failed.error)
        errors.append(str(failed.error))
        return kpipe.DROP

    return stream.with_error_handler(note), errors


def outcome(stream, record=False):
    """What reached the sink, and why each other record was rejected."""
    stream, errors = noting_errors(stream.with_processing_mode("sequential"))
    values = []
    finish(stream.to_custom(values.append, record=record))
    return values, errors
