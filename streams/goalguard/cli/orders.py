"""`goalguard pause`, `resume` and `block`: for one session's goal, or for those with given labels and code.

The exit status tells a script what came of it: 0 if every harness has confirmed, 1 if any order was refused, and 3 if
one is not confirmed yet.
"""

from typing import Annotated, Any

import typer

from goalguard.api_client import call
from goalguard.cli.acting import EntryId, Wait, Yes, confirm, wait_ms
from goalguard.cli.options import LabelOption, parse_labels
from goalguard.errors import UserError
from goalguard.terminal import Json, errors, exit_with_json, out, print_answer, print_json

app = typer.Typer()

NOT_CONFIRMED = 3  # the exit status of an order that was recorded, but that no connector has confirmed

_HELP = {
    "pause": "Pause goals until someone resumes them. The round that is running finishes.",
    "resume": "Resume goals, and renew the limit that blocked each. A person's own pause is never lifted.",
    "block": "Block goals, and stop their turns and children before the next model call.",
}


def _add_command(action: str) -> None:
    """Registers one of the three commands, which differ only in their action."""

    @app.command(action, help=f"{_HELP[action]}\n\nName one session, or select many with --label, --code or --all.")
    def command(
        session: Annotated[str | None, typer.Argument(help="Its id, or the start of it, as in `status`.")] = None,
        reason: Annotated[str, typer.Option(help="Why. It goes in the audit log.")] = "",
        label: LabelOption = None,
        code: Annotated[str | None, typer.Option(help="Only goals with this code, such as cost-budget.")] = None,
        everything: Annotated[bool, typer.Option("--all", help="Every goal that your token covers.")] = False,
        preview: Annotated[bool, typer.Option("--preview", help="Show the selection, and change nothing.")] = False,
        yes: Yes = False,
        wait: Wait = "10s",
        entry_id: EntryId = None,
        json: Json = False,
    ) -> None:
        selects = bool(label or code or everything)
        if selects == (session is not None):
            raise UserError(f"Say what to {action}: either one session, or a selection by --label, --code or --all.")
        if preview and not selects:
            raise UserError("--preview shows a selection. For one session, see `goalguard explain SESSION`.")
        if not reason and not preview:
            raise UserError("Say why with --reason, for the audit log.")
        body: dict[str, Any] = {"id": entry_id, "action": action, "reason": reason, "waitMs": wait_ms(wait)}
        if not selects:
            raise typer.Exit(_order_one(body | {"session": session}, json))

        selection = {"action": action, "labels": parse_labels(label), "code": code}
        found = call("POST", "/orders/preview", params={"fresh": True}, body=selection)
        exit_with_json(found, when=preview and json)
        if not found["total"] and not preview:
            raise UserError(f"{found['message']} Nothing was changed.")
        (errors if json else out).print(found["message"])
        if not preview:
            confirm(f"{action.capitalize()} them?", "Nothing was changed.", yes=yes)
            body |= {"sessions": found["sessions"], "revisions": found["revisions"], "selection": selection}
            raise typer.Exit(_order_many(body, json))


for _action in _HELP:
    _add_command(_action)


def _order_one(body: dict[str, Any], json: bool) -> int:
    """Gives the order, says what came of it, and returns the exit status."""
    result = call("POST", "/orders", body=body)
    status = _exit_status([result])
    if json:
        print_json(result)
    elif status == NOT_CONFIRMED:
        errors.print(f"{result['message']} `goalguard explain {result['session']}` shows what comes of it.")
    else:
        (errors if status else out).print(result["message"])
    return status


def _order_many(body: dict[str, Any], json: bool) -> int:
    """Gives the order to the sessions that the preview listed, and returns the exit status."""
    result = call("POST", "/orders/many", body=body)
    status = _exit_status(result["orders"])
    more = f"\n`goalguard audit --search {result['id']}` shows what comes of each." if status else ""
    print_answer(result, result["message"] + more, json)
    return status


def _exit_status(orders: list[dict[str, Any]]) -> int:
    statuses = {each["status"] for each in orders}
    if "refused" in statuses:
        return 1
    return 0 if statuses == {"done"} else NOT_CONFIRMED
