"""Asks Kafka which of the planned ACLs the connected user lacks, without writing anything."""

from typing import Any

from aiokafka import AIOKafkaClient, errors
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.protocol.types import Array, Boolean, Int16, Int32, Schema, String

from goalguard.kafka.connection import ask
from goalguard.kafka.plan import Acl

_BITS = {"Read": 3, "Write": 4, "Describe": 8, "DescribeConfigs": 10}  # in a topic's field of rights
_COORDINATORS = {"group": 0, "transactional-id": 1}
_REFUSALS = (errors.GroupAuthorizationFailedError.errno, errors.TransactionalIdAuthorizationFailed.errno)
_TEXT = String("utf-8")


class _MetadataResponse(Response):  # type: ignore[misc]
    """Version 8 is the first to list the caller's rights, and aiokafka stops at 5."""

    API_KEY = 3
    API_VERSION = 8
    _PARTITION = Array(
        ("error_code", Int16),
        ("partition", Int32),
        ("leader", Int32),
        ("leader_epoch", Int32),
        ("replicas", Array(Int32)),
        ("isr", Array(Int32)),
        ("offline_replicas", Array(Int32)),
    )
    _TOPIC = Array(
        ("error_code", Int16), ("name", _TEXT), ("is_internal", Boolean), ("partitions", _PARTITION), ("rights", Int32)
    )
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("brokers", Array(("node_id", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT))),
        ("cluster_id", _TEXT),
        ("controller_id", Int32),
        ("topics", _TOPIC),
        ("cluster_rights", Int32),
    )


class _MetadataStruct(RequestStruct):  # type: ignore[misc]
    API_KEY = 3
    API_VERSION = 8
    RESPONSE_TYPE = _MetadataResponse
    SCHEMA = Schema(("topics", Array(_TEXT)), ("create", Boolean), ("of_cluster", Boolean), ("of_topics", Boolean))


class _RightsRequest(Request[_MetadataStruct]):  # type: ignore[misc]
    """Asks for the topics' metadata with the caller's rights to each, and creates none that is missing."""

    API_KEY = 3

    def __init__(self, topics: list[str]) -> None:
        self._topics = topics

    def build(self, struct: Any) -> Any:
        return struct(self._topics, False, False, True)


async def lacking(client: AIOKafkaClient, acls: list[Acl]) -> list[str]:
    """Names each missing right, as in "Write on topic goalguard-events".

    Kafka lists no rights for a topic that is missing or hidden, so those are left out. For a group or a transactional
    id it shows only whether the user has any right at all.
    """
    answer = await ask(client, _RightsRequest([acl.name for acl in acls if acl.resource == "topic"]))
    granted = {name: bits for error, name, _, _, bits in answer.topics if not error}
    missing = []
    for acl in acls:
        operations = []
        if acl.resource != "topic":
            if await _is_refused(client, acl):
                operations = acl.operations[:1]
        elif acl.name in granted:
            operations = [operation for operation in acl.operations if not granted[acl.name] & 1 << _BITS[operation]]
        if operations:
            missing.append(f"{' and '.join(operations)} on {acl.resource} {acl.name}{'*' * (acl.pattern != 'literal')}")
    return missing


async def _is_refused(client: AIOKafkaClient, acl: Acl) -> bool:
    """Asks who coordinates the group or transactional id, which Kafka tells only a user who has a right to it."""
    name = acl.name
    if acl.pattern == "prefixed":
        name += "0"  # any name under the prefix will do
    found = await ask(client, FindCoordinatorRequest(name, _COORDINATORS[acl.resource]))
    return found.error_code in _REFUSALS
