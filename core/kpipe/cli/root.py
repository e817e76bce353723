"""Finds the command among the plugins."""

import click

from kpipe.plugins import installed


class _Root(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return installed().names("commands")

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        command: click.Command = installed().build("commands", cmd_name)
        return command


root = _Root()
