"""The latest alerts and dead letters. Dead letters have no labels, so only those who see the whole fleet see them."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

from goalguard.views.records import Record, parsed
from goalguard.views.store import Store
from goalguard_schemas.fleet import DeadLetter
from goalguard_schemas.ledger import Alert, AlertKind
from goalguard_schemas.topics import DAY_MS

MAX_KEPT = 100  # of each kind, so that a flood of blocked goals does not push out the spike that caused it
MAX_SHOWN = 8
SHOWN_MS = DAY_MS


async def write_alerts(store: Store, pipe: Any, records: Sequence[Record]) -> None:
    alerts = list(parsed(records, Alert.model_validate_json))
    for kind in {alert.kind for alert in alerts}:
        _keep(pipe, store.key("alerts", kind), [alert for alert in alerts if alert.kind == kind])


async def write_dead_letters(store: Store, pipe: Any, records: Sequence[Record]) -> None:
    letters = parsed(records, DeadLetter.model_validate_json)
    _keep(pipe, store.dead_letters, [letter.model_copy(update={"value": None}) for letter in letters])


def _keep(pipe: Any, key: str, notices: Sequence[Alert | DeadLetter]) -> None:
    if notices:
        pipe.zadd(key, {notice.to_json(): notice.at for notice in notices})
        pipe.zremrangebyrank(key, 0, -MAX_KEPT - 1)


async def of_kind(store: Store, kind: AlertKind, since: int) -> list[Alert]:
    """Newest first. Of alerts with one key only the first is delivered, so only it counts."""
    first: dict[str, Alert] = {}
    for alert in map(Alert.model_validate_json, await store.redis.zrange(store.key("alerts", kind), 0, -1)):
        first.setdefault(alert.key, alert)
    return [alert for alert in reversed(first.values()) if alert.at > since]


async def alerts(store: Store, within: Mapping[str, str], now: int) -> list[Alert]:
    """The latest few of the last day, newest first. The kinds share the places equally."""
    ranked: list[tuple[int, Alert]] = []
    for kind in get_args(AlertKind):
        found = await of_kind(store, kind, now - SHOWN_MS)
        ranked += enumerate(alert for alert in found if within.items() <= alert.labels.items())
    shown = [alert for _, alert in sorted(ranked, key=lambda pair: pair[0])[:MAX_SHOWN]]
    return sorted(shown, key=lambda alert: -alert.at)


async def dead_letters(store: Store, now: int) -> list[DeadLetter]:
    stored = await store.redis.zrevrangebyscore(store.dead_letters, "+inf", now - SHOWN_MS, 0, MAX_SHOWN)
    return [DeadLetter.model_validate_json(letter) for letter in stored]
