"""`goalguard grant`, `grants` and `correct`.

A grant's terms are sent as they were typed (`2M`, `$50`), for the gateway to read.
"""

from typing import Annotated, Any

import typer

from goalguard.api_client import call
from goalguard.cli.acting import EntryId, moment, path_part, warn_if_stale
from goalguard.cli.options import Reason
from goalguard.errors import UserError
from goalguard.formats import quantities
from goalguard.terminal import Json, exit_with_json, out, print_answer, table

app = typer.Typer()
grants = typer.Typer(invoke_without_command=True)
app.add_typer(grants, name="grants")

BudgetName = Annotated[str, typer.Argument(metavar="BUDGET", help="Its name in the policy.")]
Scope = Annotated[str | None, typer.Option(help="For a budget with `per`: which team, instance or session.")]
Tokens = Annotated[str | None, typer.Option(metavar="N", help="Such as 500k or 2M.")]
Usd = Annotated[str | None, typer.Option(metavar="X", help="Such as 50 or 0.25.")]
Lasts = Annotated[str | None, typer.Option("--for", help="Such as 4h. Default: until the window ends.")]


@app.command()
def grant(
    budget: BudgetName,
    reason: Reason,
    tokens: Tokens = None,
    usd: Usd = None,
    scope: Scope = None,
    lasts: Lasts = None,
    entry_id: EntryId = None,
    json: Json = False,
) -> None:
    """Add to a budget for a time. Goals that it alone had blocked go on."""
    typed = {"tokens": tokens, "usd": usd, "lasts": lasts}
    body = {"id": entry_id, "budget": budget, "scope": scope, "reason": reason, "typed": typed}
    print_effect(call("POST", "/grants", body=body), json)


@grants.callback()
def listing(
    context: typer.Context,
    everything: Annotated[bool, typer.Option("--all", help="Expired and revoked ones too.")] = False,
    json: Json = False,
) -> None:
    """List the grants in force, or revoke one."""
    if context.invoked_subcommand:
        return
    result = call("GET", "/grants", params={"all": everything})
    warn_if_stale(result)
    exit_with_json(result, when=json)
    if not result["grants"]:
        out.print("No grants." if everything else "No grant is in force.")
    else:
        shown = table("ID", "Budget", "Amount", "Until", "By", "Reason", no_wrap=[0])
        for row in result["grants"]:
            until = moment(row["expires"]) if row["state"] == "active" else row["state"]
            if row["revokedBy"]:
                until += f" by {row['revokedBy']}: {row['revokedBecause']}"
            shown.add_row(row["id"], row["poolName"], row["amount"], until, row["who"], row["reason"])
        out.print(shown)


@grants.command()
def revoke(grant_id: Annotated[str, typer.Argument(metavar="ID")], reason: Reason, json: Json = False) -> None:
    """Take a grant back before it expires."""
    print_effect(call("POST", f"/grants/{path_part(grant_id)}/revoke", body={"reason": reason}), json)


@app.command()
def correct(
    budget: BudgetName,
    reason: Reason,
    tokens: Annotated[str | None, typer.Option(metavar="±N", help="-2M takes spend back; +2M adds it.")] = None,
    usd: Annotated[str | None, typer.Option(metavar="±X", help="-75.92 takes spend back; +5 adds it.")] = None,
    scope: Scope = None,
    entry_id: EntryId = None,
    json: Json = False,
) -> None:
    """Put right what a budget has spent in its present window, such as after a wrong price."""
    body = {
        "id": entry_id,
        "budget": budget,
        "scope": scope,
        "tokens": _sign(tokens) * quantities.count(tokens.strip()[1:]) if tokens else None,
        "usd": f"{_sign(usd) * quantities.correction(usd.strip()[1:]):f}" if usd else None,
        "reason": reason,
    }
    print_effect(call("POST", "/corrections", body=body), json)


def _sign(amount: str) -> int:
    """A correction must say which way it goes, as either guess could free or block a team."""
    if (sign := amount.strip()[:1]) not in ("+", "-", "\N{MINUS SIGN}"):
        raise UserError(f"Say which way: -{amount} takes spend back, and +{amount} adds to it.")
    return 1 if sign == "+" else -1


def print_effect(result: dict[str, Any], json: bool) -> None:
    """Prints what was done, and the gateway's notes on where that leaves the pool."""
    print_answer(result, "\n".join([result["message"], *result["commands"]]), json)
