"""The topics, groups and ACLs that goalguard needs of Kafka. They are worked out without connecting to it."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, get_args

from goalguard.errors import UserError
from goalguard_schemas.base import Model
from goalguard_schemas.topics import DAY_MS, POOLS_TABLE, SESSIONS_TABLE, TOPICS, Part, Topic

PARTITIONS = 12
REPLICATION = 3
ADJUSTABLE = (
    "segment.ms",
    "segment.bytes",
    "delete.retention.ms",
    "min.compaction.lag.ms",
    "min.insync.replicas",
    "message.timestamp.type",
)
PARTS: tuple[Part, ...] = get_args(Part)
Operation = Literal["Read", "Write", "Describe", "DescribeConfigs"]


@dataclass(frozen=True)
class Restrictions:
    """How a service makes the topics differ from the plan. An empty value in `config` leaves that setting to it."""

    config: dict[str, str] = field(default_factory=dict)
    max_retention_days: int | None = None


AS_PLANNED = Restrictions()


class PlannedTopic(Model):
    name: str
    purpose: str
    partitions: int
    replication: int
    config: dict[str, str]


class Acl(Model):
    part: Part
    principal: str
    resource: Literal["topic", "group", "transactional-id"]
    name: str
    pattern: Literal["literal", "prefixed"] = "literal"
    operations: list[Operation]


class Plan(Model):
    prefix: str
    topics: list[PlannedTopic]
    groups: list[str]
    transactional_ids: list[str]
    acls: list[Acl]


def parse_restrictions(pairs: list[str], max_retention_days: int | None) -> Restrictions:
    config = {}
    for pair in pairs:
        name, equals, value = (part.strip() for part in pair.partition("="))
        if name not in ADJUSTABLE or not equals or not re.fullmatch("([1-9][0-9]{0,17})?", value):
            raise UserError(
                f"--config {pair!r}: write NAME=NUMBER, or NAME= to leave it to Kafka. "
                f"The names are {', '.join(ADJUSTABLE)}."
            )
        planned = SESSIONS_TABLE.config.get(name)
        if name == "delete.retention.ms" and value and int(value) < int(planned or 0):
            raise UserError(f"--config {pair!r}: views could miss a deletion. Give at least {planned}.")
        if name == "message.timestamp.type" and value:
            raise UserError(f"--config {pair!r}: this one can only be left to Kafka, with {name}=.")
        config[name] = value
    return Restrictions(config, max_retention_days)


def planned_topic(
    topic: Topic, prefix: str, partitions: int, replication: int, restrictions: Restrictions
) -> PlannedTopic:
    # With three copies, a write survives the loss of one broker and is still accepted without it.
    planned = topic.config | {"min.insync.replicas": "2" if replication >= 3 else "1"}
    if topic.retention_days and restrictions.max_retention_days:
        planned["retention.ms"] = str(min(topic.retention_days, restrictions.max_retention_days) * DAY_MS)
    adjusted = {name: restrictions.config.get(name, value) for name, value in planned.items()}
    return PlannedTopic(
        name=topic.name(prefix),
        purpose=topic.purpose,
        partitions=1 if topic.single else partitions,
        replication=replication,
        config={name: value for name, value in adjusted.items() if value},
    )


def plan(
    prefix: str,
    partitions: int,
    replication: int,
    principal: str | None = None,
    restrictions: Restrictions = AS_PLANNED,
) -> Plan:
    """Without a `principal`, each part has a user of its own, named after it."""
    acls = [acl for part in PARTS for acl in acls_of(part, prefix, principal or f"User:{prefix}-{part}")]
    return Plan(
        prefix=prefix,
        topics=[planned_topic(topic, prefix, partitions, replication, restrictions) for topic in TOPICS],
        groups=list(
            dict.fromkeys(acl.name + "*" * (acl.pattern == "prefixed") for acl in acls if acl.resource == "group")
        ),
        transactional_ids=[
            f"{acl.name}{number}" for acl in acls if acl.resource == "transactional-id" for number in range(partitions)
        ],
        acls=acls,
    )


def acls_of(part: Part, prefix: str, principal: str) -> Iterator[Acl]:
    def acl(resource: str, name: str, pattern: str, *operations: str) -> Acl:
        fields = {"resource": resource, "name": name, "pattern": pattern, "operations": operations}
        return Acl.model_validate({"part": part, "principal": principal} | fields)

    for topic in TOPICS:
        data = ["Read"] * (part in topic.consumers) + ["Write"] * (part in topic.producers)
        # Each part checks every topic before it starts, and `doctor` reads their settings.
        yield acl("topic", topic.name(prefix), "literal", *data, "Describe", "DescribeConfigs")
    if part == "gateway":
        yield acl("group", f"{prefix}-workers", "literal", "Describe")  # to see whether any worker is running
    if part == "worker":
        yield acl("group", f"{prefix}-workers", "literal", "Read", "Describe")
        yield acl("group", f"{prefix}-alerts-", "prefixed", "Read", "Describe")  # one for each destination
        for table in (SESSIONS_TABLE, POOLS_TABLE):
            yield acl("transactional-id", f"{table.name(prefix)}-", "prefixed", "Write", "Describe")


def script(wanted: Plan) -> str:
    """The plan as calls of Kafka's own tools."""
    lines = [
        "#!/bin/sh",
        "# Arguments go to Kafka's tools: --bootstrap-server HOST:PORT [--command-config FILE]",
        "set -e",
    ]
    for topic in wanted.topics:
        words = ["--create", "--if-not-exists", "--topic", topic.name, "--partitions", str(topic.partitions)]
        words += ["--replication-factor", str(topic.replication)]
        words += [word for name, value in topic.config.items() for word in ("--config", f"{name}={value}")]
        lines.append(f'kafka-topics.sh "$@" {shlex.join(words)}')
    for acl in wanted.acls:
        words = ["--add", "--allow-principal", acl.principal, f"--{acl.resource}", acl.name]
        words += ["--resource-pattern-type", acl.pattern]
        words += [word for operation in acl.operations for word in ("--operation", operation)]
        lines.append(f'kafka-acls.sh "$@" {shlex.join(words)}')
    return "\n".join(lines)
