"""`goalguard requests`: developers' requests for more of a budget."""

from typing import Annotated

import typer

from goalguard.api_client import call
from goalguard.cli import grants
from goalguard.cli.acting import moment, path_part, warn_if_stale
from goalguard.cli.options import Reason
from goalguard.terminal import Json, exit_with_json, out, print_answer

app = typer.Typer()
requests = typer.Typer(invoke_without_command=True)
app.add_typer(requests, name="requests")

RequestId = Annotated[str, typer.Argument(metavar="ID")]


@requests.callback()
def listing(
    context: typer.Context,
    everything: Annotated[bool, typer.Option("--all", help="Answered and expired ones too.")] = False,
    json: Json = False,
) -> None:
    """List, approve or decline what developers have asked for with `/guard request`."""
    if context.invoked_subcommand:
        return
    result = call("GET", "/requests", params={"all": everything})
    exit_with_json(result, when=json)
    warn_if_stale(result)
    if not result["requests"]:
        out.print("No requests." if everything else "No request waits for an answer.")
    for row in result["requests"]:
        out.print(f"{row['id']}  {row['amount']} to {row['poolName']}  {row['state']}")
        out.print(f"  From {row['session']}, {moment(row['at'])}: {row['reason']}")
        if row["answeredBy"]:
            out.print(f"  By {row['answeredBy']}: {row['answer']}")
        elif row["state"] == "pending" and row["mayApprove"]:
            out.print(f"  To answer: goalguard requests approve {row['id']}, or decline with --reason TEXT")


@requests.command()
def approve(
    request_id: RequestId,
    reason: Annotated[str | None, typer.Option(help="For the audit log. Default: the developer's reason.")] = None,
    tokens: grants.Tokens = None,
    usd: grants.Usd = None,
    lasts: grants.Lasts = None,
    json: Json = False,
) -> None:
    """Grant what was asked for, or another amount. The goal goes on."""
    body = {"reason": reason, "typed": {"tokens": tokens, "usd": usd, "lasts": lasts}}
    grants.print_effect(call("POST", f"/requests/{path_part(request_id)}/approve", body=body), json)


@requests.command()
def decline(request_id: RequestId, reason: Reason, json: Json = False) -> None:
    """Say no. The developer is shown your reason."""
    row = call("POST", f"/requests/{path_part(request_id)}/decline", body={"reason": reason})
    print_answer(row, f"Declined by {row['answeredBy']}: {row['id']}, {row['amount']} to {row['poolName']}.", json)
