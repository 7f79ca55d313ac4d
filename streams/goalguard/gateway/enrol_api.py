"""Enrolment: a host gets an identity of its own."""

import re
import secrets

from fastapi import APIRouter, HTTPException
from pydantic import Field

from goalguard.gateway import tokens
from goalguard.gateway.access import Enroller, Gateway
from goalguard.gateway.parts import Parts
from goalguard.gateway.tokens import ANY_VALUE, Caller
from goalguard.gateway.tokens_api import record_issue
from goalguard_schemas.base import Labels, Model

router = APIRouter(prefix="/v1")

MAX_HINT_CHARS = 40


class Enrolment(Model):
    name: str | None = Field(None, max_length=255, description="Such as the host's name. The id begins with it.")
    labels: Labels = Field(default_factory=dict)
    previous: str | None = Field(None, description="The home's present token, to keep its instance id.")


class Enrolled(Model):
    instance: str
    labels: Labels
    token: str
    expires: int | None


@router.post("/enrol")
async def enrol(caller: Enroller, gateway: Gateway, body: Enrolment | None = None) -> Enrolled:
    body = body or Enrolment()
    name = _kept_id(body.previous, caller, gateway) or _new_id(body.name or caller.name)
    if caller.role == "admin":
        identity = tokens.describe("instance", name, body.labels, None)
        await record_issue(gateway, identity, caller, "enrolled")
    else:
        # Runners come by the thousand and every worker keeps each control entry, so these get none.
        identity = tokens.describe("instance", name, _allowed(body.labels, caller), caller.identity_ms)
        identity.parent = caller.id
    token = tokens.sign(gateway.secret, identity)
    return Enrolled(instance=name, labels=identity.labels, token=token, expires=identity.expires)


def _kept_id(token: str | None, caller: Caller, gateway: Parts) -> str | None:
    """Holding an instance's token, even an expired one, is what proves the right to its id."""
    previous = tokens.read(gateway.secret, token) if token else None
    if previous is None or previous.role != "instance" or previous.revoked(gateway.history.revoked):
        return None
    fixed = {name: value for name, value in caller.labels.items() if value != ANY_VALUE}
    return previous.name if fixed.items() <= previous.labels.items() else None


def _new_id(hint: str) -> str:
    """Many hosts share a name, and none may take another's id by giving it."""
    stem = "-".join(re.findall("[a-z0-9]+", hint.lower()))[:MAX_HINT_CHARS].strip("-")
    return f"{stem or 'host'}-{secrets.token_hex(5)}"


def _allowed(asked: Labels, caller: Caller) -> Labels:
    for name, value in asked.items():
        if caller.labels.get(name) not in (value, ANY_VALUE):
            allowed = ", ".join(f"{n}={v}" for n, v in caller.labels.items()) or "none"
            raise HTTPException(403, f"This enrolment token does not allow {name}={value}. Its labels are: {allowed}.")
    return {name: value for name, value in caller.labels.items() if value != ANY_VALUE} | asked
