"""Seeded random stories. A failure names its seed in the test id."""

import random
from collections import defaultdict, deque

import pytest

from goalguard.guard import rows
from goalguard.guard import step as guard
from goalguard.guard.rules.quiescence import MAX_RUNS
from goalguard.ledger import state as pools
from goalguard.ledger import step as ledger
from goalguard.simulation import Simulation
from goalguard_schemas.decisions import Answer
from goalguard_schemas.events import Lease, Tick
from goalguard_schemas.ledger import Claim, Spend
from tests.core.story import Story

SEEDS = range(10)
LIMIT = 400_000
POLICY = (
    "policy {limits: {maxBarrenRounds: 3, maxRepeatedRounds: 3, maxTokens: 150000, maxDeferMs: 20000}, budgets: ["
    f"{{name: all, window: month, maxTokens: {LIMIT}}}, {{name: own, per: instance, window: month, maxUsd: 9}}]}}"
)


def next_line(dice, story):
    name = dice.choice("abcd")
    host = story.hosts.get(name)
    if host is None or host.goal is None or host.goal["phase"] == "complete":
        return f"@{name} goal"
    usage = f"input={dice.randint(1, 9)}k read={dice.randint(0, 9)}k"
    lines = ["heartbeat", "wait 10s", f"resend last={dice.randint(1, 5)}", "person types", "person pauses"]
    lines += [f"set jobs={dice.choice(['[]', '[]', '[j1]', '[j2]'])}"]
    lines += ["offline"] if host.online else ["online", "online keep=last"] * 4
    if not host.gate and host.online:
        lines += [f"round edit-# {usage}"] * 6 + [f"round same {usage}", "round", f"call {usage}", "restart"]
    if not host.goal["armed"]:
        lines += ["person resumes"] * 2
    return f"@{name} {dice.choice(lines)}"


def tell(seed, *, story=None, between=lambda story: None):
    dice, story = random.Random(seed), story or Story()
    story.spent = defaultdict(int)
    story.run(POLICY)
    for _ in range(150):
        before = {name: (host.meters, host.tokens) for name, host in story.hosts.items()}
        story.run(next_line(dice, story))
        between(story)
        for name, host in story.hosts.items():
            meters, tokens = before.get(name, (1, 0))
            story.spent[name] += host.tokens - tokens if host.meters == meters else 0
    for name in story.hosts:
        story.run(f"@{name} online")
    story.run("sleep 1m")  # what is spent from an ample share is booked by the end of its lease
    return story


def assert_exact(story):
    spend = {}
    for record in story.produced:
        if isinstance(record, Spend):
            spend[record.key] = max(spend.get(record.key, 0), sum(record.tokens))
    totals = {session.instance: session.tokens.total.tokens for session in story.simulation.sessions.values()}
    assert totals == story.spent
    assert sum(spend.values()) == story.simulation.pools["all/"].totals.booked.tokens == sum(story.spent.values()) > 0


@pytest.mark.parametrize("seed", SEEDS)
def test_every_token_is_counted_once_and_the_books_balance(seed):
    def balance(story):
        for pool in story.simulation.pools.values():
            accounts = pool.accounts.values()
            assert pool.totals.leased.tokens == sum(account.leased.tokens for account in accounts)
            assert pool.totals.wanting == sum(account.want is not None for account in accounts)
            assert set(pool.queue) == {account.session for account in accounts if account.room != "yes"}

    assert_exact(tell(seed, between=balance))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_tables_hold_all_that_a_step_needs(seed):
    plain = tell(seed)
    reloaded = tell(seed, between=lambda story: story.do_failover())
    assert reloaded.produced == plain.produced


@pytest.mark.parametrize("seed", SEEDS)
def test_a_person_is_never_overruled(seed):
    story = Story()
    feed = story.simulation.feed

    def watched(event):
        produced = feed(event)
        for answer in (record for record in produced if isinstance(record, Answer) and record.decision):
            session = story.simulation.sessions[answer.key]
            goal = session.report.goal
            theirs = goal.phase == "paused" and not goal.held and not session.goal.pause_before_restart
            aimed = answer.gate is None and answer.decision.revision == goal.revision
            assert not (theirs and aimed), answer
        return produced

    story.simulation.feed = watched
    tell(seed, story=story)
    assert any(isinstance(record, Answer) and record.decision for record in story.produced)


class Crashing(Simulation):
    """Hops between the two steps that lag, and that send a stretch again, as a worker's successor does."""

    def __init__(self, seed):
        super().__init__()
        self.dice, self.hops, self.past = random.Random(seed), deque(), []

    def _run(self, first, *, to_ledger):
        produced = self.step(first, to_ledger)
        if self.dice.random() < 0.1:
            self.hops.extend(self.past[-self.dice.randint(1, 12) :])
        return produced + self.drain(until=self.dice.randint(0, 6))

    def drain(self, until=0):
        produced = []
        while len(self.hops) > until:
            record = self.hops.popleft()
            produced += self.step(record, isinstance(record, Claim))
        return produced

    def step(self, record, to_ledger):
        core, table = (ledger, self.pools) if to_ledger else (guard, self.sessions)
        table[record.key], outputs = core.step(table.get(record.key), record, self.history)
        self._arm(to_ledger, record.key, core.wake_at(table[record.key]))
        hops = [output for output in outputs if isinstance(output, Claim | Lease)]
        self.hops += hops
        self.past += hops
        return list(outputs)


