"""Keeps a copy of a table, from the change events that Debezium writes.

    TOPIC=shop.public.customers DATABASE_URL=postgresql://app@localhost/copy \\
        kpipe run debezium_to_postgres.py:pipeline

The connector uses the JSON converter with `schemas.enable=false`, for keys and for values. The
table `customers` exists, with the source's columns and the primary key `id`.
"""

import os
from typing import Any

import kpipe
from kpipe_postgres_sink import PostgresSink

TOPIC = os.environ["TOPIC"]
# Debezium's stand-in for a large value that an update did not touch.
UNCHANGED = "__debezium_unavailable_value"


def as_row(change: dict[str, Any]) -> object:
    match change["op"]:
        case "r" | "c" | "u":
            # An upsert leaves a column that is absent as it is.
            return {name: value for name, value in change["after"].items() if value != UNCHANGED}
        case "d":
            return kpipe.TOMBSTONE  # deletes the row that the record's key names
        case other:
            raise kpipe.Reject(f"operation {other!r} is not copied")


customers = PostgresSink(os.environ["DATABASE_URL"], "customers", key="id", exactly_once=True)

# With no dead-letter topic, a change that cannot be applied stops the copy and leaves no gap.
pipeline = kpipe.json(TOPIC, key_format="json").pipe(as_row).to_batch(customers)
