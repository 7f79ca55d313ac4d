"""`goalguard top`."""

import time
from contextlib import suppress
from decimal import Decimal
from typing import Annotated

import typer
from rich.console import Group, RenderableType
from rich.text import Text

from goalguard.cli.figures import Document, dollars, fetch, read, session_state, staleness, tokens
from goalguard.cli.options import LabelOption
from goalguard.errors import UserError
from goalguard.terminal import Json, out, print_json, table

app = typer.Typer()

REFRESH_S = 2
SHOWN_GROUPS = 5
SHOWN_SESSIONS = 15
CHART_MINUTES = 60
_BARS = "▁▂▃▄▅▆▇█"


@app.command()
def top(
    label: LabelOption = None,
    by: Annotated[str, typer.Option(help="The label whose values are compared.")] = "team",
    once: Annotated[bool, typer.Option("--once", help="Print once, as it does when not at a terminal.")] = False,
    json: Json = False,
) -> None:
    """Show who is spending fastest now: teams, instances and sessions, by their last minute."""
    if json:
        return print_json(read("/top", label, by=by))
    query = {"by": by, "limit": SHOWN_SESSIONS, "minutes": CHART_MINUTES}
    document = read("/top", label, **query)
    if once or not out.is_terminal:
        return out.print(_screen(document), soft_wrap=False)

    from rich.live import Live

    with suppress(KeyboardInterrupt), Live(console=out, auto_refresh=False, screen=True) as live:
        warning = staleness(document)
        while True:
            status = Text(warning, "yellow") if warning else Text("Live. Ctrl-C stops it.", "dim")
            live.update(Group(status, _screen(document)), refresh=True)
            time.sleep(REFRESH_S)
            try:
                document = fetch("/top", label, **query)
                warning = staleness(document)
            except UserError as error:
                warning = staleness(document, str(error))
    return None


def _screen(document: Document) -> Group:
    rate = document["rate"]
    parts: list[RenderableType] = [
        Text.assemble((f"{dollars(rate['usd'])} a minute", "bold"), f", {tokens(rate['tokens'])} tokens"),
        _last_hour(document["chart"]),
    ]
    if not document["spending"]:
        return Group(*parts, Text("\nNothing was spent in the last minute."))
    for heading, rows in ((document["by"], document["groups"]), ("instance", document["instances"])):
        groups = table(heading.capitalize(), "A minute", "Tokens", "Sessions", right=[1, 2, 3])
        for row in rows[:SHOWN_GROUPS]:
            groups.add_row(
                row["name"], dollars(row["rate"]["usd"]), tokens(row["rate"]["tokens"]), f"{row['sessions']:,}"
            )
        parts += [Text(), groups]
    sessions = table("Session", "A minute", "In all", "State", right=[1, 2])
    for row in document["sessions"]:
        name, total = f"{row['instance']}/{row['session']}", dollars(row["usd"], estimated=row["estimated"])
        sessions.add_row(name, dollars(row["rate"]["usd"], estimated=row["estimated"]), total, session_state(row))
    sessions.columns[0].overflow = "ellipsis"  # the start of a name is enough for every command
    parts += [Text(), sessions]
    if more := document["spending"] - len(document["sessions"]):
        parts.append(Text(f"and {more:,} more: narrow with --label, or give --json", "dim"))
    return Group(*parts)


def _last_hour(chart: Document) -> Text:
    """A bar for each minute, against the highest."""
    minutes = [sum(map(Decimal, each)) for each in zip(*(line["usd"] for line in chart["lines"]), strict=True)]
    if not any(minutes):
        return Text("Nothing was spent in the last hour.", "dim")
    bars = "".join(_BARS[int(usd * (len(_BARS) - 1) / max(minutes))] if usd else " " for usd in minutes)
    return Text.assemble(("Last hour ", "dim"), (bars, "cyan"))
