"""`goalguard stops`."""

from typing import Annotated

import typer
from rich.text import Text

from goalguard.cli.figures import Document, moment, read
from goalguard.cli.options import LabelOption
from goalguard.terminal import Json, exit_with_json, out, table

app = typer.Typer()


@app.command()
def stops(
    since: Annotated[str, typer.Option(help="Such as 24h, or 2026-03-01 in UTC. At most 14 days ago.")] = "7d",
    label: LabelOption = None,
    json: Json = False,
) -> None:
    """Show how many goals each rule stopped, how many a person resumed, and what dry runs would have stopped."""
    document = read("/stops", label, since=since)
    exit_with_json(document, when=json)
    out.print(f"Since {moment(document['since'])}", style="bold")
    enforced = [row for row in document["rules"] if not row["dryRun"]]
    dry = [row for row in document["rules"] if row["dryRun"]]
    if enforced:
        rows = table("Rule", "Stopped", "Resumed by a person", "Latest", right=[1, 2])
        for row in enforced:
            resumed = f"{row['resumed']:,} ({100 * row['resumed'] // row['stopped']}%)"
            rows.add_row(row["rule"], f"{row['stopped']:,}", resumed, _latest(row))
        out.print(rows)
        out.print("A resume counts within ten minutes. Many of them suggest that a limit is too tight.", style="dim")
    else:
        out.print("No rule has stopped a goal.")
    if dry:
        rows = table("Dry run", "Would have stopped", "Latest", right=[1])
        for row in dry:
            rows.add_row(row["rule"], f"{row['stopped']:,}", _latest(row))
        out.print()
        out.print(rows)


def _latest(row: Document) -> Text:
    """The start of a name is enough for `goalguard explain`."""
    return Text(row["latest"][0]["session"].rpartition("/")[0], overflow="ellipsis")
