"""Every model call that a session causes is checked and charged. The totals are compared with what the mock served."""

import itertools

import pytest

from goalguard.demo.model import Reply, say, tool
from tests.harness.desk import each_round, step

REVIEW = [{"insert": [{"id": "auto-review", "name": "@deepseek-ai/dsh-experimental-auto-review"}]}]
TITLES = [{"id": "session-title-llm", "disabled": False}]  # on in the web profile
ENDLESS_RETRIES = [
    {"id": "llm-deepseek", "config": {"retryPolicy": {"mode": "always", "backoff": {"maxDelayMs": 500}}}}
]


@pytest.fixture(scope="module")
def desk_options():
    return {"patches": [REVIEW, TITLES, ENDLESS_RETRIES], "labels": {"team": "search"}}


@pytest.fixture
def served(desk):
    """The tokens of every request since the test began, whether or not it named a session."""
    before = len(desk.rig.calls)
    return lambda: sum(call.reply.tokens for call in desk.rig.calls[before:] if call.reply.status == 200)


def searches(count):
    return Reply(tools=[("web_search", {"queries": [f"{n}-{q}" for q in range(4)]}) for n in range(count)])


def searching(replies):
    script = each_round(replies)
    return lambda call: say("A page", input_tokens=20_000, output_tokens=500) if call.is_search else script(call)


def stopped(chat, code):
    chat.until(f"block:{code}")
    chat.rest()


def test_searches_titles_and_steps_add_up_to_what_was_served(desk, limits, served):
    limits(maxGoalRounds=1)
    chat = desk.goal(searching(lambda n: [searches(2), say("found")]))
    stopped(chat, "round-budget")
    assert sum(call.is_search for call in desk.rig.calls) == 8
    assert any(call.reply.text == "A title" for call in chat.calls)
    assert chat.charged() == served() > 164_000
    assert chat.charged(estimated=True) == 0


def test_searches_stop_at_the_limit(desk, limits, served):
    limits(maxTokens=10_000)
    chat = desk.goal(searching(lambda n: [searches(3), say("found")]))
    stopped(chat, "token-budget")
    assert chat.charged() == served()
    assert served() // 20_500 == 4, "only the first tool call's queries ran"


def test_cut_and_empty_streams_are_charged_what_the_provider_announced(desk, limits, served):
    limits(maxGoalRounds=1)
    big = {"input_tokens": 100_000, "cache_read_tokens": 300_000}
    cut = say("x" * 45, cut=True, **big)
    replies = iter([cut, Reply(status=500), Reply(**big), step(1, **big), cut, say("done", **big)])
    chat = desk.goal(lambda call: next(replies))
    stopped(chat, "round-budget")
    assert chat.charged() == served() > 2_000_000
    assert chat.charged(estimated=True) == 20, "the output of the two cut streams"


def test_retries_stop_at_the_limit(desk, limits, served):
    limits(maxTokens=100_000)
    chat = desk.goal(lambda call: Reply(input_tokens=60_000, output_tokens=0))
    stopped(chat, "token-budget")
    assert served() // 60_000 == 2
    assert chat.charged() == served()
    assert chat.changes == ["create", "block:token-budget"]


def test_auto_review_is_checked_and_charged(desk, limits, served):
    limits(maxTokens=10_000)
    numbers = itertools.count()
    chat = desk.chat(lambda call: Reply(tools=[*step(next(numbers)).tools, *tool("get_goal").tools * 4]))
    desk.untooled = lambda call: say('{"risk":"low","decision":"allow"}', input_tokens=4_000, output_tokens=0)
    chat.press("preset", "auto")
    chat.command("/goal Get the build green")
    stopped(chat, "token-budget")
    assert served() // 4_000 == 3
    assert chat.charged() == served()


def test_nothing_is_compacted_under_a_halt(desk, guard):
    chat = desk.chat(lambda call: say("long " * 2_000))
    chat.ask("one")
    chat.ask("two")
    halt = guard.api("POST", "/halts", json={"labels": {"team": "search"}, "reason": "drill"}).json()["halt"]
    try:
        chat.wait(lambda: "halt" in chat.command("/guard"))
        calls = len(chat.calls)
        chat.command("/compact")
        assert len(chat.calls) == calls
        chat.told("(halted)")
    finally:
        guard.api("POST", f"/halts/{halt['id']}/release", json={"reason": "over"}).raise_for_status()
