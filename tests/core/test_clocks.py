"""Clocks that are ahead, behind or stepped, in the ledger's step and in the guard's."""

import pytest

from goalguard.guard.rules.budgets import LEDGER_WAIT_MS
from goalguard.guard.state import SESSION_MS
from goalguard.guard.status import status_of
from goalguard.ledger.pool_clock import SETTLE_MS
from goalguard.ledger.state import restore, take_changed_rows
from goalguard.ledger.windows import DAY, HOUR, MINUTE
from goalguard_schemas.events import CLOCK_STEP_MS, Tick
from tests.core.test_holds import Lagging
from tests.core.test_ledger import MIDNIGHT, Ledger

NOON = MIDNIGHT + 12 * HOUR
ERRORS = [3 * MINUTE, 2 * HOUR, 3 * DAY, 400 * DAY]


def at_noon():
    ledger = Ledger(max_tokens=1000)
    ledger.now = NOON
    ledger.claim("early", spent=100)
    return ledger


def tick(story):
    return story.feed(Tick(key=story.host.key, received=story.now, control=story.history.version))


@pytest.mark.parametrize("error", ERRORS)
def test_a_claim_from_the_future_stalls_no_other_session_and_its_spend_counts_today(error):
    ledger = at_noon()
    ledger.now += error
    ledger.claim("ahead", 10, spent=20)
    ledger.now = NOON + 1000
    lease = ledger.claim("right", 10)["right"]
    assert (lease.room, lease.expires) == ("yes", ledger.now + MINUTE)
    assert lease.up_to.tokens >= 10
    ledger.tick()  # the worker sends one as soon as it finds the pool ahead
    assert (ledger.pool.totals.now, ledger.balance().spent.tokens) == (ledger.now, 120)
    assert ledger.balance(ledger.now + DAY).spent.tokens == 0


@pytest.mark.parametrize("error", ERRORS)
def test_a_machine_whose_clock_jumps_ahead_and_back_forgets_nothing(error):
    ledger = at_noon()
    ledger.tick(error)
    ledger.claim("during", spent=20)
    ledger.tick(-error)
    assert ledger.balance().spent.tokens == 120


@pytest.mark.parametrize("error", ERRORS[1:])
def test_spend_while_a_machines_clock_was_behind_counts_today_once_it_is_put_right(error):
    ledger = at_noon()
    ledger.tick(-error)
    assert ledger.claim("during", 10, spent=20)["during"].room == "yes"
    ledger.tick(error + MINUTE)
    assert ledger.balance().spent.tokens == 120


def test_a_lease_from_a_pool_that_is_ahead_opens_the_gate():
    story = Lagging().play("goal")
    story.pool.totals.now += 2 * HOUR
    assert story.play("set busy=false", "ask call").gates_answered() == [3]
    assert story.session.now == story.now


def test_a_session_that_was_ahead_gets_leases_again_after_a_tick():
    story = Lagging().play("heartbeat")
    story.now += 2 * HOUR
    story.play("goal", "set busy=false")
    story.now -= 2 * HOUR
    tick(story)
    story.leases.clear()
    assert story.play("ask call").gates_answered() == [4]
    assert story.session.now == story.now


def test_a_gate_that_the_ledger_leaves_open_becomes_a_wait_with_its_reason_and_then_goes_on():
    story = Lagging().play("goal", "ask call")
    assert story.session.wake == story.now + LEDGER_WAIT_MS
    story.now += LEDGER_WAIT_MS - 1
    assert tick(story) == []
    story.now += 1
    [answer] = tick(story)
    assert (answer.gate, answer.decision.action, answer.decision.code) == (2, "pause", "budget-wait")
    assert "has not answered" in answer.decision.message
    shown = status_of(story.session, story.history)
    assert (shown.state, shown.wait.since) == ("waiting", story.now - LEDGER_WAIT_MS)
    assert [answer.decision.action for answer in story.feed(story.leases[0])] == ["allow"]


def test_a_hosts_clock_cannot_date_spend_before_its_last_report():
    story = Lagging().play("goal")
    story.host.online = False
    story.play("spend input=30k")
    [(_, report)] = story.host.outbox
    story.host.send(story.now - 2 * DAY, report)
    assert (story.claims[-1].at, story.pool.totals.booked.tokens) == (story.now, 30_000)


