"""The latest alerts and dead letters. They carry no labels, so only those who see the whole fleet see them."""

from collections.abc import Sequence
from typing import Any

from goalguard.views.records import Record, parsed
from goalguard.views.store import Store
from goalguard_schemas.fleet import DeadLetter
from goalguard_schemas.ledger import Alert
from goalguard_schemas.topics import DAY_MS

MAX_KEPT = 100
MAX_SHOWN = 8
SHOWN_MS = DAY_MS


async def write_alerts(store: Store, pipe: Any, records: Sequence[Record]) -> None:
    _keep(pipe, store.alerts, list(parsed(records, Alert.model_validate_json)))


async def write_dead_letters(store: Store, pipe: Any, records: Sequence[Record]) -> None:
    letters = parsed(records, DeadLetter.model_validate_json)
    _keep(pipe, store.dead_letters, [letter.model_copy(update={"value": None}) for letter in letters])


def _keep(pipe: Any, key: str, notices: Sequence[Alert | DeadLetter]) -> None:
    if notices:
        pipe.zadd(key, {notice.to_json(): notice.at for notice in notices})
        pipe.zremrangebyrank(key, 0, -MAX_KEPT - 1)


async def alerts(store: Store, now: int) -> list[Alert]:
    """Newest first. Of alerts with one key only the first is delivered, so only it is shown."""
    first: dict[str, Alert] = {}
    for alert in map(Alert.model_validate_json, await store.redis.zrange(store.alerts, 0, -1)):
        first.setdefault(alert.key, alert)
    return [alert for alert in reversed(first.values()) if alert.at > now - SHOWN_MS][:MAX_SHOWN]


async def dead_letters(store: Store, now: int) -> list[DeadLetter]:
    stored = await store.redis.zrevrangebyscore(store.dead_letters, "+inf", now - SHOWN_MS, 0, MAX_SHOWN)
    return [DeadLetter.model_validate_json(letter) for letter in stored]
