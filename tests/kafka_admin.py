"""Changes to a real Kafka that are in force when the call returns.

Kafka's controller confirms a change before the broker has applied it. On a busy machine the next request often comes
first, and finds a deleted topic still there or a setting still as it was. So each change here is read back.
"""

from contextlib import asynccontextmanager

from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource
from aiokafka.protocol.admin import CreateAclsRequest, DescribeAclsRequest

from goalguard.kafka.connection import ask, client_options, connected
from tests.polling import until

APPLIED_WITHIN_S = 120

# Kafka's codes for ResourceType, PatternType, AclOperation and AclPermissionType.
_RESOURCES = {"topic": 2, "group": 3, "transactional-id": 5}
_PATTERNS = {"literal": 3, "prefixed": 4}
_OPERATIONS = {"Read": 3, "Write": 4, "Describe": 8, "DescribeConfigs": 10}
_ALLOW = 3


@asynccontextmanager
async def admin_client(settings):
    admin = AIOKafkaAdminClient(**client_options(settings))
    await admin.start()
    try:
        yield admin
    finally:
        await admin.close()


async def create_topics(settings, partitions):
    """Makes each topic in `partitions` with that many, and with none of goalguard's settings."""
    wanted = {topic.name(settings.prefix): count for topic, count in partitions.items()}

    async def are_listed():
        return wanted.keys() <= set(await admin.list_topics())

    async with admin_client(settings) as admin:
        await admin.create_topics([NewTopic(name, count, 1) for name, count in wanted.items()])
        await until(are_listed, "the new topics", timeout_s=APPLIED_WITHIN_S)


async def delete_topics(settings, topics):
    """A topic that is missing, or that this user may not delete, is passed over."""

    async def are_gone():
        return deleted.isdisjoint(await admin.list_topics())

    async with admin_client(settings) as admin:
        answer = await admin.delete_topics([topic.name(settings.prefix) for topic in topics])
        deleted = {name for name, error_code in answer.topic_error_codes if not error_code}
        await until(are_gone, "the topics to be gone", timeout_s=APPLIED_WITHIN_S)


async def configure(settings, topic, changes):
    """Gives the topic goalguard's settings, with these changes."""
    resource = ConfigResource("topic", topic.name(settings.prefix), topic.config | changes)

    async def are_in_force():
        [answer] = await admin.describe_configs([resource])
        [described] = answer.to_object()["resources"]
        return changes.items() <= {
            (entry["config_names"], entry["config_value"]) for entry in described["config_entries"]
        }

    async with admin_client(settings) as admin:
        await admin.alter_configs([resource])
        await until(are_in_force, "the topic's new settings", timeout_s=APPLIED_WITHIN_S)


async def grant(settings, acls):
    """Takes ACLs as `goalguard topics plan --json` prints them."""

    async def last_is_listed():  # a broker applies changes in order
        return (await ask(client, DescribeAclsRequest(*right))).resources

    async with connected(settings) as client:
        for acl in acls:
            resource = _RESOURCES[acl["resource"]], acl["name"], _PATTERNS[acl["pattern"]]
            for operation in acl["operations"]:
                right = *resource, acl["principal"], "*", _OPERATIONS[operation], _ALLOW
                answer = await ask(client, CreateAclsRequest(*right))
                assert answer.creation_responses[0][0] == 0
        await until(last_is_listed, "the new ACLs", timeout_s=APPLIED_WITHIN_S)
