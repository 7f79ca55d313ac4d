import pytest
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from goalguard.errors import UserError
from goalguard.kafka import provision
from goalguard_schemas.topics import CONTROL, EVENTS, LEDGER, SPEND, TOPICS
from tests.services import PARTITIONS, fresh_settings, read_topic, remove


@pytest.fixture
def empty(kafka):
    settings = fresh_settings(kafka)
    yield settings
    remove(settings)


async def make_by_hand(settings, partitions):
    admin = AIOKafkaAdminClient(bootstrap_servers=settings.kafka)
    await admin.start()
    await admin.create_topics([NewTopic(topic.name(settings.prefix), count, 1) for topic, count in partitions.items()])
    while not {topic.name(settings.prefix) for topic in partitions} <= set(await admin.list_topics()):
        pass
    await admin.close()


async def test_created_topics_verify_and_a_second_run_changes_nothing(settings):
    assert await provision.verify(settings) == PARTITIONS
    assert await provision.create(settings) == []
    assert await read_topic(settings, EVENTS) == []


async def test_the_partition_count_cannot_be_changed(settings):
    with pytest.raises(UserError, match=f"have {PARTITIONS} partitions"):
        await provision.create(settings, PARTITIONS + 1)


async def test_missing_topics_follow_those_that_exist(empty):
    await make_by_hand(empty, {EVENTS: 2})
    assert len(await provision.create(empty)) == len(TOPICS) - 1
    assert await provision.verify(empty) == 2


async def test_one_check_lists_every_fault_of_layout(empty):
    made = {EVENTS: 2, SPEND: 2, LEDGER: 3, CONTROL: 2}
    await make_by_hand(empty, made)
    with pytest.raises(UserError) as raised:
        await provision.verify(empty)
    missing, ledger, control = str(raised.value).splitlines()
    assert {topic for topic in TOPICS if topic.name(empty.prefix) in missing} == set(TOPICS) - set(made)
    assert f"{empty.prefix}-ledger has 3 partitions and needs 2" in ledger
    assert f"{empty.prefix}-control has 2 partitions and needs 1" in control


async def test_more_copies_than_brokers_are_refused(empty):
    with pytest.raises(UserError, match="9 copies need 9 brokers"):
        await provision.create(empty, replication=9)
