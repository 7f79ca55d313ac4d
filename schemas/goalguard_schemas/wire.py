"""WebSocket frames between connector and gateway: one JSON text each."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints, TypeAdapter

from goalguard_schemas.base import Code, Count, Id, Labels, Model, Time
from goalguard_schemas.briefing import Briefing
from goalguard_schemas.decisions import Answer
from goalguard_schemas.events import NewReport

PATH = "/v1/connect"
PROTOCOL = "goalguard.v1"
MAX_FRAME_BYTES = 65_536
HEARTBEAT_MS = 5_000  # between a gateway's pulses, and between heartbeats when there are none
RECHECK_MS = 20_000  # a report that no answer has confirmed by then is followed by a heartbeat
QUIET_BUSY_MS = 45_000  # the longest `quietMs` for a session that is at work
QUIET_MS = 900_000  # and for any other
CONTACT_MS = 15_000
UNBRIEFED_MICROS = 1_000_000  # `maxUsd` on a host that has never had its limits, at the fallback price
MAX_REASON_CHARS = 500


class Hello(Model):
    """The connector's first frame."""

    type: Literal["hello"] = "hello"
    connector: Id = Field(description="The connector's version.")
    harness: Id | None = Field(None, description="The harness's version, if it can be read.")
    profile: Id | None = None
    unsupported: Code | None = Field(None, description="The check that this harness failed, if it failed one.")
    untested: bool = Field(False, description="goalguard's own tests have not run on this version of the harness.")


class Send(Model):
    type: Literal["report"] = "report"
    age_ms: Time = Field(0, description="How long the report waited on the host, so host clocks need not agree.")
    report: NewReport


class Synced(Model):
    """Every attached session has applied an answer made at this control version or a later one."""

    type: Literal["synced"] = "synced"
    control: Count


class Ask(Model):
    """`/guard request`. It is sent again, with the same id, to learn what has come of it."""

    type: Literal["ask"] = "ask"
    id: Id
    session: Id
    created_at: Time
    amount: Annotated[str, StringConstraints(pattern=r"^[!-~]{1,24}$")] = Field(description="As it was typed.")
    reason: str = Field(max_length=MAX_REASON_CHARS, description="The only text that leaves a host: typed to be sent.")
    withdraw: bool = Field(False, description="The person takes the request back, if it is still open.")


class Asked(Model):
    """The state of the request with that id. A `refused` one was never recorded."""

    type: Literal["asked"] = "asked"
    id: Id
    state: Literal["pending", "approved", "declined", "expired", "refused"]
    message: str
    detail: str = Field("", description="Who answered and why, which is kept out of the session's log.")


class Welcome(Model):
    """The gateway's first frame. The connector sends its outbox, then does as for `Sync`."""

    type: Literal["welcome"] = "welcome"
    instance: Id
    labels: Labels
    control: Count


class Sync(Model):
    """A policy or halt has changed. The connector sends a heartbeat for every session, and later `Synced`."""

    type: Literal["sync"] = "sync"
    control: Count


class Pulse(Model):
    """The gateway is there, and a worker runs. While pulses come, a session needs a heartbeat only after `quietMs`."""

    type: Literal["pulse"] = "pulse"
    frames: Count = Field(description="Frames sent before this one. A connector that has had fewer does as for `Sync`.")
    control: Count


class Ack(Model):
    """Kafka holds this report. Acks come in the order of the reports."""

    type: Literal["ack"] = "ack"
    meter: Id
    seq: Count


class Refused(Model):
    """A frame that will never be accepted, so the connector must not send it again."""

    type: Literal["refused"] = "refused"
    meter: Id | None = None
    seq: Count | None = None
    cause: str


Upstream = Hello | Send | Synced | Ask
Downstream = Welcome | Briefing | Sync | Pulse | Ack | Refused | Answer | Asked
UPSTREAM: TypeAdapter[Upstream] = TypeAdapter(Annotated[Upstream, Field(discriminator="type")])
DOWNSTREAM: TypeAdapter[Downstream] = TypeAdapter(Annotated[Downstream, Field(discriminator="type")])
