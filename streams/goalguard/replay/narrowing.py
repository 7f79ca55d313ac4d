"""Cuts the topics down to the sessions asked for, with all that is needed to rebuild their state."""

from goalguard.formats.times import show_time
from goalguard.replay.source import Progress, Scope, Stream
from goalguard.replay.topics import Topics
from goalguard_schemas.events import Reported
from goalguard_schemas.ledger import Claim

# Kafka finds offsets by the producer's clock, and records carry the gateway's.
CLOCK_SLACK_MS = 60_000
_BY_SESSION: tuple[Stream, ...] = ("events", "decisions")


def narrow(topics: Topics, scope: Scope, progress: Progress, *, whole_fleet: bool, pools: bool) -> None:
    """`whole_fleet` keeps every session, for a what-if on budgets that they share. `pools` narrows the ledger too."""
    _name_expired(topics, scope)
    if scope.until:
        topics.extent.end = _last_arrival(topics, scope, scope.until, progress)
        topics.end_at(topics.extent.end + CLOCK_SLACK_MS)
    if whole_fleet or not (scope.labels or scope.session or scope.since):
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
    topics.start_at("events", until - CLOCK_SLACK_MS)
    last = until
    for received, _, event, _, _ in topics.read(["events"], progress):
        if isinstance(event, Reported) and scope.covers(event.at):
            last = max(last, received)
    topics.start_at("events", None)
    return last


def _select(topics: Topics, scope: Scope, progress: Progress) -> tuple[frozenset[str], int]:
    sessions: set[str] = set()
    start = scope.since or 0
    for _, _, event, _, _ in topics.read(["events"], progress):
        if not isinstance(event, Reported) or not scope.covers(event.at) or (key := event.key) in sessions:
            continue
        if scope.selects(key, event.instance, event.labels):
            sessions.add(key)
            start = min(start, event.report.created_at, event.at - event.report.clock)
    return frozenset(sessions), start


def _name_expired(topics: Topics, scope: Scope) -> None:
    for stream in _BY_SESSION:
        whole = max(topics.extent.expired.get(stream, {}).values(), default=0)
        if whole > (scope.since or 0):
            topics.findings.gaps.add(f"Some {stream} from before {show_time(whole)} have expired from Kafka.")
