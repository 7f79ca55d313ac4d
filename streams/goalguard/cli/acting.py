"""What the commands that act on the fleet share."""

from datetime import datetime
from typing import Annotated
from urllib.parse import quote

import typer

EntryId = Annotated[str | None, typer.Option("--id", help="An id of your own. Sent twice with one id, it acts once.")]


def path_part(name: str) -> str:
    return quote(name.strip(), safe="", errors="replace")


def moment(at: int) -> str:
    """In the reader's own time zone."""
    return f"{datetime.fromtimestamp(at // 1000).astimezone():%Y-%m-%d %H:%M %Z}"
