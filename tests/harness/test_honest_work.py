"""Honest work that looks like a loop, in one turn, under the starter policy."""

import json
import subprocess
from pathlib import Path

import pytest

from goalguard.demo.model import Reply, say, tool
from tests.harness.desk import bash
from tests.harness.test_loops import starter, warnings  # noqa: F401 (a fixture)

WRITTEN_BY_A_MODEL = json.loads(Path(__file__).with_name("honest-work.json").read_text("utf-8"))["cases"]
TWELVE = range(1, 13)


def case(name, setup, replies):
    return {"name": name, "setup": setup, "replies": replies}


REPORTED = [
    case("sed-with-options", "for n in {1..12}; do echo a > $n; done", [[f"sed -E -i 's/a/b/' {n}"] for n in TWELVE]),
    case("appends-to-a-chinese-name", "", [[f"echo '第{n}章 完成' >> 进度.md"] for n in TWELVE]),
    case("twelve-writes-in-one-reply", "", [[f"echo 完成 > 章节{n}.md" for n in TWELVE]]),
    case("a-queue-outside-the-files", "mkdir .cache", [["echo . >> .cache/q; echo id=$(wc -l < .cache/q)"]] * 12),
    case("searches-that-find-nothing", "echo text > a", [[("grep", {"pattern": f"name{n}"})] for n in TWELVE]),
    case("a-log-of-times", "seq -f '12:00:%02g GET /' 12 > app.log", [[f"sed -n {n}p app.log"] for n in TWELVE]),
]


def play(desk, replies):
    replies = [*replies, say("all done")]

    def script(call):
        reply = replies.pop(0) if replies else say("ok")
        return reply(call) if callable(reply) else reply

    chat = desk.chat(script)
    chat.ask("get to work")
    assert not replies and not warnings(chat.calls)
    assert not [result for result in chat.events("tool/result") if result["data"]["message"]["isError"]]


@pytest.mark.parametrize("work", REPORTED + WRITTEN_BY_A_MODEL, ids=lambda work: work["name"])
def test_it_is_neither_warned_nor_stopped(desk, work):
    def reply(calls):
        return Reply(tools=[bash(call).tools[0] if isinstance(call, str) else tuple(call) for call in calls])

    subprocess.run(["bash", "-c", f"find . -mindepth 1 -delete\n{work['setup']}"], cwd=desk.cwd, check=True)
    play(desk, map(reply, work["replies"]))


def test_nor_are_twenty_blocking_reads_of_a_quiet_job(desk):
    def read(call):
        [job] = desk.rig.events("job/registered", call.session)
        return tool("job_output", job_id=job["data"]["jobId"], wait=True, timeout_ms=20)

    play(desk, [desk.latch().job(), *[read] * 20])
