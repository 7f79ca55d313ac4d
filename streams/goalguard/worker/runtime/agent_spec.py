"""What the runtime needs to know about an agent: its topics, and the pure functions that it runs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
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


@dataclass(frozen=True, kw_only=True)
class AgentSpec(Generic[State]):
    name: str
    source: Topic
    changelog: Topic
    destinations: Mapping[type[Output], Topic]
    spend: Topic | None = None  # `Spend` outputs go there, inside the snapshot's transaction

    parse: Callable[[bytes], Any]
    step: Callable[[State | None, Any, History], tuple[State | None, Sequence[Output]]]

    time_of: Callable[[State], int]  # the time that the state takes to be the present
    wake_at: Callable[[State, History], int]  # when it next needs a tick
    follows_control: bool = False  # `wake_at` may change with the control version
    is_awaited: Callable[[State], bool] = lambda _: False  # a harness is waiting for its outputs
    urgent_part: Callable[[State], object] = lambda _: None  # when this changes, the state is saved and shown at once

    dump: Callable[[bytes, State], Iterable[tuple[bytes, bytes | None]]]  # rows changed since; None deletes one
    load: Callable[[bytes, Rows], State]
    owner: Callable[[bytes], bytes] = lambda row: row  # from a row's key to the key of its state
