"""What the bodies of operators' actions have in common: a reason, and an id that makes a repeat harmless."""

from typing import Annotated, Any

from fastapi import Query
from pydantic import AfterValidator, Field

from goalguard.auth import Caller
from goalguard.clock import now_ms
from goalguard.errors import UserError
from goalguard.formats.words import CONTROLS
from goalguard.gateway.kafka.control_log import new_id
from goalguard.gateway.limits import MAX_WAIT_MS
from goalguard.views.progress import Freshness
from goalguard_schemas.base import Id, Model
from goalguard_schemas.control import STARTER
from goalguard_schemas.wire import MAX_REASON_CHARS


def one_line(reason: str) -> str:
    """The reason on one line. It is shown in terminals, where a control character could rewrite the screen."""
    reason = " ".join(CONTROLS.sub(" ", reason).split())
    if not reason:
        raise ValueError("say why, for the audit log")
    return reason


def _not_reserved(entry_id: str) -> str:
    if entry_id == STARTER:
        raise ValueError(f"`{STARTER}` is the gateway's own")
    return entry_id


def _lifetime(ms: int) -> int:
    if not 0 < ms < 10**12:
        raise UserError("It must last more than no time, and at most 31 years. Write how long like 4h or 7d.")
    return ms


Reason = Annotated[str, Field(max_length=MAX_REASON_CHARS), AfterValidator(one_line)]
WaitMs = Annotated[int, Field(ge=0, le=MAX_WAIT_MS)]
Lifetime = Annotated[int, AfterValidator(_lifetime)]
WaitQuery = Annotated[int, Query(alias="waitMs", ge=0, le=MAX_WAIT_MS)]
AllQuery = Annotated[bool, Query(alias="all")]
VersionQuery = Annotated[int | None, Query(ge=1)]


class Authored(Model):
    """Who did something, when and why."""

    who: str
    at: int
    reason: str


class Listing(Model):
    """An answer that comes from the control topic, and needs no read model."""

    stale: Freshness | None = Field(description="Null while it is known to be whole.")


class Action(Model):
    """A request sent twice with one `id` acts once."""

    id: Annotated[Id, AfterValidator(_not_reserved)] | None = None
    reason: Reason

    def entry_id(self, kind: str) -> str:
        """The id of the control entry: the caller's own, or else a new one that starts with `kind`."""
        return self.id or new_id(kind)

    def audited(self, kind: str, caller: Caller) -> dict[str, Any]:
        """The fields that every control entry has."""
        return {"id": self.entry_id(kind), "who": caller.who, "at": now_ms(), "reason": self.reason}