@pytest.mark.parametrize("seed", SEEDS)
def test_late_and_repeated_claims_and_leases_lose_nothing_and_strand_no_gate(seed):
    story = Story()
    story.simulation = Crashing(seed)
    story.history = story.simulation.history
    tell(seed, story=story)
    story.run("grant all/ tokens=100M")
    for _ in range(3):
        story.run("wait 5s")
        while story.simulation.hops:
            story.deliver(story.simulation.drain())
    assert_exact(story)
    for host in story.hosts.values():
        assert host.goal.get("held") not in ("budget-wait", "shared-budget")
        assert host.gate is None or (host.gate["kind"] == "round" and not host.goal["armed"])


def test_twenty_sessions_at_once_are_handed_no_more_than_is_left():
    story = Story()
    story.run("policy budgets: [{name: all, window: day, maxTokens: 700000}]")
    for line in ("spend input=30k", "goal", "round edit"):
        for n in range(20):
            story.run(f"@h{n} {line}")
    assert story.simulation.pools["all/"].totals.leased.tokens == 90_000
    assert sum(host.goal["rounds"] for host in story.hosts.values()) == 3


def test_a_record_stays_bounded():
    story = Story()
    story.run("goal")
    for n in range(300):
        story.run(f"round {' '.join(f'call-{n}-{i}' for i in range(32))} model=lab/m{n} input=1k")
        story.run(f"run r{n} settled")
        if n % 5 == 4:
            story.run("restart")
            story.run("person resumes")
    [session] = story.simulation.sessions.values()
    assert (
        len(session.background.runs),
        len(session.tokens.meters),
        session.rounds.recent_fingerprints.count(";"),
    ) == (
        MAX_RUNS,
        32,
        20,
    )
    assert len(session.tokens.slices) <= 32
    assert len(rows.dump(session)) < 50_000
    assert session.tokens.total.tokens == 300_000
    story.run("model completes")
    denial = story.produced[-1].decision.message
    assert denial.count("run_id r") == 20
    assert "- and 236 more" in denial


def test_a_denial_that_lists_every_run_speaks_of_no_more():
    story = Story()
    story.run("goal")
    for n in range(20):
        story.run(f"run r{n} settled")
    story.run("ask completion")
    assert " more" not in story.produced[-1].decision.message


def test_a_pool_writes_only_the_rows_that_changed_and_deletes_all_when_it_expires():
    story = Story()
    story.run("policy budgets: [{name: all, window: day, maxTokens: 700000}]")
    story.run("@a spend input=1k")
    story.run("@b goal")
    first, second = (record for record in story.produced if isinstance(record, Claim))

    def rows_after(record, pool):
        after, _ = ledger.step(pool, record, story.history)
        return after, {key: row is not None for key, row in pools.take_changed_rows(after or pool)}

    def tick(ms):
        return Tick(key="all/", received=story.now + ms, control=1)

    a, b = "all/\na/main/1", "all/\nb/main/1"
    pool, rows = rows_after(first, None)
    assert rows == {"all/": True, a: True}
    assert rows_after(second, pool)[1] == {"all/": True, b: True}
    assert rows_after(tick(59_999), pool)[1] == {"all/": True}
    for seconds in (70, 80, 90):
        assert rows_after(tick(seconds * 1000), pool)[1] == {"all/": True, b: True}
    for hours in range(1, 24):
        rows_after(tick(hours * 3_600_000), pool)
    assert rows_after(tick(86_399_999), pool)[1] == {"all/": True}
    assert rows_after(tick(86_400_000), pool) == (None, {"all/": False, a: False, b: False})
    assert ledger.step(None, tick(0), story.history) == (None, [])


def test_a_meter_forgets_no_model_and_takes_no_more_than_its_bound():
    story = Story()
    story.run("goal")
    for n in range(70):
        story.host.level["usage"] = {}  # no connector drops a model, but another producer might
        story.run(f"spend model=lab/m{n} input=1k")
        [session] = story.simulation.sessions.values()
        assert len(session.tokens.slices) <= 32
    story.run("spend model=lab/m0 input=3k")
    assert (len(session.tokens.meters["m1"].usage), session.tokens.total.tokens) == (64, 66_000)


def test_the_oldest_meter_makes_room_and_its_resent_reports_are_not_charged_again():
    story = Story()
    story.run("spend input=1k")
    first = story.host.sent[-1]
    story.run("restart times=32")
    story.host.send(*first)
    [session] = story.simulation.sessions.values()
    assert (list(session.tokens.meters), session.tokens.total.tokens) == ([f"m{n}" for n in range(2, 34)], 1000)
