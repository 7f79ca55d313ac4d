"""Creates the topics, and checks those that exist. Only `create` ever asks a broker to make one."""

import asyncio
from collections import Counter
from dataclasses import dataclass

from aiokafka import AIOKafkaClient, errors
from aiokafka.protocol.admin import CreateTopicsRequest
from aiokafka.protocol.metadata import MetadataRequest

from goalguard.errors import UserError
from goalguard.kafka.connection import TIMEOUT_MS, ask, connected
from goalguard.kafka.plan import AS_PLANNED, PARTITIONS, REPLICATION, PlannedTopic, Restrictions, planned_topic
from goalguard.settings import Settings
from goalguard_schemas.topics import EVENTS, TOPICS, Topic

LEADER_WAIT_S = 60
POLL_S = 0.05
_REFUSED_CONFIG = (errors.PolicyViolationError.errno, errors.InvalidConfigurationError.errno)


@dataclass(frozen=True)
class Found:
    """What the cluster says of one topic."""

    allowed: bool  # false if this user may not see it, and then nothing else is known
    partitions: int  # 0 if it is missing
    replication: int  # the fewest copies that any of its partitions is meant to have
    leaderless: int  # partitions that can be neither read nor written just now
    short_of_copies: int  # partitions with a copy that is out of sync


async def create(
    settings: Settings,
    partitions: int | None = None,
    replication: int | None = None,
    restrictions: Restrictions = AS_PLANNED,
    if_new: int = PARTITIONS,
) -> list[str]:
    """Makes the missing topics, and returns their names once they can be written to.

    It changes no topic that exists, so it is safe to run again. New topics get the partitions and copies of those
    that exist, because a key must have the same partition number in all of them.
    """
    async with connected(settings) as client:
        found = await describe(client, settings.prefix)
        existing = _usual_partitions(found)
        if existing and partitions and partitions != existing:
            raise UserError(
                f"The topics of {settings.prefix!r} have {existing} partitions, and that cannot change: "
                "a session's state stays on its partition. Leave out --partitions, or use a new GOALGUARD_PREFIX."
            )
        partitions = existing or partitions or if_new
        brokers = len(client.cluster.brokers())
        # A broker that is down is not listed, so two brokers are taken for a damaged cluster of three.
        replication = replication or found[EVENTS].replication or (1 if brokers == 1 else REPLICATION)
        missing = [topic for topic in TOPICS if not found[topic].partitions]
        if not missing:
            return []
        if replication > brokers:
            raise UserError(
                f"{replication} copies need {replication} brokers, and Kafka has {brokers} running. "
                "Start the others, or lower --replication."
            )
        wanted = [planned_topic(topic, settings.prefix, partitions, replication, restrictions) for topic in missing]
        created = await _create(client, wanted)
        await _wait_for_leaders(client, settings.prefix, missing)
        return created


async def verify(settings: Settings) -> int:
    """Returns the number of partitions, or raises a `UserError` that lists every topic that is missing or wrong."""
    async with connected(settings) as client:
        found = await describe(client, settings.prefix)
    problems = layout_problems(found, settings.prefix)
    if problems:
        raise UserError("\n".join(problems))
    return found[EVENTS].partitions


async def describe(client: AIOKafkaClient, prefix: str) -> dict[Topic, Found]:
    """Asks the cluster about each of goalguard's topics, whether or not it exists."""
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
    """The faults with which no part may start: a topic that is hidden, missing, or has the wrong partitions."""
    problems = []
    hidden = [topic.name(prefix) for topic, state in found.items() if not state.allowed]
    if hidden:
        problems.append(f"No right to see the topics {', '.join(hidden)}. Grant the ACLs in `goalguard topics plan`.")
    missing = [topic.name(prefix) for topic, state in found.items() if state.allowed and not state.partitions]
    if missing:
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


async def _wait_for_leaders(client: AIOKafkaClient, prefix: str, topics: list[Topic]) -> None:
    """Kafka calls a topic created before its partitions have leaders, when it cannot yet be used."""
    for _ in range(round(LEADER_WAIT_S / POLL_S)):
        found = await describe(client, prefix)
        if all(found[topic].partitions and not found[topic].leaderless for topic in topics):
            return
        await asyncio.sleep(POLL_S)
    raise UserError(f"The new topics have no leader after {LEADER_WAIT_S} s. Run `goalguard doctor`.")


def _usual_partitions(found: dict[Topic, Found]) -> int:
    """The number of partitions that most of the topics have, so that the odd one out is blamed. 0 if none exists."""
    counts = Counter(state.partitions for topic, state in found.items() if state.partitions and not topic.single)
    return counts.most_common(1)[0][0] if counts else 0


async def _create(client: AIOKafkaClient, topics: list[PlannedTopic]) -> list[str]:
    """Asks for all the topics in one request. One that another process has made meanwhile is no failure."""
    wanted = [(each.name, each.partitions, each.replication, (), list(each.config.items())) for each in topics]
    controller = client.cluster.controller
    node = controller.nodeId if controller else client.get_random_node()
    answer = await client.send(node, CreateTopicsRequest(wanted, timeout=TIMEOUT_MS, validate_only=False))
    created = []
    refused: dict[str, list[str]] = {}  # names by cause, since one cause usually hits many topics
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
