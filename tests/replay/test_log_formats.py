"""The same day's work, logged by each generation of the real harness."""

import json
import shutil
from pathlib import Path

import pytest
import zstandard

from goalguard.demo import harness
from goalguard.demo.model import Reply, say, tool
from goalguard.errors import UserError
from tests import services
from tests.harness.desk import bash, delegate, step
from tests.harness.rig import Rig, plugin
from tests.replay.playing import UNCONFINED, log_of, notable, play, text_of, wait_for_a_job
from tests.replay.recording import imported, replay

WRITERS = {0: "0.1.2rc1", 3: "0.1.5rc1", 4: harness.CURRENT}
DECISIONS = [
    ("job", "pause", "jobs-pending", 1),
    ("job", "resume", "work-settled", 7),
    ("loop", "block", "repeating", 6),
]


def have_a_bad_turn(rig, scripts):
    """Two searches, then one step that is empty, is cut off, is turned down, and at last succeeds."""
    sized = {"input_tokens": 4_000, "cache_read_tokens": 400_000}
    replies = [
        tool("web_search", queries=["one", "two"]),
        Reply(output_tokens=0, **sized),
        Reply(text="x" * 476, output_tokens=100, cut=True, **sized),
        Reply(status=500),
        say("Done.", **sized),
    ]
    page = {"input_tokens": 9_500, "output_tokens": 500}  # a log never has these, and this is what is guessed
    scripts.append(lambda call: say("A page", **page) if call.is_search else replies.pop(0))
    rig.prompt("look it up", "bad-turn")
    rig.wait(lambda: rig.events("turn/end", "bad-turn"))
    assert not replies


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    """For each format, the folder of logs and the tokens that the model served."""
    found = {}
    for number, version in WRITERS.items():
        home, scripts = tmp_path_factory.mktemp("home"), []
        quick = [{"id": "llm-deepseek", "config": {"retryPolicy": {"mode": "always", "backoff": {"maxDelayMs": 500}}}}]
        with Rig(
            lambda call, s=scripts: s[-1](call), version=version, home=home, env=UNCONFINED, patches=[quick]
        ) as rig:
            wait_for_a_job(rig, scripts)
            play(rig, scripts, "loop", lambda n: [bash("echo same")], cap=7)
            rounds = {1: [step(1)], 2: [delegate("look"), delegate("look", "subagent_fork")]}
            play(rig, scripts, "family", rounds.get, cap=2, otherwise=lambda call: say("ok", input_tokens=50_000))
            have_a_bad_turn(rig, scripts)
        assert sum(call.is_search for call in rig.calls) == 2
        assert json.loads(text_of(log_of(home / "sessions", "loop")).partition(b"\n")[0])["version"] == number
        found[number] = home / "sessions", sum(call.reply.tokens for call in rig.calls if call.reply.status == 200)
    return found


def uncompressed(folder, target):
    shutil.copytree(folder, target)
    for path in target.glob("*/*/*.zstd"):
        path.with_suffix("").write_bytes(text_of(path))
        path.unlink()
    return target


def assert_read_whole(folder, served):
    outcome, decisions = replay(folder)
    result = outcome.result
    assert (result.totals.sessions, result.totals.spent.tokens) == (4, served)
    assert [decision for decision in notable(decisions) if decision[0] != "family"] == DECISIONS
    assert not result.findings.damage and not result.findings.gaps


@pytest.mark.parametrize("number", WRITERS)
def test_every_token_served_is_counted_once_compressed_or_not(days, number, tmp_path):
    folder, served = days[number]

    assert_read_whole(folder, served)
    assert_read_whole(uncompressed(folder, tmp_path / "plain"), served)


@pytest.mark.parametrize(("number", "estimated"), [(0, 404_100), (3, 404_100), (4, 808_100)])
def test_only_what_the_log_has_no_figure_for_is_marked_as_estimated(days, number, estimated):
    usage = imported(log_of(days[number][0], "bad-turn"))[-1].report.usage

    assert sum(usage["deepseek-official/deepseek-v4-flash~estimated"]) == estimated + 20_000


def test_one_log_of_format_0_brings_its_children(days):
    reports = [event.report for event in imported(log_of(days[0][0], "family"))]

    assert len({child for report in reports for child in report.children}) == 2


