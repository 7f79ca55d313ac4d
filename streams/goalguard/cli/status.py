"""`goalguard status`, which shows the whole fleet, and `goalguard explain`, which shows one session's timeline."""

from collections import Counter
from typing import Annotated

import typer
from rich.table import Table
from rich.text import Text

from goalguard.api_client import call
from goalguard.cli.figures import (
    ESTIMATED,
    Document,
    coloured,
    dollars,
    labels,
    local,
    moment,
    read,
    session_state,
    tokens,
)
from goalguard.cli.options import LabelOption
from goalguard.formats.times import show_span
from goalguard.formats.words import count, show_figure
from goalguard.terminal import Json, exit_with_json, out, table

app = typer.Typer()

SHOWN_SESSIONS = 30
SHOWN_INSTANCES = 10
_AWAITED = {"budget-wait": "room in a budget", "polling": "its next check", "provider-error": "the model's provider"}


@app.command()
def status(
    label: LabelOption = None,
    state: Annotated[str | None, typer.Option(help="Only sessions in this state, such as blocked.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="List every session and instance.")] = False,
    json: Json = False,
) -> None:
    """Show the fleet: its instances, and each session's state."""
    document = read("/status", label, state=state, limit=None if json or everything else SHOWN_SESSIONS)
    halts = call("GET", "/halts")
    document |= {"halts": [progress["halt"] for progress in halts["halts"]], "lost": halts.get("lost")}
    exit_with_json(document, when=json)
    if document["lost"]:
        out.print(document["lost"], style="bold red")
    for halt in document["halts"]:
        target = labels(halt["labels"]) or "the whole fleet"
        out.print(f"Halted: {target}, by {halt['who']}: {halt['reason']} ({halt['id']})", style="red")
    _print_instances(document, label, None if everything else SHOWN_INSTANCES)
    _print_sessions(document)
    if document["deadLetters"]:
        latest = document["deadLetters"][0]
        out.print(f"\nRecords were skipped. The latest, {latest['key']}: {latest['cause']}")


def _counts(counts: dict[str, int]) -> Text:
    return Text(", ").join(Text.assemble(f"{n:,} ", coloured(state)) for state, n in counts.items() if n)


def _print_instances(document: Document, label: list[str] | None, most: int | None) -> None:
    """Lists the instances. If there are more than `most`, it lists only those that need a look."""
    counts, now = document["instanceCounts"], document["view"]["now"]
    total = sum(counts.values())
    if not total:
        if label:
            out.print("No instance has those labels. `goalguard status` shows the ones that exist.")
        else:
            out.print("No instances. Run `goalguard connect` where a harness is installed.")
        return
    out.print(Text.assemble(("Instances: ", "bold"), _counts(counts)))
    rows = table("Instance", "State", "Labels", "Harness", "Heard")
    shown = document["instances"]
    if most and total > most:
        shown = [row for row in shown if row["state"] != "online"][:most]
    for row in shown:
        heard = _last_heard(row, now)
        rows.add_row(row["instance"], coloured(row["state"]), labels(row["labels"]), row["harness"] or "", heard)
    if shown:
        out.print(rows)
    _print_rest(total - len(shown))
    if counts.get("quiet"):
        out.print("quiet: its harness is closed or offline, or goalguard was removed from it.", style="dim")
    for row in shown:
        if row["state"] in ("unsupported", "outdated"):
            out.print(f"{row['instance']}: {row['note']}", style="yellow")


def _last_heard(instance: Document, now: int) -> str:
    if instance["online"]:
        return "now"
    return f"{show_span(now - instance['seen'])} ago" if instance["seen"] else "never"


def _print_sessions(document: Document) -> None:
    if not any(document["counts"].values()):
        out.print("\nNo sessions yet.")
        return
    heading = Text.assemble(("\nSessions: ", "bold"), _counts(document["counts"]))
    if document["offline"]:
        heading.append(f"; {document['offline']:,} of those running or waiting offline")
    if document["bypassed"]:
        heading.append(f"; {document['bypassed']:,} bypassed the completion gate", "red")
    out.print(heading)
    # A key ends in the session's creation time, which is shown only where it tells two sessions apart.
    names = [row["key"].rpartition("/")[0] for row in document["sessions"]]
    uses = Counter(names)
    lines = [(Text("State", "bold"), *(Text(word, "bold") for word in ("Rounds", "Tokens", "Cost", "Session")))]
    for name, row in zip(names, document["sessions"], strict=True):
        rounds = str(row["goal"]["rounds"]) if row["goal"] else ""
        cost = dollars(row["usd"], estimated=row["estimated"])
        shown_name = name if uses[name] == 1 else row["key"]
        lines.append((session_state(row), *map(Text, (rounds, tokens(row["tokens"]), cost, shown_name))))
    if names:
        _print_columns(lines)
    _print_rest(document["total"] - len(names))
    if any(row["estimated"] for row in document["sessions"]):
        out.print(ESTIMATED, style="dim")


def _print_columns(lines: list[tuple[Text, ...]]) -> None:
    """Lines up all but the last column. A table would fold that one, a session's name, which people copy."""
    widths = [max(len(line[column]) for line in lines) for column in range(4)]
    for line in lines:
        line[0].pad_right(widths[0] - len(line[0]))
        for column in range(1, 4):
            line[column].pad_left(widths[column] - len(line[column]))
        out.print(Text("  ").join(line))


def _print_rest(more: int) -> None:
    if more > 0:
        out.print(f"and {more:,} more: narrow with --label, or give --all", style="dim")


@app.command()
def explain(
    session: Annotated[str, typer.Argument(help="A session's key or id, or the start of either.")],
    label: LabelOption = None,
    everything: Annotated[bool, typer.Option("--all", help="List each round, and each plain `allow`.")] = False,
    json: Json = False,
) -> None:
    """Show a session's timeline, with each decision's rule and figures."""
    document = read("/explain", label, session=session)
    exit_with_json(document, when=json)
    out.print(document["session"]["key"], style="bold")
    out.print(_summary(document), soft_wrap=False)
    if document["cutAt"]:
        out.print(f"\nSome entries before {moment(document['cutAt'])} are left out. `goalguard replay` has them.")
    days: dict[str, Table] = {}
    for entry in document["timeline" if everything else "summary"]:
        at = local(entry["at"])
        days.setdefault(f"{at:%Y-%m-%d %Z}", _grid()).add_row(f"{at:%H:%M:%S}", _entry(entry))
    for day, entries in days.items():
        out.print(f"\n{day}", style="bold")
        out.print(entries, soft_wrap=False)


def _grid() -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    return grid


def _summary(document: Document) -> Table:
    """The session's present state, above its timeline."""
    row, now, grid = document["session"], document["view"]["now"], _grid()
    grid.add_row("State", Text.assemble(session_state(row), f", heard {show_span(now - row['seen'])} ago"))
    if document["reason"]:
        grid.add_row("Why", document["reason"])
    if row["labels"]:
        grid.add_row("Labels", labels(row["labels"]))
    grid.add_row("Spent", f"{row['tokens']:,} tokens, {dollars(row['usd'], estimated=row['estimated'])}")
    if wait := row["wait"]:
        until = f", until {moment(wait['until'])}" if wait["until"] else ""
        awaited = ", ".join(wait["jobs"] + wait["children"]) or _AWAITED.get(row["code"], row["code"])
        grid.add_row("Waits for", f"{awaited} ({show_span(now - wait['since'])}{until})")
    if row["runs"]:
        grid.add_row("Unacknowledged", ", ".join(f"{run['id']} ({run['state']})" for run in row["runs"]))
    for gauge in row["limits"]:
        if gauge["limit"] is not None:
            used, limit = (show_figure(gauge["unit"], gauge[name]) for name in ("used", "limit"))
            grid.add_row(
                gauge["label"] or gauge["name"], Text.assemble(f"{used} of {limit}", (f"  {gauge['name']}", "dim"))
            )
    for pool in document["pools"]:
        dry_run = ", in a dry run that blocks nothing" if pool["dryRun"] else ""
        grid.add_row("Budget", f"{pool['key'].removesuffix('/')}: {pool['percent']}% spent{dry_run}")
    return grid


def _entry(entry: Document) -> Text:
    if not (decision := entry["decision"]):
        calls = [] if entry["calls"] is None else [count(entry["calls"], "tool call")]
        figures = ", ".join([*calls, f"{entry['tokens']:,} tokens"] if entry["tokens"] else calls)
        return Text.assemble(entry["text"], (f": {figures}" if figures else "", "dim"))
    text = Text(entry["text"], "" if entry["routine"] else f"bold {coloured(decision['action']).style}")
    basis = [f"rule {decision['rule']}"] if decision["rule"] else []
    basis += [f"{name} {value}" for name, value in decision["figures"].items()] + [f"policy {decision['policy']}"]
    message = f"\n{decision['message']}" if decision["message"] else ""
    return Text.assemble(text, (f"  ({', '.join(basis)})", "dim"), message)
