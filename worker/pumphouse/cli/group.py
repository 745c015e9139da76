"""A group of commands that behaves alike in every release of click."""

from difflib import get_close_matches

import click


class Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # Click would sort them by name.

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, args or ["--help"])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.commands:  # Click has suggestions only from 8.4 on.
            close = ", ".join(map(repr, get_close_matches(cmd_name, self.commands)))
            ctx.fail(f"No such command {cmd_name!r}." + (close and f" Did you mean {close}?"))
        return self.commands[cmd_name]
