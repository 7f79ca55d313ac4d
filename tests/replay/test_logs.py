"""The harness's own logs, written here by the real harness."""

import json
import random
import re
import shutil
import subprocess
import sys
import time

import pytest

from goalguard.demo.model import Reply, say, tool
from goalguard.errors import UserError
from goalguard.policy import files
from goalguard.policy.files import STARTER
from goalguard.replay import processes
from goalguard.replay.logs.lines import MAGIC
from goalguard.replay.source import Scope
from goalguard_schemas.events import EVENT
from goalguard_schemas.topics import EVENTS
from tests import services
from tests.harness.desk import Desk, bash, delegate, each_round, step
from tests.harness.rig import Rig
from tests.replay.playing import SECRET, UNCONFINED, log_of, notable, play, text_of, wait_for_a_job
from tests.replay.recording import imported, replay, what_if


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """The folder of logs, and the tokens that the model billed."""
    home, cwd, scripts = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("work"), []
    options = {"home": home, "cwd": cwd, "env": UNCONFINED}
    with Rig(lambda call: scripts[-1](call), **options) as rig:
        play(rig, scripts, "chatter", lambda n: [tool("get_goal")], cap=6)
        play(rig, scripts, "loop", lambda n: [tool("bash", command=f"echo {SECRET}", description=f"try {n}")], cap=8)
        wait_for_a_job(rig, scripts)
        done = lambda call: rig.update_goal("complete", "family")  # noqa: E731
        rounds = {1: [step(1)], 2: [delegate(SECRET), delegate(SECRET, "subagent_fork")], 3: [done]}
        play(rig, scripts, "family", rounds.get, cap=5, otherwise=lambda call: say(SECRET, input_tokens=50_000))
        replies = [*(step(n, input_tokens=10**6) for n in range(8)), say("Done."), step(9), say("Done.")]
        scripts.append(lambda call: replies.pop(0))
        for turns in (1, 2):
            rig.prompt(SECRET, "errand")
            rig.wait(lambda n=turns: len(rig.events("turn/end", "errand")) == n)
        calls = list(rig.calls)
    with Rig(lambda call: say("again", input_tokens=7_000), **options) as rig:
        rig.resume("chatter")
        rig.prompt("and now?", "chatter")
        rig.wait(lambda: rig.events("turn/end", "chatter"))
        calls += rig.calls
    return home / "sessions", calls


def test_a_newcomer_learns_what_the_starter_policy_would_have_done_and_no_text_gets_out(history, tmp_path):
    folder, calls = history

    result = services.cli("replay", folder, "--json", "--html", tmp_path / "report.html")

    decisions = [json.loads(line) for line in result.stdout.splitlines()]
    blocks = [(d["session"].split("/")[1], d["code"], d["round"]) for d in decisions if d["action"] == "block"]
    assert blocks == [("chatter", "no-progress", 3), ("loop", "repeating", 6)]
    assert "5 sessions with 4 goals, 2 completed" in result.stderr
    assert f"They spent {sum(call.reply.tokens for call in calls):,} tokens" in result.stderr
    assert "cannot know" in result.stderr and "Damaged" not in result.stderr
    written = result.stdout + result.stderr + (tmp_path / "report.html").read_text()
    assert SECRET.encode() in text_of(log_of(folder, "loop"))
    assert SECRET not in written + "".join(event.to_json().decode() for event in imported(folder))


def test_sessions_tried_apart_on_several_cores_give_what_they_give_side_by_side(history, tmp_path, monkeypatch):
    folder = shutil.copytree(history[0], tmp_path / "sessions")
    log_of(folder, "loop").write_bytes(log_of(folder, "loop").read_bytes()[:-9])

    def found(policy):
        outcome, decisions = what_if(folder, policy, tmp_path)
        totals, stories = outcome.result.totals, outcome.result.stories
        told = [(key, at, d.action, d.code, d.round) for key, at, d in decisions]
        return totals, [(story.session, story.spent) for story in stories], told, list(outcome.result.findings.damage)

    side_by_side = found(STARTER + "\nbudgets: [{name: none, match: {team: nobody}, window: day, maxTokens: 1}]")
    monkeypatch.setattr(processes, "BYTES_WORTH_A_PROCESS", {processes.START_METHOD: 1})

    assert found(STARTER) == side_by_side and all(side_by_side)


