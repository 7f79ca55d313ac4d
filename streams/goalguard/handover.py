"""How a running local stack hands its secrets to the person who started it, and to nobody else.

The harness's sandbox lets an agent read every file, reach loopback and connect to Unix sockets. What it denies is
writing outside the workspace. So the secrets of a local stack stay in the memory of `goalguard up`, and the proof of
being the person is to write a file in the stack's home:

1. The caller makes up a random word, and creates an empty file in `proofs/` that is named after the word's hash.
2. It sends the word to a loopback port of `goalguard up`.
3. `goalguard up` deletes that file. If it was there, it answers with the secrets as JSON.

Whoever lists the folder learns only a hash, and a word works once. The stack's own worker and gateway get their
secrets in the same way, so none is in an environment or a command line.
"""

import hashlib
import json
import secrets
import shutil
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

PROOFS = "proofs"
WORD_BYTES = 32
TIMEOUT_S = 30
MAX_ANSWER_BYTES = 65_536
MIN_FREE_BYTES = 16 * 2**20  # what a dead Kafka gives back does not let it start again
# Once the stack is gone anyone may listen on its port, so an answer can set nothing but these.
HANDED_OVER = ("token", "secret", "redis", "kafka_password")


class Denied(Exception):
    """The secrets cannot be had. The message says why, in words that an agent may read."""


def ask(home: Path, port: int) -> dict[str, str]:
    """Proves that this process can write `home`, and returns the secrets by the names of their settings."""
    stopped = Denied(f"The local stack in {home} is not running. Start it with `goalguard up --detach`.")
    word = secrets.token_bytes(WORD_BYTES)
    proof = _proof(home, port, word)
    try:
        proof.touch(0o600)
    except FileNotFoundError:
        raise stopped from None
    except OSError as error:
        require_room(home)
        raise Denied(
            f"Only a process that can write {home} may operate its stack, and this one cannot ({error.strerror}). "
            "In a harness's sandbox that is intended: ask the person who runs the stack."
        ) from None
    try:
        with socket.socket() as connection:
            connection.settimeout(TIMEOUT_S)
            connection.connect(("127.0.0.1", port))
            connection.sendall(word)
            with connection.makefile("rb") as stream:
                answer = json.loads(stream.read(MAX_ANSWER_BYTES))
        return {name: answer[name] for name in HANDED_OVER if name in answer}
    except TimeoutError:
        raise Denied(f"The `goalguard up` of {home} does not answer. Check whether it has been suspended.") from None
    except (OSError, TypeError, ValueError):
        raise stopped from None
    finally:
        proof.unlink(missing_ok=True)


def require_room(home: Path) -> None:
    """For when something has failed, which a full disk would explain."""
    if shutil.disk_usage(home).free < MIN_FREE_BYTES:
        raise Denied(
            f"The disk that holds {home} is full, so its Kafka cannot run and no command can. Guarded goals wait when "
            "their allowance ends. Free some space, and the stack recovers by itself."
        )


def answer(connection: socket.socket, home: Path, current_secrets: Callable[[], Mapping[str, str]]) -> None:
    """Serves one caller. One without a proof gets nothing."""
    with suppress(OSError):
        connection.settimeout(TIMEOUT_S)
        with connection.makefile("rb") as stream:
            word = stream.read(WORD_BYTES)
        _proof(home, connection.getsockname()[1], word).unlink()
        connection.sendall(json.dumps(current_secrets()).encode())


def _proof(home: Path, port: int, word: bytes) -> Path:
    # With the port in the hash, whoever overhears a word on the port of an earlier run cannot pass it on.
    return home / PROOFS / hashlib.sha256(b"%d:%s" % (port, word)).hexdigest()
