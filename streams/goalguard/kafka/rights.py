"""Asks Kafka which of the planned ACLs the connected user lacks, without writing anything."""

from typing import Any

from aiokafka import AIOKafkaClient, errors
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.protocol.types import Array, Boolean, Int16, Int32, Schema, String

from goalguard.kafka.connection import ask
from goalguard.kafka.plan import Acl

_BITS = {"Read": 3, "Write": 4, "Describe": 8, "DescribeConfigs": 10}  # Kafka's AclOperation codes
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
    API_KEY = 3

    def __init__(self, topics: list[str]) -> None:
        self._topics = topics

    def build(self, struct: Any) -> Any:
        return struct(self._topics, False, False, True)


async def lacking(client: AIOKafkaClient, acls: list[Acl]) -> list[str]:
    """Each missing right in words. Kafka lists none for a topic that is missing or hidden, so those are left out.

    For groups and transactional ids it shows only whether the user has any right at all.
    """
    answer = await ask(client, _RightsRequest([acl.name for acl in acls if acl.resource == "topic"]))
    rights = {name: granted for code, name, _, _, granted in answer.topics if not code}
    missing = []
    for acl in acls:
        if acl.resource == "topic":
            operations = [op for op in acl.operations if acl.name in rights and not rights[acl.name] >> _BITS[op] & 1]
        else:
            name = acl.name + "0" * (acl.pattern == "prefixed")
            found = await ask(client, FindCoordinatorRequest(name, _COORDINATORS[acl.resource]))
            operations = acl.operations[:1] if found.error_code in _REFUSALS else []
        if operations:
            missing.append(f"{' and '.join(operations)} on {acl.resource} {acl.name}{'*' * (acl.pattern != 'literal')}")
    return missing
