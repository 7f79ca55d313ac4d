"""`goalguard budgets` and `goalguard report`.

`budgets` shows the ledger's pools, which are what blocks goals. `report` adds up the record of each charge, so it can
group by anything and reach back past the present window.
"""

import csv
import sys
from decimal import Decimal
from typing import Annotated

import typer
from rich.text import Text

from goalguard.cli.figures import ESTIMATED, Document, coloured, dollars, moment, present, read, tokens
from goalguard.cli.options import LabelOption
from goalguard.errors import UserError
from goalguard.formats.times import show_span
from goalguard.terminal import Json, errors, exit_with_json, out, table

app = typer.Typer()

SHOWN_POOLS = 25
_CSV_COLUMNS = ("input", "output", "cacheRead", "cacheWrite", "tokens", "usd", "estimatedUsd", "correctionTo", "calls")
_FORMULA = ("=", "+", "-", "@")
_BUDGETS_LEGEND = """
Pool: whose part of the budget this is. Spent: only since the budget was added.
Set aside: reserved for running sessions. Per hour: the last minute's rate.
Runs out: when that rate would use it up, if that is before it resets."""


@app.command()
def budgets(
    budget: Annotated[str | None, typer.Argument(help="One budget, with all its pools.")] = None,
    label: LabelOption = None,
    json: Json = False,
) -> None:
    """Show each budget: spent, set aside, limit, rate of spend, and when it runs out and resets."""
    document = read("/budgets", label, budget=budget, limit=None if json or budget else SHOWN_POOLS)
    exit_with_json(document, when=json)
    if not document["budgets"]:
        out.print("No budget applies. Add `budgets` to the policy, then run `goalguard policy apply`.")
    for number, row in enumerate(document["budgets"]):
        if number:
            out.print()
        _print_budget(row, present(document), "spend" not in document["view"]["loading"])
    if any(row["pools"] for row in document["budgets"]):
        out.print(_BUDGETS_LEGEND, style="dim")
    if any(Decimal(pool["estimated"]["usd"]) for row in document["budgets"] for pool in row["pools"]):
        out.print(ESTIMATED, style="dim")


def _print_budget(budget: Document, now: int, has_rates: bool) -> None:
    """Prints a budget's terms, a row for each pool, and notes on those that refuse sessions or were corrected."""
    units = [unit for unit in ("usd", "tokens") if budget["limit"][unit] is not None]
    dry_run = ", dry run" if budget["dryRun"] else ""
    out.print(Text.assemble((budget["name"], "bold"), f": {budget['terms']}{dry_run}"))
    out.print(f"Resets in {show_span(budget['resetsAt'] - now)}, at {moment(budget['resetsAt'])}", style="dim")
    if not budget["pools"]:
        out.print(
            "Shared with others, so its spend is not shown." if budget["shared"] else "No spend since it was added."
        )
        return
    rows = table("Pool", "Used", "Spent", "Set aside", "Limit", "Granted", "Per hour", "Runs out", right=range(1, 8))
    for pool in budget["pools"]:
        cells = [
            "\n".join(_show(pool[name], unit) for unit in units) for name in ("held", "limit", "granted", "hourlyRate")
        ]
        mark = "~" if "usd" in units and Decimal(pool["estimated"]["usd"]) else ""
        spent = mark + "\n".join(_show(pool["spent"], unit) for unit in units)
        used = Text(f"{pool['percent']}%", "" if pool["dryRun"] else coloured(pool["state"]).style)
        cells.append(_runs_out(pool, now))
        if not has_rates:
            cells[-2:] = ["not read yet", ""]
        rows.add_row(pool["scope"] or "all", used, spent, *cells)
    out.print(rows)
    for pool in budget["pools"]:
        name = pool["scope"] or budget["name"]
        if pool["waiting"]:
            out.print(f"{name} has no room for {pool['waiting']:,} of its sessions.", style="yellow")
        if pool["corrected"]["tokens"] or Decimal(pool["corrected"]["usd"]):
            out.print(f"{name} includes corrections of {_amount(pool['corrected'])}.", style="dim")
    more = budget["total"] - len(budget["pools"])
    if more:
        out.print(f"and {more:,} more: goalguard budgets {budget['name']}", style="dim")


