"""`kpipe broker`."""

import signal
import time
from collections.abc import Sequence
from contextlib import suppress

import click

from kpipe.cli.root import Failure
from kpipe.cli.terminal import note
from kpipe.embedded import EmbeddedBroker
from kpipe.process import SIGNAL_CHECK_SECONDS


def start_broker() -> EmbeddedBroker:
    try:
        return EmbeddedBroker()
    except OSError as error:
        raise Failure(str(error)) from None


def serve(topics: Sequence[tuple[str, int]]) -> None:
    with start_broker() as broker, suppress(KeyboardInterrupt):
        for name, partitions in topics:
            try:
                broker.create_topic(name, partitions)
            except ValueError as error:
                raise click.BadParameter(str(error), param_hint="--topic") from None
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        click.echo(f"bootstrap.servers={broker.bootstrap_servers}")
        note(
            "The embedded broker is up until Ctrl-C. For a pipeline:\n"
            f"  export KAFKA_BOOTSTRAP_SERVERS={broker.bootstrap_servers}\n"
            "  export KPIPE_KAFKA_GROUP_PROTOCOL=consumer  # classic is slow here"
        )
        while True:
            time.sleep(SIGNAL_CHECK_SECONDS)