@pytest.mark.parametrize(
    "policy",
    [STARTER, "limits: {maxTokens: 60k}", "limits: {maxUsd: 0.5}", "limits: {maxGoalRounds: 3, maxDeferMs: 1s}"],
    ids=["starter", "tokens", "dollars", "rounds"],
)
def test_leaving_out_reports_that_can_change_nothing_changes_nothing(history, tmp_path, policy):
    def found(**options):
        outcome, decisions = what_if(history[0], policy, tmp_path, **options)
        return outcome.result.totals, [(key, at, d.model_dump(exclude={"id"})) for key, at, d in decisions]

    assert found() == found(html=tmp_path / "report.html")  # a chart needs every report


def test_a_call_that_is_left_out_keeps_the_price_of_its_own_time(tmp_path):
    peak_ends = 1_799_056_800_000  # 10:00 UTC on a Monday
    message = {"source": {"provider": "deepseek-official", "model": "deepseek-v4-pro"}}
    reply = {"type": "assistant/message", "data": {"message": message, "usage": {"inputTokens": 10**6}}}
    rows = [{"type": "session", "version": 4, "id": "s", "createdAt": peak_ends - 9}]
    rows += [reply | {"time": peak_ends + ms} for ms in (-3, -2, -1, 0, 1)]
    (tmp_path / "s.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    assert replay(tmp_path / "s.jsonl")[0].result.totals.spent.picos == (3 * 132 + 2 * 66) * 10**10


def test_a_goal_that_stood_still_for_longer_than_the_guard_remembers_keeps_all_its_spend(history, tmp_path):
    rows = [json.loads(line) for line in text_of(log_of(history[0], "loop")).splitlines()]
    replies = [number for number, row in enumerate(rows) if row["type"] == "assistant/message"]
    for row in rows[replies[5] :]:
        row["time"] += 30 * 86_400_000
    (tmp_path / "s.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    late, prompt = (
        what_if(path, "", tmp_path)[0].result for path in (tmp_path / "s.jsonl", log_of(history[0], "loop"))
    )

    assert late.totals.spent.tokens == prompt.totals.spent.tokens == 110 * len(replies)
    assert late.stories[0].spent.tokens == prompt.stories[0].spent.tokens


# What Windows lacks is taken away, and the logs are made to seem large enough for several processes.
AS_ON_WINDOWS = """
import os, sys
import subprocess, asyncio, multiprocessing.popen_spawn_posix  # on Windows these have their own ways
sys.modules.update(dict.fromkeys(["fcntl", "resource", "pwd", "grp", "termios"]))
for name in ("pread", "fork", "getuid", "killpg", "sched_getaffinity"):
    vars(os).pop(name, None)
from goalguard.replay import processes
processes.START_METHOD, processes.BYTES_WORTH_A_PROCESS = "spawn", {"spawn": 1}
from goalguard.cli.main import main
main()
"""


def test_it_needs_nothing_that_only_unix_has(history, tmp_path):
    (tmp_path / "policy.yml").write_text("budgets: [{name: all, window: month, maxTokens: 100k}]")
    command = [sys.executable, "-c", AS_ON_WINDOWS, "replay", history[0], "--policy", tmp_path / "policy.yml"]

    result = subprocess.run([*command, "--html", tmp_path / "report.html"], capture_output=True, text=True, timeout=120)

    assert result.returncode == 0 and "block shared-budget" in result.stdout, result.stderr


def test_a_long_turn_with_no_goal_is_stopped_and_the_next_message_starts_afresh(history, tmp_path):
    (tmp_path / "policy.yml").write_text("limits: {maxTokens: 3M, maxOverrunPercent: 0}")
    options = "--policy", tmp_path / "policy.yml", "--json", "--html", tmp_path / "report.html"

    result = services.cli("replay", log_of(history[0], "errand"), *options)

    [block] = map(json.loads, result.stdout.splitlines())
    assert (block["action"], block["code"], block["goal"]) == ("block", "token-budget", None)
    for text in result.stderr, (tmp_path / "report.html").read_text():
        assert "1 request with no goal would have been stopped (reason: token-budget)." in text
        assert "Spent after those points: 5,000,160 tokens" in text  # five steps and the answer, not the next turn
    assert re.search(r"local/errand +no goal +8M .* token-budget", result.stderr)


def test_a_suggestion_fits_the_goals_and_names_a_larger_request(history, monkeypatch):
    monkeypatch.setattr("goalguard.replay.suggest.MIN_GOALS", 1)

    with_goals, alone = (replay(path, suggest=True)[0] for path in (history[0], log_of(history[0], "errand")))

    assert "a request with no goal took 8,000,190" in with_goals.suggestion
    assert with_goals.result.totals.stopped_requests == 1 and with_goals.result.totals.stopped_yet_completed == 0
    assert files.parse(alone.suggestion) == files.parse(files.STARTER)


def test_a_budget_stops_a_turn_with_no_goal_once(history, tmp_path):
    policy = "budgets: [{name: all, window: month, maxTokens: 3500k}]"

    outcome, decisions = what_if(log_of(history[0], "errand"), policy, tmp_path)

    assert notable(decisions)[0] == ("errand", "block", "shared-budget", None)
    assert outcome.result.stories[0].after.tokens == 5_000_160


def test_rounds_that_only_waited_for_a_job_are_not_held_against_the_goal(history, tmp_path):
    policy = "limits: {maxBarrenRounds: 3, maxGoalRounds: 4}"

    outcome, decisions = what_if(log_of(history[0], "job"), policy, tmp_path)

    assert notable(decisions) == [("job", "pause", "jobs-pending", 1), ("job", "resume", "work-settled", 7)]
    assert outcome.result.totals.rounds_waited == 5


def test_one_log_brings_its_children_and_a_fork_s_inherited_calls_count_once(history):
    folder, calls = history

    outcome, decisions = replay(log_of(folder, "family"))

    children = [call for call in calls if call.is_child]
    assert len({call.session for call in children}) == 2
    billed = sum(call.reply.tokens for call in calls if call.is_child or call.session == "family")
    assert (outcome.result.totals.sessions, outcome.result.totals.spent.tokens) == (1, billed)
    assert notable(decisions) == [("family", "deny", "GOAL_QUIESCENCE_PENDING", 3)]


def test_a_resumed_session_gets_a_new_meter_and_a_disarmed_goal(history):
    reports = [event.report for event in imported(log_of(history[0], "chatter"))]

    second = [report for report in reports if report.meter != reports[0].meter]
    assert (second[0].seq, second[0].usage, second[0].goal.armed, second[0].goal.rounds) == (1, {}, False, 6)
    assert sum(*second[-1].usage.values()) == 7_010 and second[-1].acts == 1


def test_labels_given_with_logs_pick_the_override(history, tmp_path):
    policy = "overrides: [{match: {team: a}, limits: {maxGoalRounds: 2}}]"
    log = log_of(history[0], "loop")

    assert notable(what_if(log, policy, tmp_path)[1]) == []
    labelled = what_if(log, policy, tmp_path, scope=Scope(labels={"team": "a"}))[1]
    assert notable(labelled) == [("loop", "block", "round-budget", 2)]


def test_a_plain_log_as_an_editor_saves_it_reads_the_same(history, tmp_path):
    log = log_of(history[0], "loop")
    (tmp_path / "copy.jsonl").write_bytes(b"\xef\xbb\xbf" + text_of(log).replace(b"\n", b"\r\n\r\n"))

    outcome, decisions = replay(tmp_path / "copy.jsonl")

    assert decisions == replay(log)[1] and not outcome.result.findings.damage


def test_damage_is_named_with_its_position_and_the_rest_is_read(history, tmp_path):
    folder = shutil.copytree(history[0], tmp_path / "sessions")
    torn, holed = log_of(folder, "chatter"), log_of(folder, "family")
    last = torn.read_bytes().rindex(MAGIC)
    torn.write_bytes(torn.read_bytes()[: last + 20])
    data = bytearray(holed.read_bytes())
    second = data.index(MAGIC, 1)
    data[second + 12 : second + 40] = bytes(28)
    holed.write_bytes(data)
    headless = log_of(folder, "job")
    headless.write_bytes(bytes(8) + headless.read_bytes()[8:])
    plain = log_of(folder, "loop")
    rows = text_of(plain).splitlines(keepends=True)
    plain.unlink()
    plain.with_suffix("").write_bytes(b"".join([*rows[:2], f'{{"text": "{SECRET}\n'.encode(), *rows[2:]]))

    outcome, decisions = replay(folder)

    damage = "\n".join(outcome.result.findings.damage)
    assert f"{torn}, byte {last}: the last frame is cut short" in damage
    assert f"{headless}, byte 0: a damaged frame" in damage and f"{headless}, line 1: no session header" in damage
    assert f"{holed}, byte {second}: a damaged frame; reading goes on" in damage
    assert f"{plain.with_suffix('')}, line 3: not JSON" in damage and SECRET not in damage
    assert notable(decisions) == notable(replay(history[0])[1])


def test_no_spoilt_log_crashes_the_replay(history, tmp_path, spoil):
    chance, read = random.Random(1), 0
    packed = log_of(history[0], "job").read_bytes()
    rows = [row for row in text_of(log_of(history[0], "job")).splitlines() if len(row) < 2000]
    for _ in range(60):
        (tmp_path / "session.v4.jsonl").write_bytes(spoil(chance, chance.choice([packed, *[b"\n".join(rows)] * 3])))
        try:
            replay(tmp_path / "session.v4.jsonl", html=tmp_path / "report.html")
            read += 1
        except UserError as error:
            assert "session.v4.jsonl" in str(error)
    assert read > 45


def test_one_scenario_live_and_imported_gives_the_same_reports_totals_and_block(make_stack, tmp_path):
    def replies(number):
        work = {1: [step(1), tool("get_goal")], 2: [delegate("look")], 3: [bash("echo same"), bash("echo same")]}
        return work.get(number, [bash("echo same"), Reply(text="more", cache_read_tokens=30_000)])

    def child(call):
        time.sleep(0.2 * call.is_child)  # long enough to be seen running; nothing depends on it
        return say("ok", input_tokens=9_000)

    policy = "limits: {maxTokens: 100k}"
    with make_stack(policy=policy, redis=False) as stack:
        with Desk(stack, tmp_path) as desk:
            chat = desk.goal(each_round(replies, child))
            chat.until("block:token-budget")
            chat.rest()
            billed = chat.greeting_tokens + sum(call.reply.tokens for call in desk.rig.calls)
        [live] = [decision for decision in chat.decisions() if decision.action == "block"]
        events = [EVENT.validate_json(record.value) for record in stack.records(EVENTS)]
        stack.cli("export", "--out", tmp_path / "bundle")
    seen = replay(tmp_path / "bundle", verify=True)[0]

    outcome, decisions = what_if(desk.home / "sessions", policy, tmp_path)

    [block] = [decision for _, _, decision in decisions if decision.action == "block"]
    assert block.model_dump(exclude={"id"}) == live.model_dump(exclude={"id"})
    assert outcome.result.totals.spent == seen.result.totals.spent and seen.result.totals.spent.tokens == billed
    assert seen.status == 0
    sent = [event for event in events if event.type == "report" and event.instance == desk.instance]
    assert at_round_gates(imported(desk.home)) == at_round_gates(sent)


def at_round_gates(events):
    """Fingerprints are keyed, so they are compared by which of them are equal."""
    marks, levels = {}, {}
    for report in (event.report for event in events if event.report.gate and event.report.gate.kind == "round"):
        ended = report.round and (
            report.round.calls,
            [marks.setdefault(m, len(marks)) for m in report.round.fingerprints],
        )
        runs = [(run.child, run.state) for run in report.runs]
        levels[report.goal.rounds] = report.goal, ended, report.usage, report.last_call, report.jobs, runs
    assert len(levels) > 4
    return levels
