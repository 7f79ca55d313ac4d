"""Reading a policy from a file or a text, within the limits on its size."""

import json
import sys
from importlib.resources import files
from pathlib import Path

from goalguard.errors import UserError
from goalguard.policy import tree
from goalguard.policy.mistakes import InvalidPolicy, Mistake
from goalguard.policy.reader import Reader
from goalguard_schemas.policy import Policy

# The text and the policy that it stands for go in one Kafka record, of at most 1 MB.
MAX_FILE_BYTES = 128 * 1024
MAX_EXPANDED_BYTES = 512 * 1024

STARTER = files("goalguard.policy").joinpath("starter.yml").read_text("utf-8")


def read(path: str | Path) -> tuple[Policy, str]:
    """The policy in a file, and the file's text."""
    text = read_text(path)
    return parse(text, str(path)), text


def read_text(path: str | Path) -> str:
    """The text of a file, in whichever encoding and line ends it was saved. `-` is standard input."""
    try:
        with open(sys.stdin.fileno() if str(path) == "-" else path, "rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    if len(raw) > MAX_FILE_BYTES:
        raise _too_large(str(path))
    # YAML has JSON's encodings. A byte that is none of them does no harm in a comment, and is a mistake in a value.
    return raw.decode(json.detect_encoding(raw), "replace").replace("\r\n", "\n").replace("\r", "\n")


def parse(text: str, source: str | None = None) -> Policy:
    """Raises `InvalidPolicy` with every mistake in the text. `source` names the text in that message."""
    if len(text) > MAX_FILE_BYTES:
        raise _too_large(source or "The policy")
    documents = tree.documents(text, source)
    if not documents:
        return Policy()
    reader = Reader()
    for extra in documents[1:]:
        reader.note(extra, "A second YAML document starts here. Remove the --- above it.")
    if "cordis-plugin-goal" in text and isinstance(documents[0].value, list):
        reader.note(documents[0], "This is a harness patch. Convert it with `goalguard policy import`.")
        raise InvalidPolicy(reader.mistakes, source)
    policy = reader.model(Policy, documents[0], "A policy")
    if policy is None or reader.mistakes:
        raise InvalidPolicy(reader.mistakes, source)
    if len(policy.to_json()) > MAX_EXPANDED_BYTES:
        message = f"With its aliases written out, the policy is over {MAX_EXPANDED_BYTES // 1024} KiB."
        raise InvalidPolicy([Mistake(1, message)], source)
    return policy


def _too_large(source: str) -> UserError:
    return UserError(f"{source} is over {MAX_FILE_BYTES // 1024} KiB, the most that a policy file may be.")
