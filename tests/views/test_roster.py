"""Who is connected, from presence records and control entries alone."""

import asyncio
from importlib.metadata import version

import pytest

from goalguard.clock import now_ms
from goalguard.control import History
from goalguard.views import instances, slices
from goalguard.views import roster as module
from goalguard.views.roster import Roster
from goalguard_schemas.control import TokenIssued, TokenRevoked
from goalguard_schemas.fleet import Presence
from goalguard_schemas.wire import Hello

HELLO = Hello(connector=version("goalguard"))
NOW = now_ms()


def record(name, *, gateway="a", s=0, connections=1, synced=0, hello=HELLO, repos=(), old=False, **labels):
    """`s` is seconds from now. An `old` record is from a gateway of release 0.2."""
    fields = {"connections": connections, "synced": synced, "hello": hello, "repos": repos, "labels": labels}
    run = None if old else f"run-{gateway}"
    return Presence(key=f"{name}/{gateway}", instance=name, at=NOW + 1000 * s, run=run, **fields).to_json()


def heartbeat(gateway, s):
    return record(f"probe.{gateway}", gateway=gateway, s=s, hello=None)


@pytest.fixture
def history():
    return History()


@pytest.fixture
async def roster(history):
    made = Roster(history)
    await made.load([])
    return made


async def states(roster, **within):
    return {row.instance: row.state for row in (await instances.page(roster, within, None)).rows}


async def test_runners_that_have_left_never_push_out_a_connected_host(roster, monkeypatch):
    monkeypatch.setattr(module, "MAX_OFFLINE", 20)
    await roster.take(record(f"host-{n}", s=-999, team=f"t{n % 2}") for n in range(30))
    for n in range(100):
        name = f"runner-{n}"
        enrolled = record(name, gateway="enrolled", s=n - 100, connections=0, hello=None, team="t0")
        await roster.take([enrolled, record(name, team="t0"), record(name, s=n - 100, connections=0, team="t0")])
    everyone, team = await instances.page(roster, {}, 2), await instances.page(roster, {"team": "t1"}, 2, 1)
    assert (everyone.counts["online"], everyone.counts["quiet"], team.total) == (30, 20, 15)
    assert [row.instance for row in everyone.rows + team.rows] == ["runner-99", "runner-98", "host-11", "host-13"]
    by_name = await instances.page(roster, {}, 2, 1, "quiet", "team=t0 runner", "name")
    assert (by_name.total, [row.instance for row in by_name.rows]) == (20, ["runner-81", "runner-82"])


async def test_the_hosts_of_a_killed_gateway_go_offline_unless_they_have_moved(roster):
    await roster.take([record("stays"), record("moves", gateway="b"), record("lost", gateway="b"), heartbeat("b", 5)])
    await roster.take([record("old", gateway="c", old=True), record("moves", s=8, synced=7)])
    await roster.take(heartbeat("a", s) for s in (10, 20, 30))
    assert set(roster.online) == {"stays", "moves", "lost", "old"}
    await roster.take([heartbeat("a", 40)])
    assert await states(roster) == {"lost": "quiet", "moves": "online", "stays": "online", "old": "online"}
    members = {member.instance: member for member in await roster.members({})}
    assert (members["lost"].heard, members["moves"].synced) == (NOW + 5000, 7)
    await roster.take(heartbeat("a", s) for s in (50, 60, 70, 80))
    assert set(roster.online) == {"stays", "moves"}


async def test_an_outage_of_kafka_takes_nobody_offline(roster):
    await roster.take([record("host", gateway="b"), heartbeat("a", 1), heartbeat("b", 2)])
    await roster.take([heartbeat("a", 600), heartbeat("b", 605), heartbeat("a", 610)])
    assert set(roster.online) == {"host"}


async def test_a_new_gateway_believes_old_records_only_if_their_gateway_lives(history):
    roster = Roster(history)
    await roster.load([record("here", s=-9000), record("gone", gateway="b", s=-9000), heartbeat("a", 3600)])
    assert await states(roster) == {"gone": "quiet", "here": "online"}


async def test_a_halt_of_a_repository_waits_only_for_the_processes_that_work_on_it(roster):
    await roster.take([record("host", repos=("api",)), record("host", gateway="b"), record("other", repos=("web",))])
    await roster.take([record("fixed", repos=("api",), repo="web")])
    waiting = asyncio.create_task(roster.until_synced({"repo": "api"}, 5, 60_000))
    await asyncio.sleep(2 * module.POLL_S)
    assert not waiting.done()
    await roster.take([record("host", repos=("api",), synced=5)])
    assert [(member.instance, member.synced) for member in await waiting] == [("host", 5)]
    assert list(await roster.within({"repo": "web"})) == ["fixed"]


async def test_a_host_that_an_admin_enrolled_is_listed_until_its_token_ends(roster, history):
    audited = {"who": "ops", "at": NOW, "reason": ""}
    for name, expires in (("waits", None), ("expired", NOW), ("revoked", None), ("connects", None)):
        token = TokenIssued(
            id=name, token=f"t-{name}", role="instance", name=name, labels={}, expires=expires, **audited
        )
        history.add(history.version + 1, token)
    assert set(await states(roster)) == {"waits", "revoked", "connects"}
    await roster.take([record("connects")])
    for name in ("revoked", "connects"):
        history.add(history.version + 1, TokenRevoked(id=f"end-{name}", token=f"t-{name}", **audited))
    assert await states(roster) == {"waits": "quiet", "connects": "online"}


async def test_a_page_reads_only_its_own_rows_and_a_search_lets_other_work_run(roster, monkeypatch):
    await roster.take(record(f"host-{n}", team="a") for n in range(10 * slices.SLICE))
    monkeypatch.setattr(slices, "WORK_S", -1)
    read, note = [], instances._note
    monkeypatch.setattr(instances, "_note", lambda member: read.append(member) or note(member))
    assert (await instances.page(roster, {"team": "a"}, 6)).total == 10 * slices.SLICE
    assert len(read) == 6
    searching = asyncio.create_task(instances.page(roster, {}, 6, text="host"))
    while len(read) == 6:
        await asyncio.sleep(0)
    assert len(read) == 6 + slices.SLICE
    assert (await searching).total == 10 * slices.SLICE
