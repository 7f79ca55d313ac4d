"""Pairs each output that a step makes again with the one that was recorded. Either may come first."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from goalguard.replay.source import Item
from goalguard.replay.spill_dict import SpillDict
from goalguard_schemas.decisions import Answer
from goalguard_schemas.events import Lease
from goalguard_schemas.ledger import Claim

MAX_UNPAIRED = 250_000
MAX_REMEMBERED = 16_384  # paired outputs, and as many again from before them, that a repeat is compared with

Output = Answer | Claim | Lease
Kind = Literal["answer", "claim", "lease"]


class Name(NamedTuple):
    """Identifies an output. One that a worker wrote again after a restart has the same name."""

    kind: Kind
    session: str
    pool: str
    epoch: int
    number: tuple[int, int]

    @property
    def series(self) -> str:
        return f"{self.kind} {self.session} {self.pool} {self.epoch}"

    @property
    def maker(self) -> str:
        """The key of the record whose step made it."""
        return self.pool if self.kind == "lease" else self.session


def name_of(output: Output) -> Name:
    if type(output) is Answer:
        return Name("answer", output.key, "", output.epoch, (0, output.serial))
    if type(output) is Claim:
        return Name("claim", output.session, output.key, output.epoch, (output.number, 0))
    assert type(output) is Lease
    return Name("lease", output.key, output.pool, output.epoch, (output.claim, output.serial))


@dataclass(slots=True)
class Half:
    """An output from one side. `item` is the record that caused it, or for a recorded output its own."""

    output: Output
    item: Item
    order: int  # how many records were read before `item`

    @property
    def at(self) -> int:
        return self.output.at if isinstance(self.output, Answer) else self.output.received


class Pairs:
    def __init__(self) -> None:
        self.recomputed: dict[Name, Half] = {}
        self.recorded: dict[Name, Half] = {}
        self._highest: SpillDict[dict[tuple[Kind, str, int], tuple[int, int]]] = SpillDict()  # by session
        self._recent: dict[Name, int] = {}
        self._older: dict[Name, int] = {}

    def paired(self, name: Name, text: bytes, at: int) -> None:
        self._highest.tidy(at)
        self._highest.setdefault(name.session, {})[name.kind, name.pool, name.epoch] = name.number
        if len(self._recent) >= MAX_REMEMBERED:
            self._older, self._recent = self._recent, {}
        self._recent[name] = hash(text)

    def first_copy(self, name: Name) -> int | None:
        """A hash of the output that this one repeats, if that is still remembered."""
        if (found := self._recent.get(name) or self._older.get(name)) is not None:
            return found
        return hash(waiting.output.to_json()) if (waiting := self.recorded.get(name)) else None

    def overtaken(self, name: Name) -> bool:
        """Whether this output or a later one of its series has been paired."""
        highest = self._highest.get(name.session)
        return highest is not None and name.number <= highest.get((name.kind, name.pool, name.epoch), (-1, -1))
