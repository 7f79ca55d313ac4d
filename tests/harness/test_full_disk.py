"""Out of contact and out of disk space, the totals still outlive the process."""

import errno
import shutil
import subprocess
from pathlib import Path

import pytest

from goalguard.connector import install
from goalguard.demo.model import say
from tests.services import wait_for


@pytest.fixture
def small_disk(tmp_path):
    """A real file system of one megabyte. Mounting it needs no root, as it lives in a waiting process's namespace."""
    (mount := tmp_path / "disk").mkdir()
    options = ["--dev-bind", "/", "/", "--size", str(2**20), "--tmpfs", mount]
    command = ["bwrap", *options, "sh", "-c", "echo $$; read line"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        yield Path(f"/proc/{int(holder.stdout.readline())}/root{mount}")


def fill(disk):
    with pytest.raises(OSError) as failure:
        (disk / "filler").write_bytes(bytes(2**21))
    assert failure.value.errno == errno.ENOSPC


@pytest.mark.parametrize("full_at_start", [True, False])
def test_totals_survive_a_normal_exit(own_desk, network, small_disk, full_at_start):
    desk = own_desk(contactMs=300)
    state = desk.home / install.STATE
    shutil.move(state, small_disk / "state")
    state.symlink_to(small_disk / "state")
    network.cut()
    if full_at_start:
        fill(small_disk)
    with desk:
        chats = [desk.chat(lambda call: say("ok", input_tokens=1_000, output_tokens=0)) for _ in range(2)]
        chats[0].ask("while there may be room")
        if not full_at_start:
            fill(small_disk)
        # Enough reports to outgrow the last block that the outbox already had.
        for number in range(4):
            for chat in chats:
                chat.ask(f"question {number}")
        assert "ENOSPC" in desk.stderr

    network.restore()
    with desk:  # The disk is still full.
        wait_for(lambda: [chat.charged() for chat in chats] == [5_000, 4_000], "the totals")
        wait_for(lambda: not install.has_unsent_usage(desk.home), "nothing to be left")
