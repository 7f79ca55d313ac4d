"""What the commands that act on the fleet share: their options, and asking before they act."""

import sys
from datetime import datetime
from typing import Annotated, Any
from urllib.parse import quote

import typer

from goalguard.errors import UserError
from goalguard.formats.quantities import duration
from goalguard.gateway.limits import MAX_WAIT_MS
from goalguard.terminal import warn

EntryId = Annotated[str | None, typer.Option("--id", help="An id of your own. Sent twice with one id, it acts once.")]
Wait = Annotated[str, typer.Option(help="How long to wait for confirmation, up to 25s.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]


def path_part(name: str) -> str:
    """An id as one segment of a URL's path, whatever characters were typed in it."""
    return quote(name.strip(), safe="", errors="replace")


def moment(at: int) -> str:
    """A time in the reader's own time zone."""
    return f"{datetime.fromtimestamp(at // 1000).astimezone():%Y-%m-%d %H:%M %Z}"


def wait_ms(wait: str) -> int:
    """Reads `--wait`."""
    ms = duration(wait)
    if ms > MAX_WAIT_MS:
        raise UserError(f"--wait is at most {MAX_WAIT_MS // 1000}s.")
    return ms


def confirm(question: str, otherwise: str, *, yes: bool) -> None:
    """Returns only if `--yes` was given, or a person at a terminal agrees. `otherwise` is the error."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise UserError(f"{otherwise} Add --yes to go ahead.")
    if not typer.confirm(question, err=True):
        raise UserError(otherwise)


def warn_if_stale(document: dict[str, Any]) -> None:
    """Says so if a list from the control topic may lack the latest entries."""
    if document["stale"]:
        warn(document["stale"]["message"])
