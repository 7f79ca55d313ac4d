"""`goalguard halt`, `halts`, `release` and `audit`.

A halt is previewed and asked about first, since one wrong label can stop a whole team. None of these needs Redis.
"""

from textwrap import indent
from typing import Annotated

import typer
from rich.padding import Padding

from goalguard.api_client import call
from goalguard.cli.acting import EntryId, Wait, Yes, confirm, moment, path_part, wait_ms, warn_if_stale
from goalguard.cli.options import LabelOption, Reason, parse_labels
from goalguard.clock import now_ms
from goalguard.errors import UserError
from goalguard.formats.quantities import duration
from goalguard.formats.words import show_reach
from goalguard.terminal import Json, errors, exit_with_json, out, print_answer

app = typer.Typer()


@app.command()
def halt(
    reason: Reason,
    label: LabelOption = None,
    everything: Annotated[bool, typer.Option("--all", help="Every instance that your token covers.")] = False,
    yes: Yes = False,
    wait: Wait = "5s",
    entry_id: EntryId = None,
    json: Json = False,
) -> None:
    """Stop every instance with these labels, and any that connects later, until `release`.

    `--label instance=ID` names one instance.
    """
    labels, patience = parse_labels(label), wait_ms(wait)
    # No labels must not mean the whole fleet, or a script's empty variable would halt everything.
    if bool(labels) == everything:
        raise UserError("Say what to halt: either --label team=payments, or --all.")
    preview = call("POST", "/halts/preview", body={"labels": labels})
    (errors if json else out).print(preview["message"])
    confirm("Halt those that connect later?" if preview["warning"] else "Halt them?", "Nothing was halted.", yes=yes)
    result = call("POST", "/halts", body={"id": entry_id, "labels": labels, "reason": reason, "waitMs": patience})
    made = result["halt"]
    if not made["standing"]:
        raise UserError(f"{made['id']} was made before, and has been released. To halt again, use another --id.")
    print_answer(result, f"{result['message']}\nTo lift it: goalguard release {made['id']} --reason TEXT", json)


@app.command()
def halts(json: Json = False) -> None:
    """List the active halts, and who has confirmed each."""
    result = call("GET", "/halts")
    exit_with_json(result, when=json)
    if not result["halts"]:
        out.print("No halt is active.")
    for row in result["halts"]:
        made = row["halt"]
        out.print(f"{made['id']}  By {made['who']}, {moment(made['at'])}: {made['reason']}")
        out.print(indent(row["message"], "  "))


@app.command()
def release(
    reason: Reason,
    halt_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="Needless if only one halt fits.")] = None,
    label: LabelOption = None,
    json: Json = False,
) -> None:
    """Lift a halt, named by its id or its labels. Goals that it alone had stopped go on."""
    if halt_id and label:
        raise UserError("Name the halt by its id or by --label, not both.")
    halt_id = halt_id or _only_halt(parse_labels(label))
    result = call("POST", f"/halts/{path_part(halt_id)}/release", body={"reason": reason})
    print_answer(result, result["message"], json)


@app.command()
def audit(
    since: Annotated[str | None, typer.Option(help="How far back, such as 2h or 7d.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="The most entries to show.")] = 50,
    kind: Annotated[str | None, typer.Option(help="policy, halt, grant, correction, request, order or token.")] = None,
    who: Annotated[str | None, typer.Option(help="Part of the name of who did it.")] = None,
    search: Annotated[str | None, typer.Option(help="Words that an entry must all have.")] = None,
    json: Json = False,
) -> None:
    """Show who did what, when and why."""
    start = max(now_ms() - duration(since), 0) if since else None
    result = call("GET", "/audit", params={"since": start, "limit": limit, "kind": kind, "who": who, "q": search})
    warn_if_stale(result)
    exit_with_json(result, when=json)
    if not result["entries"]:
        out.print("No entry matches." if kind or who or search else "Nothing was done in that time.")
    else:
        # A table this wide would split the ids, which people copy.
        for row in reversed(result["entries"]):
            out.print(f"{moment(row['at'])}  {row['who']}", style="bold")
            out.print(Padding.indent(f"{row['what']}\nWhy: {row['reason']}", 2), soft_wrap=False)
        if result["more"]:
            out.print(f"These are the latest {limit}. Raise --limit for earlier ones.")


def _only_halt(labels: dict[str, str]) -> str:
    """The id of the one active halt with these labels, or of the only one if none are given."""
    active = [row["halt"] for row in call("GET", "/halts")["halts"]]
    narrowed = call("GET", "/me")["labels"] | labels  # as a lead's halt was, when it was made
    fitting = [made for made in active if not labels or made["labels"] == narrowed]
    fitting = fitting or [made for made in active if made["labels"] == labels]
    if len(fitting) == 1:
        return str(fitting[0]["id"])
    if not active:
        raise UserError("No halt is active.")
    lines = [f"  {made['id']}  {show_reach(made['labels'])}: {made['reason']}" for made in fitting or active]
    problem = "Several halts are active" if fitting else "No halt has exactly those labels"
    raise UserError("\n".join([f"{problem}. Name one by its id:", *lines]))
