"""Checks of Kafka: the connection, the topics, their settings and the user's rights."""

from collections.abc import Iterator

from aiokafka import AIOKafkaClient
from aiokafka.admin.config_resource import ConfigResourceType
from aiokafka.protocol.admin import DescribeConfigsRequest

from goalguard.doctor.finding import Finding
from goalguard.errors import UserError
from goalguard.formats.words import count
from goalguard.kafka import plan, provision, rights, trials
from goalguard.kafka.connection import ask, connected
from goalguard.settings import Settings
from goalguard_schemas.topics import DAY_MS, EVENTS, SESSIONS_TABLE, Part, Topic


async def check(settings: Settings, part: Part | None) -> list[Finding]:
    if not settings.kafka:
        return [Finding("kafka", "not checked", "GOALGUARD_KAFKA is not set. Only workers and gateways need it.")]
    findings = []
    try:
        async with connected(settings) as client:
            brokers = len(client.cluster.brokers())
            found = await provision.describe(client, settings.prefix)
            findings.append(Finding("kafka", "ok", f"{settings.kafka} answers. Brokers running: {brokers}."))
            configs = await _configs(client, settings.prefix, found)
            findings += list(_topics(found, configs, settings.prefix, brokers)) or [_topics_are_right(found)]
            findings += await _rights(client, settings.prefix, part, all(f.partitions for f in found.values()))
            if part != "gateway" and found[EVENTS].partitions:
                findings += await _trials(client, settings)
    except UserError as error:
        findings += [Finding("kafka", "problem", line) for line in str(error).splitlines()]
    return findings


async def _configs(
    client: AIOKafkaClient, prefix: str, found: dict[Topic, provision.Found]
) -> dict[Topic, dict[str, str]]:
    topics = {topic.name(prefix): topic for topic, state in found.items() if state.partitions}
    request = DescribeConfigsRequest([(ConfigResourceType.TOPIC.value, name, None) for name in topics], False)
    answer = await ask(client, request)
    return {
        topics[name]: {entry[0]: entry[1] for entry in entries}
        for code, _, _, name, entries in answer.resources
        if not code  # a missing right is reported with the others
    }


def _topics_are_right(found: dict[Topic, provision.Found]) -> Finding:
    events = found[EVENTS]
    sizes = f"{count(events.partitions, 'partition')}, replication {events.replication}"
    return Finding("topics", "ok", f"All {len(found)} exist: {sizes}.")


def _topics(
    found: dict[Topic, provision.Found], configs: dict[Topic, dict[str, str]], prefix: str, brokers: int
) -> Iterator[Finding]:
    for problem in provision.layout_problems(found, prefix):
        yield Finding("topics", "problem", problem)
    if names := ", ".join(topic.name(prefix) for topic, state in found.items() if state.leaderless):
        yield Finding("topics", "problem", f"Partitions of {names} have no leader. Start the brokers that are down.")
    elif short := sum(state.short_of_copies for state in found.values()):
        message = f"Partitions with a copy out of sync: {short}. Start the broker that is down, or let it catch up."
        yield Finding("topics", "warning", message)
    for topic, config in configs.items():
        yield from _retention(topic, topic.name(prefix), config)
        yield from _early_deletion(topic, topic.name(prefix), config)
    if own := [t.name(prefix) for t, config in configs.items() if config.get("message.timestamp.type") == "CreateTime"]:
        message = f"Kafka does not stamp the records of {', '.join(own)}, so a wrong clock there goes uncorrected."
        yield Finding("topics", "warning", f"{message} Set message.timestamp.type=LogAppendTime.")
    if any(name.startswith("redpanda.") for name in configs.get(SESSIONS_TABLE, ())):
        message = (
            "Redpanda keeps every transaction marker unless told not to, so each failover would read more than the "
            "last. Check that the cluster has log_compaction_tx_batch_removal_enabled set to true."
        )
        yield Finding("topics", "not checked", message)
    fragile = [
        topic.name(prefix)
        for topic, config in configs.items()
        if not 2 <= int(config.get("min.insync.replicas", 2)) < found[topic].replication
    ]
    if fragile and brokers > 1:
        message = f"Losing one broker can stop or lose writes to {', '.join(fragile)}."
        yield Finding("topics", "warning", f"{message} Use replication 3 and min.insync.replicas=2.")


