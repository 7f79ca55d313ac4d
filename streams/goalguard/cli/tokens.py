"""`goalguard token create|list|revoke`."""

from typing import Annotated, Any, Literal

import typer

from goalguard import settings
from goalguard.api_client import call
from goalguard.cli.acting import EntryId, moment, path_part
from goalguard.cli.options import LabelOption, Reason, parse_labels
from goalguard.errors import UserError
from goalguard.formats.quantities import duration
from goalguard.formats.words import show_labels
from goalguard.terminal import Json, errors, exit_with_json, out, print_answer

app = typer.Typer()
token = typer.Typer(no_args_is_help=True, help="Create, list and revoke tokens.")
app.add_typer(token, name="token")

Role = Literal["viewer", "lead", "admin", "enrolment", "instance"]


@token.command()
def create(
    name: Annotated[str, typer.Argument(help="Who holds it, as the audit log will say; for an instance, its id.")],
    role: Annotated[Role, typer.Option(help="What it may do.")],
    label: LabelOption = None,
    lasts: Annotated[
        str | None, typer.Option("--for", help="Such as 12h, or never. Default: 90d; never for an instance.")
    ] = None,
    identity_for: Annotated[
        str | None, typer.Option(help="For an enrolment token: how long each instance that it connects may work.")
    ] = None,
    from_secret: Annotated[
        bool, typer.Option("--from-secret", help="Sign it here with GOALGUARD_SECRET, as for the first admin.")
    ] = False,
    reason: Reason = "token created",
    entry_id: EntryId = None,
    json: Json = False,
) -> None:
    """Make a token. It is printed alone on standard output, and stored nowhere."""
    body: dict[str, Any] = {"name": name, "role": role, "labels": parse_labels(label), "reason": reason}
    if lasts:
        body["forMs"] = None if lasts.strip().lower() == "never" else duration(lasts)
    if identity_for:
        body["identityMs"] = duration(identity_for)
    if from_secret:
        created = _sign_here(body)
    elif (found := settings.load()).secret and not found.token:
        raise UserError("No GOALGUARD_TOKEN is set. To make the first one with GOALGUARD_SECRET, add --from-secret.")
    else:
        created = call("POST", "/tokens", body=body | {"id": entry_id})
    exit_with_json(created, when=json)
    print(created["token"], flush=True)
    errors.print(f"This {role} token for {name} has the id {created['id']}, and {_end(created)}.")
    if from_secret:
        errors.print("No gateway recorded it, so keep that id: `goalguard token revoke` needs it.")


@token.command("list")
def listing(
    everything: Annotated[bool, typer.Option("--all", help="Expired and revoked ones too.")] = False,
    json: Json = False,
) -> None:
    """List the tokens that admins have made."""
    rows = [row for row in call("GET", "/tokens")["tokens"] if everything or row["state"] == "active"]
    exit_with_json({"tokens": rows}, when=json)
    if not rows:
        out.print("No tokens. Make one with `goalguard token create NAME --role ROLE`.")
    # A table this wide would split names and dates.
    for row in rows:
        out.print(f"{row['id']}  {row['role']}  {row['name']}", style="bold")
        if row["labels"]:
            out.print(f"  {show_labels(row['labels'])}")
        out.print(f"  {_end(row)}; made by {row['who']}")


@token.command()
def revoke(
    name: Annotated[str, typer.Argument(metavar="ID", help="A token's id, or an instance's.")],
    reason: Reason,
    json: Json = False,
) -> None:
    """End a token for good, and close its connections."""
    if name.startswith("eyJ") and name.count(".") == 2:
        raise UserError("That is a token, not its id. `goalguard token list` shows the ids.")
    revoked = call("POST", f"/tokens/{path_part(name)}/revoke", body={"reason": reason})
    print_answer(revoked, revoked["detail"], json)


def _end(row: dict[str, Any]) -> str:
    """When a token will end, or how it has."""
    if row.get("state", "active") != "active":  # one that was signed here has no state
        return str(row["state"])
    return f"expires {moment(row['expires'])}" if row["expires"] else "never expires"


def _sign_here(body: dict[str, Any]) -> dict[str, Any]:
    """Signs a token with the secret, without a gateway. That is how the first admin gets one."""
    from goalguard import auth

    lifetime = body.get("forMs", auth.usual_lifetime(body["role"]))
    identity = auth.describe(body["role"], body["name"], body["labels"], lifetime, body.get("identityMs"))
    found = settings.load()
    signed = auth.hand_out(found, identity, _control_began(found))
    return identity.model_dump(include=auth.SHOWN) | {"token": signed}


def _control_began(found: settings.Settings) -> int:
    """Ties the token to the data now in Kafka. The first token may be made before there is any, or far from it."""
    if not found.kafka:
        return 0
    import asyncio

    from goalguard.kafka import provision
    from goalguard.kafka.control_feed import ControlFeed

    async def read() -> int:
        await provision.verify(found)
        async with ControlFeed(found) as feed:
            return feed.history.began

    try:
        return asyncio.run(read())
    except UserError:
        return 0
