"""Records of the control topic: every operator action, and so also the audit log.

The topic has one partition, and an entry's version is its offset plus one. Each record has a key of its own,
so compaction removes none. Of entries with one `id`, the first counts.
"""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from goalguard_schemas.amounts import Amount
from goalguard_schemas.base import Count, Id, Labels, Model, Record, Time
from goalguard_schemas.events import OrderAction
from goalguard_schemas.policy import Policy

STARTER = "starter"  # the id of the policy that a gateway applies when there is none; it never replaces one
Role = Literal["viewer", "lead", "admin", "instance", "enrolment"]


class Audited(Record):
    id: Id
    who: str = Field(max_length=200, description="From the credential.")
    at: Time
    reason: str = Field(max_length=500)


class Ranked(Audited):
    """An entry that counts for more if an admin made it. Formats 1 and 2 tell that only by the role in `who`."""

    by_admin: bool = Field(default_factory=lambda fields: fields.get("who", "").endswith(" (admin)"))


class PolicyApplied(Ranked):
    type: Literal["policy"] = "policy"
    policy: Policy
    text: str = Field(description="The file as it was written, with its comments.")
    restores: Count | None = Field(None, description="For a rollback, the policy version that it puts back.")
    replaces: Count | None = Field(None, description="The policy version that its author saw. A later one voids it.")
    first: bool = Field(False, description="It began the topic. Release 0.1 never says so, which dates its tokens.")


class Halt(Ranked):
    type: Literal["halt"] = "halt"
    labels: Labels = Field(description="All must match; none halts the fleet. `instance` names one instance.")


class Release(Audited):
    type: Literal["release"] = "release"
    halt: Id

    @property
    def target(self) -> str:
        return self.halt


class Ceiling(Model):
    """What leads may add to a pool, together. An entry that would pass its own ceiling is void."""

    amount: Amount
    since: Time = Field(description="The start of the window. Corrections to earlier ones do not count.")


class Grant(Audited):
    """Raises a pool's limit until it expires."""

    type: Literal["grant"] = "grant"
    pool: str
    amount: Amount
    expires: Time
    ceiling: Ceiling | None = Field(None, description="Set on a lead's grant.")


class GrantRevoked(Audited):
    type: Literal["grant-revoked"] = "grant-revoked"
    grant: Id

    @property
    def target(self) -> str:
        return self.grant


class Correction(Audited):
    """Adds to what a pool has spent in one window. A negative amount takes wrong spend back."""

    type: Literal["correction"] = "correction"
    pool: str
    amount: Amount
    within: Time = Field(description="Any time in that window.")
    ceiling: Ceiling | None = Field(None, description="Set on a lead's correction.")


class Requested(Audited):
    """A person at a harness asks for more of a pool. `reason` is what they typed.

    Its answer is the `Grant` or `Declined` whose id is `answer_id`, so it can have only one.
    """

    type: Literal["request"] = "request"
    session: str
    labels: Labels
    pool: str
    amount: Amount
    expires: Time

    @property
    def answer_id(self) -> str:
        return f"{self.id}.answer"


class Declined(Audited):
    type: Literal["request-declined"] = "request-declined"
    request: Id


class OrderGiven(Audited):
    """The audit entry of an `events.Order` with the same id."""

    type: Literal["order"] = "order"
    session: str
    action: OrderAction
    selection: str = Field("", description="Of an order to many goals: the filters that chose them.")


class TokenIssued(Audited):
    type: Literal["token"] = "token"
    token: Id = Field(description="The token's id, never the token.")
    role: Role
    name: str
    labels: Labels
    expires: Time | None
    parent: Id | None = Field(None, description="The id of the token that enrolled this instance, and can end it.")


class TokenRevoked(Audited):
    type: Literal["token-revoked"] = "token-revoked"
    token: Id

    @property
    def target(self) -> str:
        return self.token


class PricesLoaded(Audited):
    """Newer list prices, for the gateways. No step reads them, since each event carries its own rates."""

    type: Literal["prices"] = "prices"
    table: str = Field(description="The providers that genai-prices publishes, as JSON in xz in base64.")
    dated: Time = Field(description="When it was fetched.")
    forced: bool = Field(False, description="It is to be used even if the release's own table is newer.")


class DataLost(Audited):
    """A gateway has found that earlier entries are missing. `reason` says how."""

    type: Literal["data-lost"] = "data-lost"
    before: Time = Field(description="A token from before this time may have been revoked in what is missing.")


Entry = (
    PolicyApplied
    | Halt
    | Release
    | Grant
    | GrantRevoked
    | Correction
    | Requested
    | Declined
    | OrderGiven
    | TokenIssued
    | TokenRevoked
    | PricesLoaded
    | DataLost
)
Undo = Release | GrantRevoked | TokenRevoked
ENTRY: TypeAdapter[Entry] = TypeAdapter(Annotated[Entry, Field(discriminator="type")])