def _retention(topic: Topic, name: str, config: dict[str, str]) -> Iterator[Finding]:
    wanted, cleanup = topic.config["cleanup.policy"], config.get("cleanup.policy", "")
    policies = set(cleanup.replace(",", " ").split())
    if policies != set(wanted.split(",")):
        loses = not policies <= set(wanted.split(","))
        effect = "deletes records that are still needed" if loses else "keeps more than is needed"
        message = f"{name} has cleanup.policy={cleanup}, which {effect}. Set cleanup.policy={wanted}."
        yield Finding("topics", "problem" if loses else "warning", message)
    elif topic.retention_days and 0 <= (kept := int(config.get("retention.ms", -1))) < topic.retention_days * DAY_MS:
        message = f"{name} keeps {kept / DAY_MS:.3g} days, not {topic.retention_days}, so replay and reports see less."
        yield Finding("topics", "warning", f"{message} Set retention.ms={topic.config['retention.ms']}.")


def _early_deletion(topic: Topic, name: str, config: dict[str, str]) -> Iterator[Finding]:
    """Settings other than retention by time that make Kafka drop records before they have been used."""
    wanted = topic.config.get("delete.retention.ms")
    if wanted and int(config.get("delete.retention.ms", wanted)) < int(wanted):
        message = f"{name} drops its tombstones early, so views can go on showing what has expired."
        yield Finding("topics", "problem", f"{message} Set delete.retention.ms={wanted}.")
    wanted = topic.config.get("min.compaction.lag.ms")
    if wanted and int(config.get("min.compaction.lag.ms", wanted)) < int(wanted):
        message = f"{name} is compacted early, so a rebuilt read model knows recent spend only by the hour."
        yield Finding("topics", "warning", f"{message} Set min.compaction.lag.ms={wanted}.")
    # Kafka ignores the size of a topic that is only compacted.
    if "delete" in config.get("cleanup.policy", "") and (size := int(config.get("retention.bytes", -1))) >= 0:
        message = f"{name} drops records once a partition has {size:,} bytes, however new they are."
        yield Finding("topics", "warning", f"{message} Set retention.bytes=-1.")


async def _trials(client: AIOKafkaClient, settings: Settings) -> list[Finding]:
    if await rights.lacking(client, list(plan.acls_of("worker", settings.prefix, ""))):
        return [Finding("transactions", "not checked", "Trying one takes the rights of a worker.")]
    findings = [Finding("transactions", "ok", "Kafka opened and ended one.")]
    if problem := await trials.transaction_problem(settings):
        findings = [Finding("transactions", "problem", problem)]
    if problem := await trials.session_timeout_problem(client, settings):
        findings.append(Finding("groups", "problem", problem))
    return findings


async def _rights(client: AIOKafkaClient, prefix: str, part: Part | None, all_seen: bool) -> list[Finding]:
    parts: tuple[Part, ...] = (part,) if part else ("worker", "gateway")
    lacks = {each: await rights.lacking(client, list(plan.acls_of(each, prefix, ""))) for each in parts}
    fit = " and ".join(each for each in parts if not lacks[each])
    # Unless told which part this user is for, one that suits either may be just as intended.
    findings = [
        Finding(
            "rights",
            "warning" if fit else "problem",
            f"For {each}, this user lacks {'; '.join(missing)}. Grant the ACLs in `goalguard topics plan`"
            + (f", or say `--part {fit}` if that is all this user is for." if fit else "."),
        )
        for each, missing in lacks.items()
        if missing
    ]
    if findings or all_seen:
        return findings or [Finding("rights", "ok", f"This user has the rights for {fit}.")]
    return [Finding("rights", "not checked", "Kafka lists the rights only of topics that this user can see.")]
