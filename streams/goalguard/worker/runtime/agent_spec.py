"""What the pipeline needs to know about an agent: its topics, and the pure functions that it runs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from goalguard.control import History
from goalguard_schemas.decisions import Answer
from goalguard_schemas.events import Lease
from goalguard_schemas.ledger import Alert, Claim, Spend
from goalguard_schemas.topics import Topic

State = TypeVar("State")
Output = Answer | Claim | Spend | Alert | Lease
Rows = dict[bytes, bytes]  # one key's state as changelog records


@dataclass(frozen=True)
class AgentSpec(Generic[State]):
    name: str
    source: Topic
    changelog: Topic
    parse: Callable[[bytes], Any]
    step: Callable[[State | None, Any, History], tuple[State | None, Sequence[Output]]]
    wake_at: Callable[[State, History], int]
    dump: Callable[[bytes, State], Iterable[tuple[bytes, bytes | None]]]  # rows changed since; None deletes one
    load: Callable[[bytes, Rows], State]
    owner: Callable[[bytes], bytes]  # from a row's key to the key of its state
    follows_control: bool = False  # `wake_at` may change with the control version
