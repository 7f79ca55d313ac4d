"""Records about the fleet itself: who is connected, and what could not be read."""

from pydantic import Field

from goalguard_schemas.base import Count, Id, Labels, Record, RepoName, Time
from goalguard_schemas.wire import Hello

GATEWAY_HEARTBEAT_MS = 10_000
GATEWAY_SILENT_MS = 20_000  # a gateway that has written nothing for so long is taken for dead
MAX_REPOS = 32


class Presence(Record):
    """An instance as one gateway sees it, written on each change and once a day.

    A gateway's heartbeat is such a record of the instance `probe.GATEWAY`. It vouches for the records of its `run`.
    """

    key: str = Field(description="`instance/gateway`.")
    instance: Id
    labels: Labels
    at: Time
    connections: Count = Field(description="One for each harness process; 0 once the last has gone.")
    synced: Count = Field(description="The control version that all of them have confirmed.")
    hello: Hello | None = Field(description="Null in the record that says that the instance was enrolled.")
    repos: tuple[RepoName, ...] = Field((), max_length=MAX_REPOS, description="The latest that its sessions reported.")
    run: Id | None = Field(None, description="New at each start of a gateway. Release 0.2 left it out.")


class DeadLetter(Record):
    """A record or frame that was skipped. A frame's content is never kept: it could hold anything."""

    key: str = Field(description="`topic/partition/offset`, or `gateway/instance` for a frame.")
    at: Time
    cause: str
    value: str | None = Field(None, description="The start of the record, in Base64.")
