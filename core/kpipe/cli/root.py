"""Finds the command among the plugins, and turns kpipe's errors into messages."""

from typing import Any

import click

from kpipe.errors import ConfigError, PipelineError, Unavailable, describe, printable
from kpipe.plugins import extra_for, installed


class Failure(click.ClickException):
    """Ends a command with status 1. The message may hold a record's text."""

    def format_message(self) -> str:
        return printable_lines(self.message)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


class _Root(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return installed().names("commands")

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx) and not extra_for("commands", cmd_name):
            return None
        try:
            command: click.Command = installed().build("commands", cmd_name)
        except Exception as error:  # the other commands, and --help, go on working
            return _broken(cmd_name, error)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (ConfigError, PipelineError, Unavailable) as error:
            raise Failure(str(error)) from error


def _broken(name: str, error: Exception) -> click.Command:
    def explain() -> None:
        raise Failure(f"The command {name} cannot be loaded. {describe(error)}")

    settings = {"ignore_unknown_options": True, "allow_extra_args": True}
    return click.Command(name, settings, explain, help="(broken: run it to see why)")


@click.group(cls=_Root, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="kpipe")
def root() -> None:
    """Run and look after Kafka pipelines.

    APP is module:attribute or file.py:attribute, and names a pipeline. It supplies the
    connection, the formats and the offset store. To look after one handler of a kpipe.App,
    write module:app/ID.
    """
