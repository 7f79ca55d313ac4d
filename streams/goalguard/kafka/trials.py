"""Tries two things that a worker needs and that some services refuse. Neither leaves a record on any topic."""

import asyncio
from contextlib import suppress

from aiokafka import AIOKafkaClient, AIOKafkaProducer, TopicPartition, errors
from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.protocol.group import JoinGroupRequest

from goalguard.errors import UserError
from goalguard.kafka.connection import TIMEOUT_MS, ask, client_options, connected
from goalguard.settings import Settings
from goalguard_schemas.topics import EVENTS, SESSIONS_TABLE

STOP_S = 2
# The worker's ACLs cover these names by their prefixes, and no worker uses them.
_GROUP = "{prefix}-alerts-doctor"
_TRANSACTIONAL_ID = SESSIONS_TABLE.name("{prefix}") + "-doctor"


async def transaction_problem(settings: Settings) -> str | None:
    """Opens a transaction that holds only an offset of an unused group, and aborts it."""
    name = _TRANSACTIONAL_ID.format(prefix=settings.prefix)
    producer = AIOKafkaProducer(**client_options(settings), transactional_id=name)
    offsets = {TopicPartition(EVENTS.name(settings.prefix), 0): 0}
    try:
        async with asyncio.timeout(TIMEOUT_MS / 1000):
            await producer.start()
            await producer.begin_transaction()
            await producer.send_offsets_to_transaction(offsets, _GROUP.format(prefix=settings.prefix))
            await producer.abort_transaction()
    except (errors.KafkaError, NotImplementedError, TimeoutError) as error:
        cause = str(error.__cause__ or error) or f"no answer in {TIMEOUT_MS // 1000} s"
        return (
            f"A transaction failed ({cause}), and workers save their state in transactions. Check that your plan has "
            "them, and that transaction.state.log.replication.factor is not more than the number of brokers."
        )
    finally:
        # `stop` would wait for ever for a coordinator that never comes.
        with suppress(TimeoutError):
            await asyncio.wait_for(producer.stop(), STOP_S)
        await producer.client.close()
    return None


async def verify_session_timeout(settings: Settings) -> None:
    """Raises if Kafka refuses the timeout. A worker would otherwise find that out only as it joined its group."""
    async with connected(settings) as client:
        if problem := await session_timeout_problem(client, settings):
            raise UserError(problem)


async def session_timeout_problem(client: AIOKafkaClient, settings: Settings) -> str | None:
    """Asks to join a group as an unknown member, which a broker refuses only after it has checked the timeout."""
    group, timeout_ms = _GROUP.format(prefix=settings.prefix), settings.kafka_session_timeout_ms
    found = await ask(client, FindCoordinatorRequest(group, 0))
    if found.error_code:
        return None  # a missing right or coordinator is reported by the other checks
    request = JoinGroupRequest(group, timeout_ms, timeout_ms, "doctor", None, "consumer", [("none", b"")])
    answer = await client.send(found.coordinator_id, request)
    if answer.error_code != errors.InvalidSessionTimeoutError.errno:
        return None
    return (
        f"Kafka refuses a session timeout of {timeout_ms} ms. "
        "Set GOALGUARD_KAFKA_SESSION_TIMEOUT_MS to its group.min.session.timeout.ms."
    )
