"""The `goalguard` command. Each module named here has an `app` of commands, and imports heavy code late."""

import sys
from importlib import import_module
from importlib.metadata import version
from typing import Annotated

import typer

from goalguard.errors import UserError
from goalguard.terminal import errors

MODULES = (
    "demo",
    "up",
    "connect",
    "policy",
    "status",
    "spend",
    "actions",
    "grants",
    "replay",
    "tokens",
    "alerts",
    "worker",
    "gateway",
    "topics",
    "doctor",
)

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for module in MODULES:
    app.add_typer(import_module(f"goalguard.cli.{module}").app)


def _print_version(asked: bool) -> None:
    if asked:
        print(version("goalguard"))
        raise typer.Exit


@app.callback()
def _about(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Limits, shared budgets and incident replay for DeepSeek Harness goals. Start with `goalguard demo`."""


def main() -> None:
    try:
        app()
    except UserError as error:
        errors.print(f"goalguard: {error}")
        sys.exit(1)
