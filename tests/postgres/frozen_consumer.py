"""A consumer that stops its own process in the middle of its first transaction."""

import json
import logging
import signal
import sys

import kpipe
from kpipe_postgres_sink import SqlSink

topic, config, dsn = json.loads(sys.argv[1])
freezes = [signal.SIGSTOP]


def insert(connection, orders):
    connection.cursor().executemany("INSERT INTO orders VALUES (%(id)s, 'frozen')", orders)
    if freezes:
        # To this thread: sent to the process, it could arrive after the commit.
        signal.raise_signal(freezes.pop())


logging.basicConfig(level=logging.INFO)
stream = kpipe.json(topic, config).with_concurrency(1)
stream.to_batch(SqlSink(dsn, insert, exactly_once=True), size=10).run()
