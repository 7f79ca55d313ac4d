"""The lines of a log that bear on the guard, in formats 3 and 4. Whatever else they hold is dropped on reading."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from goalguard.replay.logs.lines import lines
from goalguard.replay.source import Findings, cause
from goalguard_schemas.base import Time

VERSIONS = (3, 4)
HEADER_LINES = 3  # so that a stray line above it costs only that line

# Far above anything real, and low enough that no sum leaves a report's range.
Number = Annotated[int, Field(ge=0, lt=2**32)]


class ContentPart(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True)


class Header(ContentPart):
    type: Literal["session"]
    version: int
    id: str = Field(min_length=1)
    created_at: Time
    is_seeded: bool = False
    origin: str | None = None
    parent_session: str | None = None


class Origin(ContentPart):
    kind: str = ""
    plugin: str | None = None  # format 3 names the sender of a notice here
    round: Number = 0
    provider: str = "unknown"
    model: str = "unknown"
    call_id: str = ""
    root_call_id: str = ""


class Block(ContentPart):
    model_config = ConfigDict(extra="allow")  # a result that is an image differs only in these

    type: str = ""
    text: str = ""
    content: list["Block"] | str = []  # format 3 nests a tool's result
    is_error: bool = False


class Message(ContentPart):
    id: str = ""
    source: Origin = Origin()
    content: list[Block] | str = []
    is_error: bool = False


class Usage(ContentPart):
    input_tokens: Number = 0
    output_tokens: Number = 0
    cache_read_tokens: Number = 0
    cache_write_tokens: Number = 0


class Reply(ContentPart):
    source: Origin = Origin()


class Replied(ContentPart):
    message: Reply
    usage: Usage | None = None


class Compacted(ContentPart):
    provider: str = "unknown"
    model: str = "unknown"
    usage: Usage | None = None


class Spliced(ContentPart):
    inserted: list[Message] = []


class ToolCalled(ContentPart):
    call_id: str
    name: str
    arguments: str = ""


class ToolReturned(ContentPart):
    message: Message


class Blocked(ContentPart):
    code: str


class GoalView(ContentPart):
    id: str = Field(min_length=1)
    revision: Number
    phase: Literal["active", "paused", "blocked", "complete"]
    blocked_reason: Blocked | None = None


class GoalChanged(ContentPart):
    operation: str
    goal: GoalView | None = None
    rounds_started: Number = 0


class JobEvent(ContentPart):
    job_id: str = Field(min_length=1)
    tool_call: Origin = Origin()


class Command(ContentPart):
    name: str = ""
    args: str | None = None


class TurnEnded(ContentPart):
    reason: Origin = Origin()


class SeedEnded(ContentPart):
    inherited: bool = False


DATA: dict[str, type[ContentPart]] = {
    "agent/inbox/spliced": Spliced,
    "assistant/message": Replied,
    "command/done": ContentPart,
    "command/run": Command,
    "compaction/summary": Compacted,
    "goal/change": GoalChanged,
    "job/registered": JobEvent,
    "job/settled": JobEvent,
    "session/end-seed": SeedEnded,
    "tool/call": ToolCalled,
    "tool/result": ToolReturned,
    "turn/end": TurnEnded,
    "turn/start": ContentPart,
    "user/message": Message,
}


class Envelope(ContentPart):
    type: str
    time: Annotated[int, Field(gt=0, lt=10**13)]
    data: Any = {}


def header(path: Path, findings: Findings) -> Header | None:
    """None for a file that is no session log."""
    for _, line in islice(lines(path, Findings()), HEADER_LINES):
        with suppress(ValueError, RecursionError):
            return Header.model_validate(json.loads(line))
    named = re.match(r"session\.v(\d{1,3})\.", path.name)
    return _rebuild(path, int(named[1]), findings) if named else None


def _rebuild(path: Path, version: int, findings: Findings) -> Header | None:
    """A lost header, from the log's place and entries. Only whose subagent it was cannot be told."""
    created, seeded = None, False
    for at, kind, data in entries(path, findings):
        if kind == "session/end-seed" and data.inherited:
            created, seeded = at, True
        created = created or at
    if created is None:
        return None
    findings.damage.add(f"{path}, line 1: no session header. It is read as a session of its own.")
    name = path.resolve().parent.name or "unknown"
    return Header(type="session", version=version, id=name, created_at=created, is_seeded=seeded)


def entries(path: Path, findings: Findings) -> Iterator[tuple[int, str, Any]]:
    """Each entry's time, type and data."""
    for number, line in lines(path, findings):
        try:
            document = json.loads(line)
            if isinstance(document, dict) and document.get("type") == "session":
                continue
            entry = Envelope.model_validate(document)
            if shape := DATA.get(entry.type):
                yield entry.time, entry.type, shape.model_validate(entry.data)
        except ValidationError as error:
            findings.damage.add(f"{path}, line {number}: {cause(error)}; skipped.")
        except (ValueError, RecursionError):
            findings.damage.add(f"{path}, line {number}: not JSON, or cut short; skipped.")


def text_of(content: list[Block] | str) -> str:
    return content if isinstance(content, str) else "".join(block.text + text_of(block.content) for block in content)


def essence(content: list[Block] | str) -> str:
    """A tool's result without the id of its call, which format 3 puts inside it."""
    if isinstance(content, str):
        return content
    return "".join(
        essence(block.content) if block.type == "tool-result" else block.text or str(block.model_extra)
        for block in content
    )
