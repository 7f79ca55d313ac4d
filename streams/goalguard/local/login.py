"""Keeps the token of `goalguard login` in the memory of a background process, as ssh-agent keeps keys.

A guarded agent can read every file of its user, and with a lead's token it could raise its own budget. So the token is
never on disk, and commands get it as they get a local stack's secrets: see `goalguard.handover`.
"""

import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from goalguard.clock import now_ms
from goalguard.errors import UserError
from goalguard.local.credentials import handing_over
from goalguard.settings import LOGIN

POLL_S = 2


def keep(home: Path, url: str, token: str, expires: int) -> None:
    """Returns once commands can get the token."""
    command = [sys.executable, "-P", "-m", __name__, str(home / LOGIN), url, str(expires)]
    pipe = subprocess.PIPE
    process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, start_new_session=True)
    assert process.stdin and process.stdout
    with process.stdin:
        process.stdin.write(token.encode())
    if process.stdout.readline().strip() != b"ready":
        cause = process.stdout.read().decode(errors="replace").strip().rpartition("\n")[2]
        raise UserError(f"Cannot keep the sign-in in {home}. {cause}")


def _serve(file: Path, url: str, expires: int, token: str) -> None:
    """Ends when the token does, or when the file is removed by `goalguard logout` or replaced by another sign-in."""
    file.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
    file.parent.mkdir(0o700, exist_ok=True)
    with handing_over(file.parent, lambda: {"token": token}) as port, suppress(FileNotFoundError):
        address = json.dumps({"url": url, "port": port})
        file.write_text(address)
        print("ready", flush=True)
        while now_ms() < expires and file.read_text() == address:
            time.sleep(POLL_S)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), sys.stdin.read())