def _runs_out(pool: Document, now: int) -> str:
    if pool["dryRun"]:
        return "never: a dry run"
    if pool["state"] == "spent":
        return "spent"
    return f"in {show_span(pool['runsOutAt'] - now)}" if pool["runsOutAt"] else "no"


def _show(amount: Document, unit: str) -> str:
    return dollars(amount["usd"]) if unit == "usd" else tokens(amount["tokens"])


@app.command()
def report(
    by: Annotated[
        list[str] | None,
        typer.Option(help="A label's name, model, instance, session, goal, day or month. May be repeated."),
    ] = None,
    since: Annotated[
        str | None, typer.Option(help="Such as 15m, 7d or 2026-03-01. By default, the month's start.")
    ] = None,
    until: Annotated[str | None, typer.Option(help="The same. A date includes that day.")] = None,
    time_zone: Annotated[str | None, typer.Option(help="For dates and days. By default, UTC.")] = None,
    budget: Annotated[str | None, typer.Option(help="Only what this budget counts, in its present window.")] = None,
    label: LabelOption = None,
    json: Json = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
) -> None:
    """Add up spend by any label, model, instance, goal, day or month."""
    if json and as_csv:
        raise UserError("Give --json or --csv, not both.")
    names = [name.strip() for names in by or () for name in names.split(",")]
    document = read("/report", label, by=names, since=since, until=until, timeZone=time_zone, budget=budget)
    # Any name is a valid label, so a mistyped one would otherwise give a report of one row, with no hint why.
    for name in document["by"]:
        if {row["group"][name] for row in document["groups"]} == {"unlabelled"}:
            errors.print(f"None of this spend has a label called {name}. Check --by.", style="yellow")
    exit_with_json(document, when=json)
    if as_csv:
        _print_csv(document)
    else:
        _print_report(document)


def _print_report(document: Document) -> None:
    out.print(f"Spend from {moment(document['since'])} to {moment(document['until'])}", style="bold")
    by = document["by"]
    rows = table(*by, "Calls", "Tokens", "Cost", right=range(len(by), len(by) + 3))
    total = document["total"] | {"group": dict.fromkeys(by, "") | {by[0]: "total"}}
    for row in (*document["groups"], total):
        rows.add_row(
            *row["group"].values(),
            f"{row['calls']:,}",
            f"{row['tokens']:,}",
            dollars(row["usd"], estimated=bool(Decimal(row["estimatedUsd"]))),
            style="bold" if row is total else None,
        )
    out.print(rows)
    if Decimal(total["estimatedUsd"]):
        out.print(f"{ESTIMATED} That is {dollars(total['estimatedUsd'])} of the total.", style="dim")
    for row in document["corrections"]:
        pool = row["pool"].removesuffix("/")
        out.print(f"Correction to {pool}: {_amount(row)}, by {row['who']}: {row['reason']}")
    for name, row in document["corrected"].items():
        out.print(f"Total with the corrections to {name}: {_amount(row)}", style="bold")


def _amount(row: Document) -> str:
    return f"{row['tokens']:,} tokens, {dollars(row['usd'])}"


def _print_csv(document: Document) -> None:
    """Prints no row of totals, so that a column's sum in a spreadsheet is the total."""
    rows = csv.writer(sys.stdout, lineterminator="\n")
    rows.writerow([*document["by"], *_CSV_COLUMNS])
    for row in document["groups"]:
        rows.writerow([*map(_cell, row["group"].values()), *(row.get(name, "") for name in _CSV_COLUMNS)])
    for row in document["corrections"]:
        cells = row | {"correctionTo": _cell(row["pool"])}
        rows.writerow([*("" for _ in document["by"]), *(cells.get(name, "") for name in _CSV_COLUMNS)])


def _cell(text: str) -> str:
    """Marks text that starts like a formula, which a spreadsheet would otherwise run."""
    return f"'{text}" if text.lstrip().startswith(_FORMULA) else text