def test_formats_1_and_2_as_the_harness_s_own_migration_has_them(days, tmp_path):
    folder, served = days[0]
    first, second = uncompressed(folder, tmp_path / "1"), uncompressed(folder, tmp_path / "2")
    for path in first.glob("*/*/session.jsonl"):  # format 1 differs only in its number
        path.with_name("session.v1.jsonl").write_bytes(path.read_bytes().replace(b'"version":0', b'"version":1', 1))
    files = list(second.glob("*/*/session.jsonl"))
    converter = plugin(Path(__file__).with_name("to_format_2.mjs"), {"files": list(map(str, files))})
    with Rig(lambda call: say("ok"), patches=[converter]) as rig:
        rig.wait(lambda: not any(file.exists() for file in files), timeout=30)

    assert_read_whole(first, served)  # with the older copies still beside them, as the harness leaves them
    assert_read_whole(second, served)


def test_a_fork_of_format_0_leaves_out_what_it_inherited_though_the_clock_was_set_back(days, tmp_path):
    folder, served = days[0]
    logs = uncompressed(folder, tmp_path / "plain").glob("*/*/session.jsonl")
    [fork] = [path for path in logs if b'"seedLength"' in path.read_bytes().partition(b"\n")[0]]
    first, rest = fork.read_bytes().split(b"\n", 1)
    parent = json.loads(log_of(tmp_path / "plain", "family").read_bytes().partition(b"\n")[0])
    fork.write_bytes(json.dumps(json.loads(first) | {"createdAt": parent["createdAt"] + 1}).encode() + b"\n" + rest)

    assert_read_whole(tmp_path / "plain", served)


def test_early_format_0_with_no_message_around_replies_and_results(days, tmp_path):
    """No wheel writes this shape. It is made by undoing what the harness does when it opens such a log."""
    folder, served = days[0]
    for path in uncompressed(folder, tmp_path / "early").glob("*/*/session.jsonl"):
        rows = [json.loads(line) for line in path.read_bytes().splitlines()]
        for row in (row for row in rows if row["type"] in ("assistant/message", "tool/result")):
            message = row["data"].pop("message")
            if row["type"] == "assistant/message":
                row["data"] |= {"content": message["content"], "provenance": message["source"]}
            else:
                [result] = message["content"]
                row["data"] |= {"callId": result.pop("toolCallId"), "isError": False} | result
        path.write_text("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows))

    assert_read_whole(tmp_path / "early", served)


def test_a_format_that_is_too_new_is_called_that(days, tmp_path):
    folder = shutil.copytree(days[4][0], tmp_path / "sessions")
    newer = log_of(folder, "loop").parent.with_name("next") / "session.v5.jsonl.zstd"
    newer.parent.mkdir()
    newer.write_bytes(zstandard.compress(b'{"type":"session","version":5,"name":"next"}\n'))

    [gap] = replay(folder)[0].result.findings.gaps
    assert "log format 5, which is too new" in gap
    with pytest.raises(UserError, match=r"^\S+ is in log format 5, which is too new .* Upgrade goalguard\.$"):
        replay(newer.parent)


def test_half_a_surrogate_pair_costs_no_line(days, tmp_path):
    folder, served = days[4]
    plain = uncompressed(folder, tmp_path / "plain")
    for path in plain.glob("*/*/*.jsonl"):
        path.write_bytes(path.read_bytes().replace(b'"text":"ok"', rb'"text":"ok\ud83d"'))

    assert_read_whole(plain, served)


def test_many_subagents_with_no_parent_take_one_line_above_the_summary(days, tmp_path):
    texts = (text_of(path) for path in days[4][0].glob("*/*/*.zstd"))
    header, *rest = next(text for text in texts if b'"origin":"subagent"' in text.partition(b"\n")[0]).splitlines()
    for number in range(51):
        own = json.dumps(json.loads(header) | {"id": f"child-{number}"}).encode()
        (tmp_path / f"{number}.jsonl").write_bytes(b"\n".join([own, *rest]))

    said = services.cli("replay", tmp_path).stderr

    assert said.count("Missing") == 1 and said.index("So are 50 more.") < said.index("51 sessions")
