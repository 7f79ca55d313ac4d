"""Makes every answer, claim and lease again, and compares it with the one on record.

Each step is given the other's recorded outputs, not the recomputed ones, so the two are checked apart and the
order in which they met live does not matter.
"""

from collections import Counter
from dataclasses import dataclass, field

from goalguard.formats.times import show_time
from goalguard.replay.divergence import Divergence
from goalguard.replay.matching import MAX_UNPAIRED, Half, Kind, Name, Pairs, name_of
from goalguard.replay.reach import Reach
from goalguard.replay.review import Review
from goalguard.replay.source import STREAMS, Progress, Source
from goalguard.replay.steps import Steps
from goalguard_schemas.base import PROBE
from goalguard_schemas.decisions import Answer
from goalguard_schemas.events import Lease
from goalguard_schemas.ledger import Claim

TAIL_MS = 60_000  # how far out of order a worker's writes, and the times of its inputs, can be
_COMPARED = (Answer, Claim, Lease)


@dataclass
class Verdict:
    matched: Counter[Kind] = field(default_factory=Counter)
    decisions: int = 0  # among the answers that matched
    repeats: int = 0
    differing: int = 0
    unchecked: int = 0
    unwritten: int = 0
    first: Divergence | None = None
    tail: dict[str, tuple[int, int]] = field(default_factory=dict)


class Verifier:
    def __init__(self, source: Source, review: Review | None = None) -> None:
        self._source, self._steps = source, Steps(source, review)
        self._pairs, self._reach, self._verdict = Pairs(), Reach(source), Verdict()
        self._newest: dict[tuple[Kind, int], int] = {}  # the last paired output of each kind, by partition

    def run(self, progress: Progress) -> Verdict:
        steps, end = self._steps, 0
        for order, item in enumerate(self._source.read(STREAMS, progress)):
            at, stream, record, _, _ = item
            end = max(end, at)
            if type(record) in _COMPARED:
                self._pair(Half(record, item, order), recorded=True)
            if stream == "decisions":
                continue
            if stream == "ledger":
                outputs = steps.pool(item)
            else:
                outputs = () if (key := record.key).startswith(PROBE) else steps.session(key, item)
            for output in outputs:
                if type(output) in _COMPARED:
                    self._pair(Half(output, item, order), recorded=False)  # type: ignore[arg-type]
        self._close(end)
        return self._verdict

    def _pair(self, half: Half, *, recorded: bool) -> None:
        pairs, verdict, name, at = self._pairs, self._verdict, name_of(half.output), half.at
        if not self._reach.wanted(name, at):
            return
        if self._reach.lost(name, at):
            verdict.unchecked += recorded
            return
        own, others = (pairs.recorded, pairs.recomputed) if recorded else (pairs.recomputed, pairs.recorded)
        if other := others.pop(name, None):
            self._compare(name, *((other, half) if recorded else (half, other)))
        elif recorded and (first := pairs.first_copy(name)) is not None:
            if first == hash(half.output.to_json()):
                verdict.repeats += 1
            else:
                self._differs(Divergence(name, None, half, repeat=True))
        elif recorded and pairs.overtaken(name):
            verdict.repeats += 1
        else:
            own[name] = half
            if len(own) > MAX_UNPAIRED:
                self._drop_oldest(own)

    def _compare(self, name: Name, recomputed: Half, recorded: Half) -> None:
        output, at = recorded.output, recorded.at
        text = output.to_json()
        self._pairs.paired(name, text, at)
        self._newest[self._partition_of(name)] = at
        if text != recomputed.output.to_json():
            self._differs(Divergence(name, recomputed, recorded))
            return
        self._verdict.matched[name.kind] += 1
        if type(output) is Answer and output.decision and not output.restated:
            self._verdict.decisions += 1

    def _differs(self, divergence: Divergence) -> None:
        verdict, half = self._verdict, divergence.recorded or divergence.recomputed
        assert half is not None
        if self._reach.excuses(divergence.name, half.at, half.output.control):
            verdict.unchecked += divergence.recorded is not None
            return
        verdict.differing += 1
        if verdict.first is None or divergence.rank < verdict.first.rank:
            verdict.first = divergence

    def _drop_oldest(self, waiting: dict[Name, Half]) -> None:
        """Counts the older half as unpaired, so that memory stays bounded when one side is missing wholesale."""
        for name in list(waiting)[: MAX_UNPAIRED // 2]:
            self._unpaired(name, waiting.pop(name), waiting is self._pairs.recorded)

    def _unpaired(self, name: Name, half: Half, recorded: bool) -> None:
        self._differs(Divergence(name, None, half) if recorded else Divergence(name, half, None))

    def _close(self, end: int) -> None:
        verdict, oldest = self._verdict, end
        for recorded, waiting in ((False, self._pairs.recomputed), (True, self._pairs.recorded)):
            for name, half in waiting.items():
                if self._reach.lost(name, half.at):
                    verdict.unchecked += recorded
                elif self._in_tail(name, half, recorded):
                    verdict.unwritten += 1
                    verdict.tail[name.series] = min(name.number, verdict.tail.get(name.series, name.number))
                    oldest = min(oldest, half.at)
                else:
                    self._unpaired(name, half, recorded)
        if oldest < min(end, self._source.extent.end or end) - TAIL_MS:
            self._source.findings.gaps.add(
                f"Some events from as early as {show_time(oldest)} have no answer yet: a worker was behind or down."
            )

    def _in_tail(self, name: Name, half: Half, recorded: bool) -> bool:
        """Whether its partner can have been on its way when the topics were read."""
        extent = self._source.extent
        if extent.tail is not None:
            return name.series in extent.tail and name.number >= extent.tail[name.series]
        if recorded and name.kind != "lease" and (extent.end is None or half.at <= extent.end):
            return False
        return not self._pairs.overtaken(name) and half.at >= self._newest.get(self._partition_of(name), 0) - TAIL_MS

    def _partition_of(self, name: Name) -> tuple[Kind, int]:
        return name.kind, self._source.extent.partition(name.maker)
