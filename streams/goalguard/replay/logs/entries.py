"""The shapes of the log entries that bear on the guard, in formats 0 to 4. All else in them is dropped on reading."""

import json
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.alias_generators import to_camel

from goalguard_schemas.amounts import Buckets
from goalguard_schemas.base import Time

T = TypeVar("T")

# Far above anything real, and low enough that no sum leaves a report's range.
Number = Annotated[int, Field(ge=0, lt=2**32)]
# One bad item is enough to skip a line, and an error for each of a million would take a gigabyte.
Many = Annotated[tuple[T, ...], Field(fail_fast=True)]


class ContentPart(BaseModel):
    # Frozen, so that defaults are shared and not copied for every line.
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, frozen=True, defer_build=True)


class Header(ContentPart):
    type: Literal["session"]
    version: int
    id: str = Field(min_length=1)
    created_at: Time
    is_seeded: bool = False
    seed_length: int | None = None  # formats 0 and 1 give this in its place
    origin: str | None = None
    parent_session: str | None = None

    @property
    def is_fork(self) -> bool:
        return self.is_seeded or self.seed_length is not None


class Origin(ContentPart):
    kind: str = ""
    plugin: str | None = None  # formats up to 3 name the sender of a notice here
    round: Number = 0
    call_id: str = ""
    root_call_id: str = ""


class Block(ContentPart):
    model_config = ConfigDict(extra="allow")  # a result that is an image differs only in these

    type: str = ""
    text: str = ""
    content: Many["Block"] | str = ()  # formats up to 3 nest a tool's result
    is_error: bool = False


class Message(ContentPart):
    id: str = ""
    source: Origin = Origin()
    content: Many[Block] | str = ()
    is_error: bool = False


class Usage(ContentPart):
    input_tokens: Number = 0
    output_tokens: Number = 0
    cache_read_tokens: Number = 0
    cache_write_tokens: Number = 0

    @property
    def buckets(self) -> Buckets:
        return self.input_tokens, self.output_tokens, self.cache_read_tokens, self.cache_write_tokens


class Route(ContentPart):
    provider: str = "unknown"
    model: str = "unknown"

    @property
    def name(self) -> str:
        return f"{self.provider}/{self.model}"


class Said(ContentPart):
    text: str = Field("", validation_alias=AliasChoices("text", "arguments"))


class Reply(ContentPart):
    source: Route = Route()
    content: Many[Said] = ()


class Replied(ContentPart):
    message: Reply
    usage: Usage | None = None


class Compacted(Route):
    summary: Many[Said] = ()
    usage: Usage | None = None


class Searched(ContentPart):
    body: Route = Route()


class Failure(ContentPart):
    code: str = ""
    status: int | None = None


class Finish(ContentPart):
    kind: str = ""
    failure: Failure = Failure()


class Chunk(ContentPart):
    text: str = Field("", validation_alias=AliasChoices("text", "argumentsDelta"))
    usage: Usage | None = None
    reason: Finish | None = None


class StreamPiece(ContentPart):
    """One chunk of a model's stream, or a run of its texts packed together."""

    chunk: Chunk = Chunk()
    texts: Many[str] = Field((), validation_alias=AliasChoices("texts", "args"))


class Attempted(ContentPart):
    stream: Many[StreamPiece] = ()


class Spliced(ContentPart):
    inserted: Many[Message] = ()


class ToolCalled(ContentPart):
    call_id: str
    name: str
    arguments: str = ""


class ToolReturned(ContentPart):
    message: Message
    error: Failure = Failure()


class InnerCalled(ToolCalled):
    """A call inside a `run_code` script."""

    call_id: str = Field(validation_alias="subCallId")
    arguments: Annotated[str, BeforeValidator(json.dumps)] = ""


class InnerReturned(Message):
    parent_call_id: str
    sub_call_id: str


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


class WorkflowAgent(ContentPart):
    child_id: str


class Command(ContentPart):
    name: str = ""
    args: str | None = None


class TurnEnded(ContentPart):
    reason: Origin = Origin()


class SeedEnded(ContentPart):
    inherited: bool = False


STREAM_PIECES = ("assistant/chunk", "text-chunks", "reasoning-chunks", "tool-call-chunks")  # in formats 0 and 1
_ABOUT_CALLS: dict[str, type[ContentPart]] = {
    "assistant/attempt": Attempted,
    "assistant/message": Replied,
    "request/context": Route,
    "web/deepseek-search-llm-request": Searched,
    **dict.fromkeys(STREAM_PIECES, StreamPiece),
}
ONLY_ABOUT_CALLS = frozenset(_ABOUT_CALLS)

DATA: dict[str, type[ContentPart]] = {
    **_ABOUT_CALLS,
    "agent/inbox/spliced": Spliced,
    "command/done": ContentPart,
    "command/run": Command,
    "compaction/prune": ContentPart,
    "compaction/summary": Compacted,
    "goal/change": GoalChanged,
    "job/registered": JobEvent,
    "job/settled": JobEvent,
    "session/end-seed": SeedEnded,
    "step/end": ContentPart,
    "tool-workflow/agent-start": WorkflowAgent,
    "tool/call": ToolCalled,
    "tool/ptc-dispatch": InnerReturned,
    "tool/ptc-dispatch-start": InnerCalled,
    "tool/result": ToolReturned,
    "turn/end": TurnEnded,
    "turn/start": ContentPart,
    "user/message": Message,
}


def with_message(kind: str, data: dict[str, Any]) -> dict[str, Any]:
    """Early logs of format 0 give a reply's or a result's fields with no `message` around them. This adds it."""
    if "message" in data:
        return data
    if kind == "assistant/message" and "provenance" in data:
        return data | {"message": data | {"source": data["provenance"]}}
    if kind == "tool/result" and "callId" in data:
        return {"message": data | {"source": {"callId": data["callId"]}}}
    return data


def text_of(content: tuple[Block, ...] | str) -> str:
    return content if isinstance(content, str) else "".join(block.text + text_of(block.content) for block in content)
