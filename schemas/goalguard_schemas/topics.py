"""Every topic, declared once. Provisioning, ACLs and the docs come from here."""

from dataclasses import dataclass
from typing import Literal

Part = Literal["gateway", "worker", "replay"]
DAY_MS = 86_400_000


@dataclass(frozen=True)
class Topic:
    suffix: str
    purpose: str
    producers: tuple[Part, ...]
    consumers: tuple[Part, ...]
    retention_days: int | None = None  # None keeps the latest record of each key for ever
    compact: bool = False
    whole_days: int = 0  # for so long compaction leaves every record
    single: bool = False  # one partition; the others all have the same number

    def name(self, prefix: str) -> str:
        return f"{prefix}-{self.suffix}"

    @property
    def config(self) -> dict[str, str]:
        # The broker's stamp is the one clock that all writers share. It also takes records from a clock that is ahead.
        config = {"message.timestamp.type": "LogAppendTime"}
        if not self.compact:
            return config | {"cleanup.policy": "delete", "retention.ms": str((self.retention_days or 0) * DAY_MS)}
        # Compaction skips the open segment, and a worker reads all that is left before it answers a gate.
        # These are the smallest segments that Confluent Cloud accepts.
        config |= {"cleanup.policy": "compact", "segment.ms": "600000", "segment.bytes": str(50 * 2**20)}
        config["delete.retention.ms"] = "3600000"  # so long are tombstones and transaction markers kept, and read
        if self.whole_days:
            config["min.compaction.lag.ms"] = str(self.whole_days * DAY_MS)
        if self.retention_days:
            config |= {"cleanup.policy": "compact,delete", "retention.ms": str(self.retention_days * DAY_MS)}
        return config


EVENTS = Topic(
    "events", "Reports, ticks, orders and leases", ("gateway", "worker"), ("worker", "gateway", "replay"), 14
)
DECISIONS = Topic("decisions", "The guard's answers", ("worker",), ("gateway", "replay"), 14)
LEDGER = Topic("ledger", "Claims on budgets, and ticks", ("worker",), ("worker", "gateway", "replay"), 45)
# Only the earlier records of an hour say in which minutes it was spent.
SPEND = Topic("spend", "Spend by session, model and hour", ("worker",), ("gateway",), 400, compact=True, whole_days=2)
ALERTS = Topic("alerts", "Alerts to deliver", ("worker", "gateway"), ("worker", "gateway", "replay"), 45, single=True)
CONTROL = Topic("control", "Operator actions", ("gateway",), ("worker", "gateway", "replay"), compact=True, single=True)
INSTANCES = Topic("instances", "Who is connected", ("gateway",), ("gateway",), 30, compact=True, single=True)
DEAD_LETTERS = Topic(
    "dead-letters", "Records that were skipped, with the cause", ("gateway", "worker"), ("gateway",), 14, single=True
)
SESSIONS_TABLE = Topic("sessions-changelog", "The sessions table", ("worker",), ("worker", "gateway"), compact=True)
POOLS_TABLE = Topic("pools-changelog", "The ledger's table", ("worker",), ("worker", "gateway"), compact=True)

TOPICS = (EVENTS, DECISIONS, LEDGER, SPEND, ALERTS, CONTROL, INSTANCES, DEAD_LETTERS, SESSIONS_TABLE, POOLS_TABLE)
