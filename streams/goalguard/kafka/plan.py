"""All that goalguard needs of a Kafka cluster. It needs no cluster to say so."""

import shlex
from collections.abc import Iterator
from typing import Literal, get_args

from goalguard.kafka.provision import topic_config
from goalguard_schemas.base import Model
from goalguard_schemas.topics import POOLS_TABLE, SESSIONS_TABLE, TOPICS, Part

PARTS: tuple[Part, ...] = get_args(Part)
Operation = Literal["Read", "Write", "Describe", "DescribeConfigs"]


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


def plan(prefix: str, partitions: int, replication: int, principal: str | None = None) -> Plan:
    """Without a `principal`, each part has a user of its own, named after it."""
    topics = [
        PlannedTopic(
            name=topic.name(prefix),
            purpose=topic.purpose,
            partitions=1 if topic.single else partitions,
            replication=replication,
            config=topic_config(topic, replication),
        )
        for topic in TOPICS
    ]
    acls = [acl for part in PARTS for acl in acls_of(part, prefix, principal or f"User:{prefix}-{part}")]
    return Plan(
        prefix=prefix,
        topics=topics,
        groups=[acl.name + "*" * (acl.pattern == "prefixed") for acl in acls if acl.resource == "group"],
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
