"""Says where a replay first differs from the record, and how."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from goalguard.formats.times import show_time
from goalguard.replay.matching import Half, Name
from goalguard.replay.source import Item, Progress, Source
from goalguard_schemas.decisions import Answer
from goalguard_schemas.events import Lease, Order, Reported
from goalguard_schemas.ledger import Claim

MAX_FIELDS = 8
MAX_VALUE = 120


@dataclass(slots=True)
class Divergence:
    name: Name
    recomputed: Half | None
    recorded: Half | None
    repeat: bool = False  # `recorded` repeats an earlier output, and is not the same

    @property
    def rank(self) -> tuple[int, int]:
        """Outputs carry their cause's time, so the earliest is the one that the others may follow from."""
        return min((half.at, half.order) for half in (self.recomputed, self.recorded) if half)


def describe(divergence: Divergence, source: Source, progress: Progress) -> list[str]:
    name, recomputed, recorded = divergence.name, divergence.recomputed, divergence.recorded
    cause = recomputed.item if recomputed else None
    if divergence.repeat and recorded:
        cause = recorded.item
    elif recorded and (recomputed is None or _came_first(recorded, recomputed)):
        cause = _find_cause(name, recorded, source, progress) or cause or recorded.item
    assert cause is not None
    lines = [
        f"First divergence: {_place(cause)}: {_label(cause[2])}, at {show_time(cause[0])}",
        f"  session {name.session}" + (f", pool {name.pool}" if name.pool else ""),
    ]
    if recorded is None:
        assert recomputed is not None
        return [*lines, f"  It gives {_label(recomputed.output)}, which was not recorded."]
    what = f"{_label(recorded.output)} ({_place(recorded.item)})"
    if divergence.repeat:
        return [*lines, f"  The recorded {what} repeats an earlier one, with other content."]
    if recomputed is None:
        return [*lines, f"  The recorded {what} is not given by the replay."]
    was, now = json.loads(recorded.output.to_json()), json.loads(recomputed.output.to_json())
    fields = list(_differences(was, now, ""))
    more = [f"    and {len(fields) - MAX_FIELDS} more"] if len(fields) > MAX_FIELDS else []
    return [*lines, f"  The replay differs from the recorded {what}:", *fields[:MAX_FIELDS], *more]


def _came_first(recorded: Half, recomputed: Half) -> bool:
    """An event that no longer gives its output hands that output's number to a later event."""
    was, now = recorded.output, recomputed.output
    if isinstance(was, Answer) and isinstance(now, Answer):
        return was.cause != now.cause and (was.at, was.seq) < (now.at, now.seq)
    return recorded.at < recomputed.at


def _find_cause(name: Name, recorded: Half, source: Source, progress: Progress) -> Item | None:
    """Reads the input again, which spares every run that matches from remembering where its events were."""
    output, latest = recorded.output, None
    for item in source.read(["ledger" if name.kind == "lease" else "events"], progress):
        if item[2].key != name.maker:
            continue
        if isinstance(output, Answer) and isinstance(item[2], Reported) and _label(item[2]) == output.cause:
            return item
        if latest is None or latest[0] < recorded.at:
            latest = item
    return latest


def _place(item: Item) -> str:
    return f"{item[3]} {item[4]}"


def _label(record: object) -> str:
    match record:
        case Reported(report=report):
            return f"report {report.meter}:{report.seq}"
        case Answer(decision=decision):
            return f"answer {record.serial}" + (f", {decision.action} {decision.code}" if decision else "")
        case Claim():
            return f"claim {record.number}"
        case Lease():
            return f"lease {record.claim}.{record.serial}"
        case Order():
            return f"order {record.id}"
    return "tick"


def _differences(was: object, now: object, path: str) -> Iterator[str]:
    if isinstance(was, dict) and isinstance(now, dict):
        for key in {**was, **now}:
            yield from _differences(was.get(key), now.get(key), f"{path}.{key}" if path else key)
    elif isinstance(was, list) and isinstance(now, list) and len(was) == len(now):
        for index, pair in enumerate(zip(was, now, strict=True)):
            yield from _differences(*pair, f"{path}[{index}]")
    elif was != now:
        yield f"    {path}: recorded {_short(was)}, replayed {_short(now)}"


def _short(value: object) -> str:
    text = json.dumps(value)
    return text if len(text) <= MAX_VALUE else text[:MAX_VALUE] + "..."
