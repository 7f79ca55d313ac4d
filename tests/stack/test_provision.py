import pytest

from goalguard.doctor import kafka as doctor
from goalguard.errors import UserError
from goalguard.kafka import provision
from goalguard.local.broker import cluster
from goalguard_schemas.topics import CONTROL, EVENTS, LEDGER, SPEND, TOPICS
from tests.kafka_admin import create_topics
from tests.services import PARTITIONS, fresh_settings, read_topic, remove, run, wait_for


@pytest.fixture
def empty(kafka):
    settings = fresh_settings(kafka)
    yield settings
    remove(settings)


async def test_created_topics_verify_and_a_second_run_changes_nothing(settings):
    assert await provision.verify(settings) == PARTITIONS
    assert await provision.create(settings) == []
    assert await read_topic(settings, EVENTS) == []


async def test_the_partition_count_cannot_be_changed(settings):
    with pytest.raises(UserError, match=f"have {PARTITIONS} partitions"):
        await provision.create(settings, PARTITIONS + 1)


async def test_missing_topics_follow_those_that_exist(empty):
    await create_topics(empty, {EVENTS: 2})
    assert len(await provision.create(empty)) == len(TOPICS) - 1
    assert await provision.verify(empty) == 2


async def test_one_check_lists_every_fault_of_layout(empty):
    made = {EVENTS: 2, SPEND: 2, LEDGER: 3, CONTROL: 2}
    await create_topics(empty, made)
    with pytest.raises(UserError) as raised:
        await provision.verify(empty)
    missing, ledger, control = str(raised.value).splitlines()
    assert {topic for topic in TOPICS if topic.name(empty.prefix) in missing} == set(TOPICS) - set(made)
    assert f"{empty.prefix}-ledger has 3 partitions and needs 2" in ledger
    assert f"{empty.prefix}-control has 2 partitions and needs 1" in control


async def test_more_copies_than_brokers_are_refused(empty):
    with pytest.raises(UserError, match="9 copies need 9 brokers"):
        await provision.create(empty, replication=9)


def test_on_three_brokers_the_topics_survive_the_loss_of_one(tmp_path):
    def faults(settings):
        return " ".join(finding.message for finding in run(doctor.check(settings, None)) if finding.status != "ok")

    brokers = cluster(tmp_path, 3)
    safe, fragile = (fresh_settings(",".join(broker.address for broker in brokers)) for _ in range(2))
    try:
        for broker in brokers:
            broker.start()
        for broker in brokers:
            broker.wait_ready()
        wait_for(lambda: "running: 3" in run(doctor.check(safe, None))[0].message, "three brokers")
        run(provision.create(safe, 1))
        run(provision.create(fragile, 1, replication=1))
        wait_for(lambda: not faults(safe), "every copy to be in sync")
        wait_for(lambda: "Use replication 3" in faults(fragile), "the warning")
        brokers[0].kill()
        assert run(provision.verify(safe)) == 1
        wait_for(lambda: "out of sync" in faults(safe), "new leaders")
        wait_for(lambda: "have no leader" in faults(fragile), "the lost partitions")
    finally:
        for broker in brokers:
            broker.kill()
