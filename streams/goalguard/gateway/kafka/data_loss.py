"""Notices that Kafka has lost its data, and puts that on record.

A Kafka that has lost everything looks like a new one: no halts, no revocations and the starter policy. So the news
must come from elsewhere. The control topic is known by the time of its first entry, and there are three witnesses:

- A running gateway finds that the topic ends before what it has read.
- A starting gateway finds the time of another topic in Redis, or in a local stack's home.
- A caller shows a token that was issued under another topic. Every host that reconnects does.

Any of them leads to a `DataLost` entry and an alert. `auth.Caller.refusal` says which tokens are then refused.
"""

import asyncio
import logging
from contextlib import suppress

from redis.exceptions import RedisError

from goalguard.clock import now_ms
from goalguard.control import History
from goalguard.gateway.kafka.control_log import ControlLog
from goalguard.gateway.kafka.writer import NotWritten, Writer
from goalguard.settings import Settings
from goalguard.views.store import Store
from goalguard_schemas.control import DataLost
from goalguard_schemas.ledger import Alert
from goalguard_schemas.topics import ALERTS, CONTROL

log = logging.getLogger(__name__)

TITLE = "Kafka has lost goalguard's data"
ADVICE = (
    "The policy, halts, grants, revocations and spend from before are gone, and older tokens are refused, except "
    "those of hosts. Halt and revoke again what must stay stopped, then run `goalguard policy apply FILE`."
)
MARK = "control-began"
REDIS_TIMEOUT_S = 2


def notice(history: History) -> str | None:
    """What to tell operators, until one of them has applied a policy."""
    return f"{TITLE}. {ADVICE}" if history.loss_unanswered else None


class LossWatch:
    def __init__(self, settings: Settings, history: History, journal: ControlLog, writer: Writer) -> None:
        self._settings = settings
        self._history = history
        self._journal = journal
        self._writer = writer
        self._token_shown = asyncio.Event()

    async def compare_with_last_start(self) -> None:
        """Call it once the topic has an entry. The mark moves only after a loss is on record."""
        began = str(self._history.began)
        if home := self._settings.local_home:
            mark = home / MARK
            if mark.exists() and mark.read_text() not in ("", began):
                await self._record_once("this home had another control topic")
            mark.write_text(began)
        elif self._settings.redis:
            store = Store(self._settings, REDIS_TIMEOUT_S)
            key = f"{self._settings.prefix}.{MARK}"  # outside the keys that a rebuild deletes
            with suppress(RedisError):
                async with store.redis:
                    if await store.redis.get(key) not in (None, began):
                        await self._record_once("Redis knew another control topic")
                    await store.redis.set(key, began)

    def saw_token_of_another_topic(self) -> None:
        if not self._history.lost:
            self._token_shown.set()

    async def follow_tokens(self) -> None:
        while True:
            await self._token_shown.wait()
            self._token_shown.clear()
            with suppress(NotWritten):  # the next such token tries again
                await self._record_once("a token was issued under another control topic")

    async def record_rewind(self) -> None:
        """For a gateway that is about to exit, since it can no longer follow the topic."""
        entry = _entry(now_ms(), "the control topic ended before what a gateway had read")
        await self._writer.write(CONTROL, entry.id, entry)
        await self._announce(entry)

    async def _record_once(self, evidence: str) -> None:
        if not self._history.lost:
            await self._announce(await self._journal.append(_entry(self._history.began, evidence)))

    async def _announce(self, entry: DataLost) -> None:
        log.error("%s: %s. %s", TITLE, entry.reason, ADVICE)
        alert = Alert(key=entry.id, kind="data-lost", at=entry.at, title=TITLE, message=ADVICE)
        await self._writer.write(ALERTS, alert.key, alert)
        if self._settings.redis:
            # The read model is a copy of what was lost. Without its offsets, the view agent builds it anew.
            store = Store(self._settings, REDIS_TIMEOUT_S)
            with suppress(RedisError):
                async with store.redis:
                    await store.redis.delete(store.progress)


def _entry(before: int, evidence: str) -> DataLost:
    return DataLost(id=f"data-lost-{before}", who="gateway", at=now_ms(), reason=evidence, before=before)
