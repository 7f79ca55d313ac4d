"""The `goalguard` command.

Each module in MODULES has an `app` of commands. A new command in one of them needs nothing here. A module is imported
only when its command is looked for, and it imports heavy code inside the command, so that every command starts quickly.
"""

import atexit
import gc
import io
import sys
from functools import cache
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from goalguard.errors import UserError

# In the order of `goalguard --help`.
MODULES = (
    "demo",
    "up",
    "login",
    "connect",
    "run",
    "policy",
    "status",
    "top",
    "spend",
    "stops",
    "actions",
    "orders",
    "grants",
    "requests",
    "prices",
    "replay",
    "tokens",
    "alerts",
    "worker",
    "gateway",
    "topics",
    "doctor",
)


@cache
def _commands_of(module: str) -> dict[str, Any]:
    return dict(typer.main.get_group(import_module(f"goalguard.cli.{module}").app).commands)


class _LazyGroup(TyperGroup):
    """Finds a command without importing the modules of all the others."""

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        """Looks in the module of the same name first, and then in the others until one has the command."""
        for module in sorted(MODULES, key=lambda module: module != cmd_name):
            if cmd_name in self.commands:
                break
            self.commands.update(_commands_of(module))  # Typer suggests from these when a name is mistyped
        return self.commands.get(cmd_name)

    def list_commands(self, ctx: Any) -> list[str]:
        return [name for module in MODULES for name in _commands_of(module)]


app = typer.Typer(cls=_LazyGroup, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("goalguard"))
        raise typer.Exit


@app.callback()
def _about(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Limits, shared budgets and incident replay for DeepSeek Harness goals. Start with `goalguard demo`."""


def main() -> None:
    """Runs the command. A `UserError` is a sentence for the user, so it is printed with no traceback."""
    # Imports make many objects and no garbage. Searching them, again and again and once more at exit, would take a
    # quarter of a short command's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        # Windows would write a pipe or file in a code page that lacks most letters, and policies are read as UTF-8.
        if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
    try:
        app()
    except UserError as error:
        from goalguard.terminal import errors

        errors.print(f"goalguard: {error}")
        sys.exit(1)
