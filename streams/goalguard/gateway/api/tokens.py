"""Making, listing and revoking tokens.

A token is signed, so a gateway can check it without a list. The control topic holds only its id, for the audit log, and
the ids that are revoked, which every gateway refuses.
"""

from typing import Literal

from fastapi import APIRouter, HTTPException, Response
from pydantic import Field

from goalguard import auth
from goalguard.auth import Caller
from goalguard.clock import now_ms
from goalguard.gateway.api.access import Admin, Gateway, Viewer
from goalguard.gateway.api.bodies import Action, Lifetime, Reason
from goalguard.gateway.api.read import in_slices
from goalguard.gateway.api.undoing import undo
from goalguard.gateway.kafka.control_log import Conflict
from goalguard.gateway.services import Services
from goalguard.views.slices import slices
from goalguard_schemas.base import Labels, Model
from goalguard_schemas.control import Role, TokenIssued, TokenRevoked

router = APIRouter(prefix="/v1")

State = Literal["active", "expired", "revoked"]


class NewToken(Action):
    role: Role
    name: str
    labels: Labels = Field(default_factory=dict)
    for_ms: Lifetime | None = Field(None, description="Null never expires. Left out, it is the usual for the role.")
    identity_ms: Lifetime | None = Field(None, description="For an enrolment token: how long each identity lasts.")
    reason: Reason = "token created"


class TokenRow(Model):
    id: str
    role: Role
    name: str
    labels: Labels
    expires: int | None
    state: State
    who: str
    at: int


class Tokens(Model):
    tokens: list[TokenRow]


class Created(TokenRow):
    token: str


class Revoked(Model):
    revoked: str
    detail: str
    repeated: bool


@router.get("/me")
async def me(caller: Viewer) -> dict[str, object]:
    """Says whose the token is, and what it may do."""
    return caller.model_dump(include=auth.SHOWN)


@router.get("/tokens")
async def listing(_: Admin, gateway: Gateway) -> Response:
    """Lists the tokens that admins have made, newest first."""
    rows = [_row(entry, gateway) async for some in slices(gateway.journal.all(TokenIssued)) for entry in some]
    return await in_slices(Tokens(tokens=rows), "tokens")


@router.post("/tokens")
async def create(body: NewToken, caller: Admin, gateway: Gateway) -> Created:
    """Makes a token. This answer is the only place where it ever appears."""
    lifetime = body.for_ms if "for_ms" in body.model_fields_set else auth.usual_lifetime(body.role)
    identity = auth.describe(body.role, body.name, body.labels, lifetime, body.identity_ms)
    await gateway.journal.catch_up()
    if identity.revoked(gateway.history.revoked):
        raise Conflict(f"The instance {body.name} has been revoked for good. Choose another name.")
    entry = await record_issue(gateway, identity, caller, body.reason, body.id)
    identity.id, identity.issued, identity.expires = entry.token, entry.at, entry.expires
    token = auth.hand_out(gateway.settings, identity, gateway.history.began)
    return Created(**dict(_row(entry, gateway)), token=token)


@router.post("/tokens/{name}/revoke")
async def revoke(name: str, body: Action, caller: Admin, gateway: Gateway) -> Revoked:
    """Ends a token by its id, or every token of an instance by the instance's id."""
    await gateway.journal.catch_up()
    issued = list(gateway.journal.all(TokenIssued))
    if found := next((entry for entry in issued if entry.token == name), None):
        handle, detail = name, f"Revoked the {found.role} token of {found.name}"
        detail += ", and every instance that was connected with it." if found.role == "enrolment" else "."
    elif await gateway.roster.members({"instance": name}) or any(
        e.role == "instance" and e.name == name for e in issued
    ):
        handle, detail = auth.instance_handle(name), f"Revoked every token of the instance {name}."
    elif auth.is_token_id(name):
        handle, detail = name, f"Revoked {name}. No gateway issued it, so check the id: only the secret could have."
    elif theirs := [e.token for e in issued if e.name == name and _row(e, gateway).state == "active"]:
        raise HTTPException(404, f"Name the token by its id. Those of {name} are: {', '.join(theirs)}.")
    elif auth.is_minted_instance_id(name):
        # What an enrolment token mints is recorded nowhere, and a lost laptop may have been off for weeks.
        handle = auth.instance_handle(name)
        detail = f"Revoked every token of the instance {name}. It was not seen in the last day, so check the id."
    else:
        raise HTTPException(404, "No token or instance has that id. See `goalguard token list` and `goalguard status`.")
    already = await undo(TokenRevoked(**body.audited("revocation", caller), token=handle), gateway)
    return Revoked(revoked=name, detail=already or detail, repeated=bool(already))


async def record_issue(
    gateway: Services, identity: Caller, caller: Caller, reason: str, entry_id: str | None = None
) -> TokenIssued:
    """Writes the audit entry of a new token. For a repeated `entry_id`, it returns the first entry."""
    terms = identity.model_dump(include={"role", "name", "labels", "expires", "parent"})
    entry = TokenIssued(
        **terms, id=entry_id or identity.id, who=caller.who, at=now_ms(), reason=reason, token=identity.id
    )
    return await gateway.journal.append(entry, may_differ=("token", "expires"))


def _row(entry: TokenIssued, gateway: Services) -> TokenRow:
    identity = Caller(id=entry.token, role=entry.role, name=entry.name, labels=entry.labels, expires=entry.expires)
    identity.parent = entry.parent
    history = gateway.history
    distrusted = entry.role != "instance" and history.lost and entry.at < history.lost.before
    state: State = "active"
    if identity.revoked(history.revoked) or distrusted:
        state = "revoked"
    elif entry.expires is not None and entry.expires <= now_ms():
        state = "expired"
    return TokenRow(
        **identity.model_dump(include=auth.SHOWN),
        state=state,
        who=entry.who,
        at=entry.at,
    )
