import re

import psutil

from goalguard.local import process as parts
from goalguard.local.process import ManagedProcess
from goalguard.local.supervisor import Supervisor
from tests.services import wait_for
from tests.stack.processes import running


def test_a_part_that_keeps_failing_is_restarted_ever_more_slowly(tmp_path):
    said = []
    part = ManagedProcess("failing", ["sh", "-c", "exit 3"], tmp_path / "failing.log")
    part.start()
    supervisor = Supervisor(said.append)
    supervisor.watch(part)
    wait_for(lambda: len(said) >= 3)
    supervisor.stop()
    part.kill()
    assert re.findall(r"exited with status 3\. Restarting it in (\S+) s", "\n".join(said[:3])) == ["0.25", "0.5", "1"]


def test_a_part_that_ignores_sigterm_is_killed_with_its_children(tmp_path):
    part = ManagedProcess("deaf", ["sh", "-c", "trap '' TERM; sleep 600 & wait"], tmp_path / "deaf.log")
    part.start()
    children = wait_for(psutil.Process(part.pid).children)
    part.stop(timeout_s=0.1)
    assert part.ending() == "was ended by signal 9"
    wait_for(lambda: not running(children))


def test_a_full_log_is_set_aside_and_the_part_writes_on(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "MAX_LOG_BYTES", 5)
    script = "echo the first line; until [ -e go ]; do sleep 0.02; done; echo next"
    part = ManagedProcess("talker", ["sh", "-c", script], tmp_path / "talker.log", cwd=tmp_path)
    part.start()
    wait_for(part.tail)
    part.rotate_log()
    (tmp_path / "go").touch()
    part.wait()
    part.kill()
    assert (tmp_path / "talker.log.1").read_text() == "the first line\n"
    assert part.log.read_text() == "next\n"
