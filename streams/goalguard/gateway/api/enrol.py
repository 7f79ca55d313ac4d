"""Enrolment: a host gets an identity of its own."""

from contextlib import suppress

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import PlainTextResponse
from pydantic import Field

from goalguard import auth
from goalguard.auth import ANY_VALUE, Caller
from goalguard.clock import now_ms
from goalguard.connector import script
from goalguard.gateway.api.access import Enroller, Gateway, bearer_token
from goalguard.gateway.api.tokens import record_issue
from goalguard.gateway.kafka.writer import NotWritten
from goalguard.gateway.services import Services
from goalguard.gateway.sockets.briefer import Briefer
from goalguard_schemas.base import Labels, Model
from goalguard_schemas.briefing import Briefing
from goalguard_schemas.fleet import Presence
from goalguard_schemas.topics import INSTANCES

router = APIRouter(prefix="/v1")


class Enrolment(Model):
    name: str | None = Field(None, max_length=255, description="Such as the host's name. The id begins with it.")
    labels: Labels = Field(default_factory=dict)
    previous: str | None = Field(None, description="The home's present token, to keep its instance id.")


class Enrolled(Model):
    instance: str
    labels: Labels
    token: str
    expires: int | None
    briefing: Briefing = Field(description="The host's limits, for the connector to keep, so that they bind at once.")


@router.post("/enrol")
async def enrol(request: Request, caller: Enroller, gateway: Gateway, body: Enrolment | None = None) -> Enrolled:
    """Gives a host an instance id and a token for it, with the labels that the caller may give.

    A host that only upgrades its connector calls with its own token, and gets that same token back.
    """
    body = body or Enrolment()
    if caller.role != "instance":
        identity = await _mint(body, caller, gateway)
        token = auth.hand_out(gateway.settings, identity, gateway.history.began)
    elif body.labels.items() <= caller.labels.items():
        identity, token = caller, bearer_token(request)
    else:
        raise HTTPException(403, "A host cannot change its own labels. Sign in, or give an enrolment token.")
    briefing = Briefer(gateway.history, identity.name, identity.labels).first()
    return Enrolled(
        instance=identity.name, labels=identity.labels, token=token, expires=identity.expires, briefing=briefing
    )


async def _mint(body: Enrolment, caller: Caller, gateway: Services) -> Caller:
    previous = _previous(body.previous, caller, gateway)
    name = previous.name if previous else auth.mint_instance_id(body.name or caller.name)
    if refused := [f"{label}={value}" for label, value in body.labels.items() if not _may_give(caller, label, value)]:
        allowed = caller.reach or "none"
        raise HTTPException(403, f"This enrolment token does not allow {refused[0]}. Its labels are: {allowed}.")
    # The old token vouches for its labels, even those that this caller could not give.
    labels = previous.labels if previous and "labels" not in body.model_fields_set else body.labels
    identity = auth.describe("instance", name, _fixed(caller) | labels, caller.identity_ms)
    if caller.role != "admin":
        identity.parent = caller.id
    if caller.role == "admin" or caller.signed_in:
        await record_issue(gateway, identity, caller, "enrolled")
    elif previous is None:
        # Runners come by the thousand and every worker keeps each control entry, so these get none.
        await _announce(gateway, identity)
    return identity


@router.post("/enrol/script", response_class=PlainTextResponse)
async def enrol_by_script(request: Request, caller: Enroller, gateway: Gateway, body: Enrolment | None = None) -> str:
    """For a host with no Python: a shell script that holds the connector and a new identity."""
    enrolled = await enrol(request, caller, gateway, body)
    url = request.base_url
    if request.headers.get("x-forwarded-proto", "").startswith("https"):
        url = url.replace(scheme="https")
    return script.render(str(url).rstrip("/"), enrolled.instance, enrolled.token, enrolled.briefing.model_dump_json())


async def _announce(gateway: Services, identity: Caller) -> None:
    """Lists the host even if it never connects. Enrolment does not depend on Kafka, so a failure is only logged."""
    key = f"{identity.name}/enrolled"
    presence = Presence(
        key=key, instance=identity.name, labels=identity.labels, at=now_ms(), connections=0, synced=0, hello=None
    )
    with suppress(NotWritten):
        await gateway.writer.write(INSTANCES, key, presence)


def _previous(token: str | None, caller: Caller, gateway: Services) -> Caller | None:
    """Holding an instance's token, even an expired one, is what proves the right to its id."""
    previous = auth.verified(gateway.settings, token) if token else None
    if previous is None or previous.role != "instance" or previous.revoked(gateway.history.revoked):
        return None
    return previous if _fixed(caller).items() <= previous.labels.items() else None


def _may_give(caller: Caller, label: str, value: str) -> bool:
    """Whether the caller may put that label on an instance."""
    return caller.role == "admin" or caller.labels.get(label) in (value, ANY_VALUE)


def _fixed(caller: Caller) -> Labels:
    """The labels that every instance of this enrolment token gets, whatever its host asks for."""
    return {label: value for label, value in caller.labels.items() if value != ANY_VALUE}
