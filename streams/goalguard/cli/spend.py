"""`goalguard budgets` and `goalguard report`."""

import csv
import sys
from decimal import Decimal
from typing import Annotated

import typer
from rich.text import Text

from goalguard.cli.figures import Document, coloured, dollars, labels, moment, plain, present, read, tokens
from goalguard.cli.options import LabelOption
from goalguard.errors import UserError
from goalguard.formats.times import show_span
from goalguard.terminal import Json, errors, out, print_json, table

app = typer.Typer()

SHOWN_POOLS = 25
ESTIMATED = "~ estimated: a model had no known price, or its provider gave no count."
_FIGURES = ("input", "output", "cacheRead", "cacheWrite", "tokens", "usd", "estimatedUsd")
_FORMULA = ("=", "+", "-", "@")


@app.command()
def budgets(
    budget: Annotated[str | None, typer.Argument(help="One budget, with all its pools.")] = None,
    label: LabelOption = None,
    json: Json = False,
) -> None:
    """Show each budget: spent, held, limit, rate of spend, and when it runs out and resets."""
    document = read("/budgets", label, budget=budget, limit=None if json or budget else SHOWN_POOLS)
    if json:
        return print_json(document)
    if not document["budgets"]:
        out.print("No budget applies. Add `budgets` to the policy, then run `goalguard policy apply`.")
    for number, row in enumerate(document["budgets"]):
        out.print("\n" * bool(number), end="")
        _print_budget(row, present(document))
    if any(Decimal(pool["estimated"]["usd"]) for row in document["budgets"] for pool in row["pools"]):
        out.print(ESTIMATED, style="dim")
    return None


def _print_budget(budget: Document, now: int) -> None:
    units = [unit for unit in ("usd", "tokens") if budget["limit"][unit] is not None]
    limit = " and ".join(_show(budget["limit"], unit) + " tokens" * (unit == "tokens") for unit in units)
    window = "an hour" if budget["window"] == "hour" else f"a {budget['window']}"
    terms = [f"{limit} {window}" + (f" per {budget['per']}" if budget["per"] else "")]
    terms += [f"for {labels(budget['match'])}"] * bool(budget["match"]) + ["dry run"] * budget["dryRun"]
    out.print(Text.assemble((budget["name"], "bold"), f": {', '.join(terms)}"))
    out.print(f"Resets in {show_span(budget['resetsAt'] - now)}, at {moment(budget['resetsAt'])}", style="dim")
    if not budget["pools"]:
        return out.print("Shared with others, so its spend is not shown." if budget["shared"] else "No spend yet.")
    rows = table("Pool", "Used", "Spent", "Held", "Limit", "Granted", "An hour", "Runs out")
    for column in rows.columns[1:]:
        column.justify = "right"
    for pool in budget["pools"]:
        cells = [
            "\n".join(_show(pool[name], unit) for unit in units) for name in ("held", "limit", "granted", "hourlyRate")
        ]
        mark = "~" if "usd" in units and Decimal(pool["estimated"]["usd"]) else ""
        spent = mark + "\n".join(_show(pool["spent"], unit) for unit in units)
        left = pool["runsOutAt"] and f"in {show_span(pool['runsOutAt'] - now)}"
        used = Text(f"{pool['percent']}%", coloured(pool["state"]).style)
        rows.add_row(
            plain(pool["scope"]) or "all", used, spent, *cells, "spent" if pool["state"] == "spent" else left or "no"
        )
    out.print(rows)
    for pool in budget["pools"]:
        name = plain(pool["scope"]) or budget["name"]
        if pool["waiting"]:
            out.print(f"{name} has no room for {pool['waiting']:,} of its sessions.", style="yellow")
        if pool["corrected"]["tokens"] or Decimal(pool["corrected"]["usd"]):
            out.print(f"{name} includes corrections of {_amount(pool['corrected'])}.", style="dim")
    if more := budget["total"] - len(budget["pools"]):
        out.print(f"and {more:,} more: goalguard budgets {budget['name']}", style="dim")
    return None


def _show(amount: Document, unit: str) -> str:
    return dollars(amount["usd"]) if unit == "usd" else tokens(amount["tokens"])


@app.command()
def report(
    by: Annotated[
        list[str] | None, typer.Option(help="A label's name, model, instance, session or day. May be repeated.")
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
    """Add up spend by any label, model, instance or day."""
    if json and as_csv:
        raise UserError("Give --json or --csv, not both.")
    names = [name.strip() for names in by or () for name in names.split(",")]
    document = read("/report", label, by=names, since=since, until=until, timeZone=time_zone, budget=budget)
    for name in document["by"]:
        if {row["group"][name] for row in document["groups"]} == {"unlabelled"}:
            errors.print(f"None of this spend has a label called {name}. Check --by.", style="yellow")
    (print_json if json else _print_csv if as_csv else _print_report)(document)


def _print_report(document: Document) -> None:
    out.print(f"Spend from {moment(document['since'])} to {moment(document['until'])}", style="bold")
    by = document["by"]
    rows = table(*by, "Tokens", "Cost")
    for column in rows.columns[len(by) :]:
        column.justify = "right"
    total = document["total"] | {"group": dict.fromkeys(by, "") | {by[0]: "total"}}
    for row in (*document["groups"], total):
        rows.add_row(
            *map(plain, row["group"].values()),
            f"{row['tokens']:,}",
            dollars(row["usd"], estimated=bool(Decimal(row["estimatedUsd"]))),
            style="bold" if row is total else None,
        )
    out.print(rows)
    if Decimal(total["estimatedUsd"]):
        out.print(f"{ESTIMATED} That is {dollars(total['estimatedUsd'])} of the total.", style="dim")
    for row in document["corrections"]:
        pool = row["pool"].removesuffix("/")
        out.print(plain(f"Correction to {pool}: {_amount(row)}, by {row['who']}: {row['reason']}"))
    for name, row in document["corrected"].items():
        out.print(f"Total with the corrections to {name}: {_amount(row)}", style="bold")


def _amount(row: Document) -> str:
    return f"{row['tokens']:,} tokens, {dollars(row['usd'])}"


def _print_csv(document: Document) -> None:
    """There is no row of totals, so a column's sum is the total."""
    rows = csv.writer(sys.stdout, lineterminator="\n")
    rows.writerow([*document["by"], *_FIGURES, "correctionTo"])
    for row in document["groups"]:
        rows.writerow([*map(_cell, row["group"].values()), *(row[name] for name in _FIGURES), ""])
    for row in document["corrections"]:
        rows.writerow([*("" for _ in document["by"]), *(row.get(name, "") for name in _FIGURES), _cell(row["pool"])])


def _cell(text: str) -> str:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{text}" if text.lstrip().startswith(_FORMULA) else text
