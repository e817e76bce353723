"""The arguments and help of the commands that take a topic, and need no pipeline."""

from pathlib import Path
from typing import Any, BinaryIO

import click

from kpipe.cli import notation
lazy from kpipe.cli.produce import send_file
lazy from kpipe.cli.tail import print_records
lazy from kpipe.cli.topic_format import TopicFormat, connection_to


def _topic_and_format(command: Any) -> Any:
    options = [
        click.argument("topic", type=notation.topic),
        click.option(
            "--bootstrap-servers",
            "servers",
            metavar="HOST:PORT",
            help="By default KAFKA_BOOTSTRAP_SERVERS. Other settings come from KPIPE_KAFKA_*.",
        ),
        click.option("--app", metavar="APP", help="Connect as this pipeline does instead."),
        click.option(
            "--format", metavar="NAME", help="json (the default), avro, protobuf, string, bytes."
        ),
        click.option(
            "--registry", metavar="URL", help="The values are in this registry's framing."
        ),
        click.option(
            "--schema",
            type=click.Path(exists=True, dir_okay=False, path_type=Path),
            help="An .avsc file, or a Protobuf descriptor set.",
        ),
        click.option("--message", metavar="NAME", help="The Protobuf type's full name."),
        click.option("--container", is_flag=True, help="Each value is an Avro container file."),
        click.option(
            "--codec",
            "codecs",
            metavar="NAME",
            multiple=True,
            help="gzip, snappy, zstd or lz4. May be repeated, in decoding order.",
        ),
        click.option("--key-format", metavar="NAME", help="The keys' format, if not plain text."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@_topic_and_format
@click.option(
    "--from",
    "start",
    type=notation.target,
    metavar="WHEN",
    help=notation.TARGET_HELP,
)
@click.option(
    "-n",
    "--last",
    type=click.IntRange(0),
    metavar="N",
    help="Start N offsets before the end of each partition. The default is 10.",
)
@click.option("-f", "--follow", is_flag=True, help="Go on printing records as they arrive.")
def tail(
    topic: str,
    servers: str | None,
    app: str | None,
    start: notation.Target | None,
    last: int | None,
    follow: bool,
    **format: Any,
) -> None:
    """Print a topic's records, decoded, as JSON lines.

    It joins no group and commits nothing. With --registry and no --format, each record is read
    as its schema says. One that cannot be decoded is printed raw, and the exit status is 1.
    """
    if start is not None and last is not None:
        raise click.UsageError("Give --from or --last, not both.")
    start_or_count = -(10 if last is None else last) or "latest" if start is None else start
    print_records(connection_to(servers, app), topic, TopicFormat(**format), start_or_count, follow)


@click.command()
@_topic_and_format
@click.argument("file", type=click.File("rb"))
@click.option("--key", metavar="FIELD", help="Take each record's key from this field.")
@click.option("--subject", metavar="NAME", help="The registry's subject. By default TOPIC-value.")
@click.option("--auto-register", is_flag=True, help="Register --schema under the subject.")
def produce(
    topic: str,
    file: BinaryIO,
    servers: str | None,
    app: str | None,
    key: str | None,
    subject: str | None,
    auto_register: bool,
    **format: Any,
) -> None:
    """Send a file of JSON lines, or a JSON array, in any format.

    FILE is UTF-8, or - for standard input. Every record is encoded before the first is sent.
    """
    if (subject or auto_register) and not format["registry"]:
        raise click.UsageError("--subject and --auto-register go with --registry.")
    if format["key_format"] and key is None:
        raise click.UsageError("--key-format goes with --key.")
    layers = TopicFormat(**format).for_writing(subject, auto_register)
    send_file(connection_to(servers, app), topic, file, key, *layers)
