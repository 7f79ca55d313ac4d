"""Calls whose price the harness's own count does not give. The connector and a replay of its log must agree."""

import itertools
import json

import pytest

from goalguard.demo.model import Reply, say, tool
from goalguard_schemas.ledger import Spend
from goalguard_schemas.topics import SPEND, TOPICS
from tests.harness.desk import each_round, step
from tests.replay.playing import log_of
from tests.replay.recording import replay

ZEROS = {"input_tokens": 0, "output_tokens": 0}


def replayed(desk, chat):
    return replay(log_of(desk.home / "sessions", chat.id))[0].result.totals.spent.tokens


def spends(chat):
    chat.charged()  # waits for the booking
    return list({spend.key: spend for spend in map(Spend.model_validate_json, chat._records(SPEND))}.values())


def test_a_provider_that_reports_zeros_is_stopped_by_an_estimate_that_replay_repeats(desk, limits):
    limits(maxTokens=50_000)
    numbers, chat = itertools.count(), desk.new_chat()
    desk.script = lambda call: step(next(numbers), text="读一下 🙂 the log, then `x[0] += 1`. " * 40, **ZEROS)
    chat.type("Get the build green")
    chat.told("(token-budget)")
    chat.rest()

    assert chat.charged() == chat.charged(estimated=True) == replayed(desk, chat)
    assert chat.charged() == pytest.approx(50_000, rel=0.25)
    prompts = [[call.body[part] for part in ("system", "tools", "messages")] for call in chat.calls]
    assert chat.charged() == pytest.approx(len(json.dumps(prompts, ensure_ascii=False)) / 3.5, rel=1 / 3)


def test_an_estimate_starts_from_the_last_count_and_follows_a_compaction(desk):
    chat = desk.new_chat()
    for text, usage in ("one", {"input_tokens": 9_000}), ("two", ZEROS):
        desk.script = lambda call, usage=usage: say("long " * 2_000, **usage)
        chat.ask(text)
    chat.rest()
    assert chat.charged(estimated=True) == pytest.approx(9_000 + 2_800 + 1_900, rel=0.1)

    desk.script = lambda call: say("In short: nothing.", **ZEROS)
    chat.command("/compact")
    chat.ask("three")
    chat.rest()

    assert replayed(desk, chat) == pytest.approx(chat.charged(), rel=0.1)  # no log has the request for the summary


def test_one_hour_cache_writes_and_the_provider_s_searches_are_charged(own_desk, limits):
    limits(maxGoalRounds=1)
    hour = {"cache_creation": {"ephemeral_1h_input_tokens": 100_000}}
    replies = [tool("web_search", queries=["one"]), say("ok", cache_write_tokens=100_000, more_usage=hour, **ZEROS)]
    script = each_round(lambda n: replies)
    page = say(
        "A page", input_tokens=1_000, output_tokens=0, more_usage={"server_tool_use": {"web_search_requests": 3}}
    )
    search = [{"id": "web-search-deepseek", "config": {"model": "claude-haiku-4-5"}}]
    with own_desk(model="claude-sonnet-4-5", patches=[search]) as desk:
        chat = desk.goal(lambda call: page if call.is_search else script(call))
        chat.until("block:round-budget")
        chat.rest()

        cost = {(spend.model.partition("/")[2], spend.tokens[3]): spend.picos for spend in spends(chat)}
    assert cost["claude-sonnet-4-5", 100_000] == 600 * 10**9
    assert cost["claude-haiku-4-5", 0] == 31 * 10**9


def test_a_model_that_a_workflow_names_in_its_own_words_stays_on_the_host(desk, guard, limits):
    limits(maxGoalRounds=1, maxUsd=25)
    script = "await agent('a', {model: 'swordfish-4711'}); await agent('b', {model: 'deepseek-v4-pro'}); return 1"
    run = tool("workflow", script=script, meta={"name": "check", "description": "Checks"})
    chat = desk.chat(each_round(lambda n: [run, say("done")], lambda call: Reply(text="ok")))
    chat.allow_workflows()
    chat.command("/goal Get the build green")
    chat.until("block:round-budget")
    chat.rest()

    assert any(call.body["model"] == "swordfish-4711" for call in desk.rig.calls)
    models = {spend.model.partition("/")[2][:15] for spend in spends(chat)}
    assert "deepseek-v4-pro" in models and any(model.startswith("hash-") for model in models)
    assert not [topic for topic in TOPICS for record in guard.records(topic) if b"swordfish" in (record.value or b"")]