def ahead_and_back(*lines, error=2 * DAY):
    """A session that did this while the clock was ahead, just after the tick that puts it right."""
    story = Lagging()
    story.now += error
    story.play(*lines)
    story.now -= error
    tick(story)
    return story


def test_spend_after_a_clock_was_put_right_is_dated_now():
    story = ahead_and_back("goal", "spend input=1k")
    story.host.minted -= 2 * DAY  # the host's own clock is monotonic
    story.play("spend input=30k")
    assert story.claims[-1].at == story.now


def test_no_time_in_a_session_stays_ahead_after_a_clock_was_put_right():
    story = ahead_and_back("goal", "set jobs=[build]", "connector pauses jobs-pending", "ask call", "spend input=1k")
    session = story.session
    [share], [meter] = session.shares.values(), session.tokens.meters.values()
    times = session.at, session.last_report_at, meter.at, session.background.waiting_since, session.ledger_asked_at
    assert set(times) == {story.now}
    assert max(share.refused_at, share.refreshed, share.owed_at, session.tokens.evicted_until) <= story.now
    assert session.wake == story.now + LEDGER_WAIT_MS


def test_a_late_tick_or_report_sets_no_session_back():
    story = Lagging().play("goal")
    present = story.now
    story.now -= CLOCK_STEP_MS
    tick(story)
    story.now -= DAY
    story.host.minted -= 2 * DAY
    story.play("heartbeat")
    assert story.session.now == present


def test_a_silent_session_outlives_a_jump_of_the_clock_by_some_hours():
    story = Lagging().play("heartbeat")
    assert story.session.wake == story.now + SESSION_MS
    story.now += 400 * DAY
    tick(story)
    assert story.session.wake == story.now + SETTLE_MS
    story.now += SETTLE_MS
    tick(story)
    assert story.session is None


def test_a_lease_that_was_given_while_the_clock_was_ahead_lasts_no_longer_for_it():
    ledger = at_noon()
    ledger.now += 3 * DAY
    ledger.claim("ahead", 10)
    ledger.pool.touched.clear()  # as a snapshot does
    ledger.tick(-3 * DAY)
    assert ledger.pool.accounts["ahead"].expires == ledger.now + MINUTE
    stored = dict(take_changed_rows(ledger.pool))
    assert restore(stored)["b/"].accounts["ahead"].seen == ledger.now


def test_spend_that_is_moved_to_the_present_stays_in_its_hour():
    ledger = Ledger(max_tokens=1000, window="hour")
    ledger.now = NOON + 59 * MINUTE + 3 * DAY
    ledger.claim("ahead", spent=20)
    ledger.tick(-3 * DAY)
    assert (ledger.balance().spent.tokens, ledger.balance(NOON + HOUR).spent.tokens) == (20, 0)


def test_days_with_the_machine_off_are_not_taken_for_the_end_of_an_earlier_step_back():
    ledger = at_noon()
    ledger.tick(-3 * MINUTE)
    ledger.claim("before", spent=20)
    ledger.tick(3 * DAY)
    assert ledger.balance().spent.tokens == 0


def test_a_ledger_that_answered_has_its_whole_time_again_at_the_next_gate():
    story = Lagging().play("goal", "ask call")
    assert story.gates_answered() == [2]
    story.now += 10 * MINUTE
    story.play("ask call")
    assert story.session.wake == story.now + LEDGER_WAIT_MS
    assert status_of(story.session, story.history).state == "running"


def test_a_goal_that_was_paused_for_a_silent_ledger_goes_on_when_it_answers():
    story = Lagging().play("goal", "ask round")
    story.now += LEDGER_WAIT_MS
    [answer] = tick(story)
    assert answer.decision.detail.startswith("all has not answered for 10 s.")
    story.host.hear(answer)
    story.now += LEDGER_WAIT_MS
    tick(story)
    shown = status_of(story.session, story.history)
    assert (shown.state, shown.code, shown.wait.since) == ("waiting", "budget-wait", story.now - LEDGER_WAIT_MS)
    assert [answer.decision.action for answer in story.feed(story.leases[0])] == ["resume"]
