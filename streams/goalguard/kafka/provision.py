"""Creates the topics, and checks those that exist. Only `create` ever asks a broker to make one."""

import asyncio
from collections import Counter
from dataclasses import dataclass

from aiokafka import AIOKafkaClient, errors
from aiokafka.protocol.admin import CreateTopicsRequest
from aiokafka.protocol.metadata import MetadataRequest

from goalguard.errors import UserError
from goalguard.kafka.connection import TIMEOUT_MS, ask, connected
from goalguard.kafka.plan import AS_PLANNED, PARTITIONS, REPLICATION, Restrictions, topic_config
from goalguard.settings import Settings
from goalguard_schemas.topics import EVENTS, TOPICS, Topic

LEADER_WAIT_S = 60
_REFUSED_CONFIG = (errors.PolicyViolationError.errno, errors.InvalidConfigurationError.errno)


@dataclass(frozen=True)
class Found:
    """What the cluster says of one topic."""

    allowed: bool
    partitions: int  # 0 if it is missing
    replication: int
    leaderless: int
    short_of_copies: int


async def create(
    settings: Settings,
    partitions: int | None = None,
    replication: int | None = None,
    restrictions: Restrictions = AS_PLANNED,
) -> list[str]:
    """Makes the missing topics and returns their names. By default they match those that exist."""
    async with connected(settings) as client:
        found = await describe(client, settings.prefix)
        existing = _usual_partitions(found)
        if existing and partitions and partitions != existing:
            raise UserError(
                f"The topics of {settings.prefix!r} have {existing} partitions, and that cannot change: "
                "a session's state stays on its partition. Leave out --partitions, or use a new GOALGUARD_PREFIX."
            )
        partitions = existing or partitions or PARTITIONS
        brokers = len(client.cluster.brokers())
        # A broker that is down is not listed, so two brokers are taken for a damaged cluster of three.
        replication = replication or found[EVENTS].replication or (1 if brokers == 1 else REPLICATION)
        if not (missing := [topic for topic in TOPICS if not found[topic].partitions]):
            return []
        if replication > brokers:
            raise UserError(
                f"{replication} copies need {replication} brokers, and Kafka has {brokers} running. "
                "Start the others, or lower --replication."
            )
        created = await _create(client, settings.prefix, missing, partitions, replication, restrictions)
        for _ in range(LEADER_WAIT_S * 20):
            found = await describe(client, settings.prefix)
            if all(found[topic].partitions and not found[topic].leaderless for topic in missing):
                return created
            await asyncio.sleep(0.05)
        raise UserError(f"The new topics have no leader after {LEADER_WAIT_S} s. Run `goalguard doctor`.")


async def verify(settings: Settings) -> int:
    """The number of partitions, or a `UserError` that lists all that stands in the way of starting."""
    async with connected(settings) as client:
        found = await describe(client, settings.prefix)
    if problems := layout_problems(found, settings.prefix):
        raise UserError("\n".join(problems))
    return found[EVENTS].partitions


async def describe(client: AIOKafkaClient, prefix: str) -> dict[Topic, Found]:
    topics = {topic.name(prefix): topic for topic in TOPICS}
    # Left to its default, this request makes a broker that auto-creates topics do so, with the wrong settings.
    request = MetadataRequest(list(topics), allow_auto_topic_creation=False)
    answer = await ask(client, request)
    found = {
        entry["topic"]: Found(
            allowed=entry["error_code"] != errors.TopicAuthorizationFailedError.errno,
            partitions=len(entry["partitions"]),
            replication=min((len(partition["replicas"]) for partition in entry["partitions"]), default=0),
            leaderless=sum(partition["leader"] < 0 for partition in entry["partitions"]),
            short_of_copies=sum(
                len(partition["isr"]) < len(partition["replicas"]) for partition in entry["partitions"]
            ),
        )
        for entry in answer.to_object()["topics"]
    }
    return {topic: found[name] for name, topic in topics.items()}


def layout_problems(found: dict[Topic, Found], prefix: str) -> list[str]:
    problems = []
    if hidden := [topic.name(prefix) for topic, state in found.items() if not state.allowed]:
        problems.append(f"No right to see the topics {', '.join(hidden)}. Grant the ACLs in `goalguard topics plan`.")
    if missing := [topic.name(prefix) for topic, state in found.items() if state.allowed and not state.partitions]:
        problems.append(
            f"Missing topics: {', '.join(missing)}. "
            "Run `goalguard topics create`, or give `goalguard topics plan` to whoever runs Kafka."
        )
    usual = _usual_partitions(found)
    for topic, state in found.items():
        wanted = 1 if topic.single else usual
        if state.partitions not in (0, wanted):
            reason = "its records have one order" if topic.single else "the other topics have"
            problems.append(
                f"{topic.name(prefix)} has {state.partitions} partitions and needs {wanted}, as {reason}. "
                "If it is still empty, delete it and create it again; otherwise use a new GOALGUARD_PREFIX."
            )
    return problems


def _usual_partitions(found: dict[Topic, Found]) -> int:
    counts = Counter(state.partitions for topic, state in found.items() if state.partitions and not topic.single)
    return counts.most_common(1)[0][0] if counts else 0


async def _create(
    client: AIOKafkaClient,
    prefix: str,
    topics: list[Topic],
    partitions: int,
    replication: int,
    restrictions: Restrictions,
) -> list[str]:
    wanted = []
    for topic in topics:
        config = topic_config(topic, replication, restrictions)
        wanted.append((topic.name(prefix), 1 if topic.single else partitions, replication, (), list(config.items())))
    controller = client.cluster.controller
    node = controller.nodeId if controller else client.get_random_node()
    answer = await client.send(node, CreateTopicsRequest(wanted, timeout=TIMEOUT_MS, validate_only=False))
    created = []
    refused: dict[str, list[str]] = {}
    for name, code, message in answer.topic_errors:
        if not code:
            created.append(name)
        elif code == errors.TopicAuthorizationFailedError.errno:
            refused.setdefault("this user has no right to create topics", []).append(name)
        elif code != errors.TopicAlreadyExistsError.errno:
            refused.setdefault((message or errors.for_code(code).__name__).rstrip("."), []).append(name)
    if refused:
        causes = "\n".join(f"Kafka did not create {', '.join(names)}: {cause}." for cause, names in refused.items())
        advice = "Give `goalguard topics plan` to whoever runs Kafka."
        if any(code in _REFUSED_CONFIG for _, code, _ in answer.topic_errors):
            advice = (
                "Give a value that it accepts with --config NAME=VALUE or --max-retention-days, and run this again."
            )
        raise UserError(f"{causes}\n{advice}")
    return created
