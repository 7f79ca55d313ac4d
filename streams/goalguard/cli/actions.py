"""`goalguard halt`, `halts`, `release`, `pause`, `resume`, `block` and `audit`."""

import sys
from typing import Annotated, Any

import typer

from goalguard.api_client import call
from goalguard.cli.acting import EntryId, moment, path_part
from goalguard.cli.options import LabelOption, Reason, parse_labels
from goalguard.clock import now_ms
from goalguard.errors import UserError
from goalguard.formats.quantities import duration
from goalguard.formats.words import show_labels
from goalguard.gateway.limits import MAX_WAIT_MS
from goalguard.terminal import Json, errors, out, print_json, table

app = typer.Typer()

MAX_NAMED = 10
NOT_CONFIRMED = 3  # the exit status of an order that stands, but that no connector has confirmed

Wait = Annotated[str, typer.Option(help="How long to wait for confirmation, up to 25s.")]
SessionName = Annotated[str, typer.Argument(metavar="SESSION", help="Its id, or the start of it, as in `status`.")]


@app.command()
def halt(
    reason: Reason,
    label: LabelOption = None,
    everything: Annotated[bool, typer.Option("--all", help="Every instance that your token covers.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    wait: Wait = "5s",
    entry_id: EntryId = None,
    json: Json = False,
) -> None:
    """Stop every instance with these labels, and any that connects later, until `release`.

    `--label instance=ID` names one instance.
    """
    labels, wait_ms = parse_labels(label), _wait_ms(wait)
    if bool(labels) == everything:
        raise UserError("Say what to halt: either --label team=payments, or --all.")
    preview = call("POST", "/halts/preview", body={"labels": labels})
    (errors if json else out).print(_preview(preview))
    if not yes:
        if not sys.stdin.isatty():
            raise UserError("Nothing was halted. Add --yes to go ahead.")
        if not typer.confirm("Halt them?", err=True):
            raise UserError("Nothing was halted.")
    result = call("POST", "/halts", body={"id": entry_id, "labels": labels, "reason": reason, "waitMs": wait_ms})
    made = result["halt"]
    if not made["standing"]:
        raise UserError(f"{made['id']} was made before, and has been released. To halt again, use another --id.")
    if json:
        print_json(result)
        return
    out.print(f"Halted ({made['id']}). Confirmed by {len(result['confirmed'])} of {result['matched']}.")
    if result["pending"]:
        out.print(f"Connected, but not confirmed yet: {_names(result['pending'])}. `goalguard halts` shows progress.")
    if result["outOfReach"]:
        out.print(f"Out of reach, and halted once they connect: {_names(result['outOfReach'])}.")
    out.print(f"To lift it: goalguard release {made['id']} --reason TEXT")


@app.command()
def halts(json: Json = False) -> None:
    """List the halts that stand, and who has confirmed each."""
    result = call("GET", "/halts")
    if json:
        print_json(result)
        return
    if not result["halts"]:
        out.print("No halt stands.")
    for row in result["halts"]:
        made = row["halt"]
        out.print(f"{made['id']}  {_target(made)}")
        out.print(f"  By {made['who']}, {moment(made['at'])}: {made['reason']}")
        out.print(f"  Confirmed by {len(row['confirmed'])} of {row['matched']}.")
        for key, heading in (("pending", "Not confirmed yet"), ("outOfReach", "Out of reach")):
            if row[key]:
                out.print(f"  {heading}: {_names(row[key])}.")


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
    if json:
        print_json(result)
        return
    out.print(f"Released {halt_id} ({_target(result['halt'])}).")
    for other in result["stillHalting"]:
        out.print(f"{other['id']} ({_target(other)}) still halts some of the same instances: {other['reason']}")


@app.command()
def pause(
    session: SessionName, reason: Reason, wait: Wait = "10s", entry_id: EntryId = None, json: Json = False
) -> None:
    """Pause one session's goal until someone resumes it. The round that is running finishes."""
    _order("pause", session, reason, wait, entry_id, json)


@app.command()
def resume(
    session: SessionName, reason: Reason, wait: Wait = "10s", entry_id: EntryId = None, json: Json = False
) -> None:
    """Resume one session's goal, and renew the limit that blocked it. A person's own pause is never lifted."""
    _order("resume", session, reason, wait, entry_id, json)


@app.command()
def block(
    session: SessionName, reason: Reason, wait: Wait = "10s", entry_id: EntryId = None, json: Json = False
) -> None:
    """Block one session's goal, and stop its turn and children before their next model call."""
    _order("block", session, reason, wait, entry_id, json)


@app.command()
def audit(
    since: Annotated[str | None, typer.Option(help="How far back, such as 2h or 7d.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="The most entries to show.")] = 50,
    json: Json = False,
) -> None:
    """Show who did what, when and why."""
    start = max(now_ms() - duration(since), 0) if since else None
    result = call("GET", "/audit", params={"since": start, "limit": limit})
    if json:
        print_json(result)
    elif not result["entries"]:
        out.print("Nothing was done in that time.")
    else:
        shown = table("When", "Who", "What", "Why")
        shown.columns[0].no_wrap = True
        for row in reversed(result["entries"]):
            shown.add_row(moment(row["at"]), row["who"], row["what"], row["reason"])
        out.print(shown)
        if result["more"]:
            out.print(f"These are the latest {limit}. Raise --limit for earlier ones.")


def _order(action: str, session: str, reason: str, wait: str, entry_id: str | None, json: bool) -> None:
    body = {"id": entry_id, "session": session, "action": action, "reason": reason, "waitMs": _wait_ms(wait)}
    result = call("POST", "/orders", body=body)
    if json:
        print_json(result)
    else:
        (out if result["status"] == "done" else errors).print(result["message"])
    raise typer.Exit({"done": 0, "refused": 1}.get(result["status"], NOT_CONFIRMED))


def _wait_ms(wait: str) -> int:
    if (ms := duration(wait)) > MAX_WAIT_MS:
        raise UserError(f"--wait is at most {MAX_WAIT_MS // 1000}s.")
    return ms


def _only_halt(labels: dict[str, str]) -> str:
    standing = [row["halt"] for row in call("GET", "/halts")["halts"]]
    fitting = [made for made in standing if not labels or made["labels"] == labels]
    if len(fitting) == 1:
        return str(fitting[0]["id"])
    if not standing:
        raise UserError("No halt stands.")
    lines = [f"  {made['id']}  {_target(made)}: {made['reason']}" for made in fitting or standing]
    problem = "Several halts stand" if fitting else "No halt has exactly those labels"
    raise UserError("\n".join([f"{problem}. Name one by its id:", *lines]))


def _preview(preview: dict[str, Any]) -> str:
    online, offline = preview["online"], preview["offline"]
    if not online and not offline:
        return f"No instance seen in the last day matches {_target(preview)}. A halt binds any that connects later."
    lines = [f"Instances that match {_target(preview)}:"]
    for names, state in ((online, "connected"), (offline, "not connected")):
        if names:
            lines.append(f"  {len(names)} {state}: {_names(names)}")
    if counts := [f"{count} {state}" for state, count in (preview["sessions"] or {}).items() if count]:
        lines.append(f"Their sessions: {', '.join(counts)}.")
    return "\n".join(lines)


def _target(made: dict[str, Any]) -> str:
    return show_labels(made["labels"]) or "the whole fleet"


def _names(names: list[str]) -> str:
    return ", ".join(names[:MAX_NAMED]) + (f" and {len(names) - MAX_NAMED} more" if len(names) > MAX_NAMED else "")
