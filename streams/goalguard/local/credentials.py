"""The secrets of one run of a local stack, and the port at which the person fetches them. See `goalguard.handover`."""

import getpass
import re
import shutil
import socketserver
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from goalguard import auth, handover
from goalguard.local.ports import HOST
from goalguard_schemas.topics import DAY_MS

COMMAND_MS = DAY_MS
LINK_MS = 7 * DAY_MS
STOP_POLL_S = 1


def admin_token(secret: str, lasts_ms: int) -> str:
    """A token for the person who runs the stack. Nothing on disk verifies it, so it also ends with this run."""
    person = auth.describe("admin", _login_name(), {}, lasts_ms)
    person.topic = auth.ANY_TOPIC
    return auth.sign(secret, person)


def console_link(url: str, secret: str) -> str:
    return f"{url}/#token={admin_token(secret, LINK_MS)}"


@contextmanager
def handing_over(home: Path, current_secrets: Callable[[], Mapping[str, str]]) -> Iterator[int]:
    """Answers whoever proves that they can write `home`. Gives the port."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            handover.answer(self.request, home, current_secrets)

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads = True
        request_queue_size = 128  # a script may run many commands at once

    shutil.rmtree(home / handover.PROOFS, ignore_errors=True)  # those of callers that were killed
    (home / handover.PROOFS).mkdir(0o700)
    with Server((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(STOP_POLL_S,), name="handover", daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def _login_name() -> str:
    try:
        return re.sub(r"[^A-Za-z0-9_.@-]", "-", getpass.getuser())[: auth.MAX_NAME_CHARS]
    except (KeyError, OSError):  # a container's user may have no name
        return "local"
