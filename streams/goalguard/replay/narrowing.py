"""Cuts the topics down to the sessions asked for, with all that is needed to rebuild their state."""

import re
from collections.abc import Iterator

from aiokafka import ConsumerRecord
from pydantic_core import to_json

from goalguard.formats.times import show_time
from goalguard.replay.source import Progress, Scope, Stream
from goalguard.replay.topics import Prefilter, Topics
from goalguard_schemas.events import Reported
from goalguard_schemas.ledger import Claim

# Kafka finds offsets by the producer's clock, and records carry the gateway's.
CLOCK_SLACK_MS = 60_000
_TIMES = re.compile(rb'"received":(\d{1,15}).*?"at":(\d{1,15})')  # of a report
_BY_SESSION: tuple[Stream, ...] = ("events", "decisions")


def narrow(topics: Topics, scope: Scope, progress: Progress, *, pools: bool) -> None:
    """`pools` narrows the ledger too."""
    topics.scope = scope
    _name_expired(topics, scope)
    topics.read_alerts(scope.since and scope.since - CLOCK_SLACK_MS, scope.until and scope.until + CLOCK_SLACK_MS)
    if scope.until:
        topics.extent.end = _last_arrival(topics, scope, scope.until, progress)
        topics.end_at(topics.extent.end + CLOCK_SLACK_MS)
    if not (scope.labels or scope.session or scope.since):
        return
    for stream in _BY_SESSION:
        topics.start_at(stream, scope.since and scope.since - CLOCK_SLACK_MS)
    sessions, start = _select(topics, scope, progress)
    topics.extent.sessions = topics.keep["events"] = topics.keep["decisions"] = sessions
    if scope.since:
        # A host's clock can be anything, so the guard's own record of when it first saw a session counts too.
        epochs = (answer.epoch for _, _, answer, _, _ in topics.read(["decisions"], progress))
        topics.extent.start = max(0, min(start, min(epochs, default=start)) - CLOCK_SLACK_MS)
        for stream in _BY_SESSION:
            topics.start_at(stream, topics.extent.start - CLOCK_SLACK_MS if topics.extent.start else None)
    if pools:
        topics.start_at("ledger", topics.extent.start)
        claims = (record for _, _, record, _, _ in topics.read(["ledger"], progress) if isinstance(record, Claim))
        topics.keep["ledger"] = frozenset(claim.key for claim in claims if claim.session in sessions)
        topics.start_at("ledger", None)


def _last_arrival(topics: Topics, scope: Scope, until: int, progress: Progress) -> int:
    """Returns when the last report of the period arrived. One from a host that was offline can be days late."""
    may_match = _may_match(scope)

    def may_be_late(message: ConsumerRecord) -> bool:
        # The delay is measured, and not the time itself, because the writer's clock may have been wrong.
        times = may_match(message) and _TIMES.search(message.value or b"")
        return bool(times and message.timestamp - (int(times[1]) - int(times[2])) <= until + CLOCK_SLACK_MS)

    topics.start_at("events", until - CLOCK_SLACK_MS)
    last = max([until, *(event.received for event in _reports(topics, scope, progress, may_be_late))])
    topics.start_at("events", None)
    return last


def _select(topics: Topics, scope: Scope, progress: Progress) -> tuple[frozenset[str], int]:
    """Returns the keys of the sessions in the scope, and when the first of them began."""
    keys: set[bytes] = set()
    start, may_match = scope.since or 0, _may_match(scope)
    for event in _reports(topics, scope, progress, lambda message: message.key not in keys and may_match(message)):
        keys.add(event.key.encode())
        start = min(start, event.report.created_at, event.at - event.report.clock)
    return frozenset(key.decode() for key in keys), start


def _reports(topics: Topics, scope: Scope, progress: Progress, worth_parsing: Prefilter) -> Iterator[Reported]:
    for _, _, event, _, _ in topics.read(["events"], progress, worth_parsing):
        if (
            isinstance(event, Reported)
            and scope.covers(event.at)
            and scope.selects(event.key, event.instance, event.labels)
        ):
            yield event


def _may_match(scope: Scope) -> Prefilter:
    """Looks for one label's value among a record's bytes, which takes far less time than parsing it."""
    longest = max(scope.labels.values(), key=len, default="")
    value, session = to_json(longest) if longest else b"", (scope.session or "").encode(errors="replace")
    return lambda message: value in (message.value or b"") and session in (message.key or b"")


def _name_expired(topics: Topics, scope: Scope) -> None:
    for stream in _BY_SESSION:
        whole = max(topics.extent.expired.get(stream, {}).values(), default=0)
        if whole > (scope.since or 0):
            topics.findings.gaps.add(f"Some {stream} from before {show_time(whole)} have expired from Kafka.")
