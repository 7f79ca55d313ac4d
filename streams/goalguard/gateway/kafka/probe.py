"""Readiness: a report through each partition of the events topic, to a worker and back."""

import asyncio
import secrets
import time
from contextlib import suppress
from itertools import count

from aiokafka.errors import KafkaError
from pydantic import ValidationError

from goalguard.clock import now_ms, skew_ms
from goalguard.gateway.kafka.writer import Writer
from goalguard.gateway.sockets.answer_router import Address
from goalguard.kafka.control_feed import ControlFeed
from goalguard_schemas.base import PROBE, Model, session_key
from goalguard_schemas.events import Reported, Tick
from goalguard_schemas.reports import Report

READY_WAIT_S = 3
READY_KEPT_S = 1  # anyone may ask for readiness, so this also bounds what they can make the gateway write
DOCTOR_WAIT_S = 10


class Result(Model):
    ok: bool
    partitions: int
    unanswered: list[int]
    ms: int | None
    detail: str
    kafka_time: int  # when the probe ended, on Kafka's clock
    skew_ms: int  # how far the gateway's own clock is ahead of that


class Probe:
    def __init__(self, writer: Writer, feed: ControlFeed, gateway: str) -> None:
        self._writer = writer
        self._feed = feed
        self._history = feed.history
        self._instance = PROBE + gateway
        self._meter = secrets.token_hex(8)
        self._minted = time.monotonic()
        self._seq = 0
        self._sessions = self._one_session_a_partition()
        self._answered = {key: 0 for _, key in self._sessions.values()}
        self._heard = asyncio.Event()
        self._running: asyncio.Task[Result] | None = None
        self._ended = 0.0

    def hear(self, key: bytes, value: bytes) -> bool:
        """Whether this answer is the probe's."""
        if key not in self._answered:
            return False
        with suppress(ValidationError):
            if (address := Address.model_validate_json(value)).meter == self._meter:
                self._answered[key] = max(self._answered[key], address.seq)
                self._heard.set()
                self._heard = asyncio.Event()
        return True

    async def ready(self) -> Result:
        """Callers share one run, which goes on if they give up."""
        if self._running is None or (self._running.done() and time.monotonic() - self._ended > READY_KEPT_S):
            self._running = asyncio.create_task(self.run(READY_WAIT_S))
        return await asyncio.shield(self._running)

    async def run(self, wait_s: float) -> Result:
        self._seq += 1
        seq, began = self._seq, time.monotonic()
        written = False
        with suppress(TimeoutError, KafkaError):
            async with asyncio.timeout(wait_s):
                await asyncio.gather(*(self._send(partition, seq) for partition in self._sessions))
                written = True
                while self._unanswered(seq):
                    await self._heard.wait()
        self._ended = time.monotonic()
        unanswered, total = self._unanswered(seq), len(self._sessions)
        ms = round((self._ended - began) * 1000)
        unreadable = self._feed.trouble()
        if unreadable:
            detail = unreadable
        elif not unanswered:
            detail = f"A worker answered on every partition within {ms} ms."
        elif written:
            detail = (
                f"No worker answered on {len(unanswered)} of {total} partitions within {wait_s} s. "
                "Start `goalguard worker`, or read its log."
            )
        else:
            detail = f"Kafka did not take the gateway's probe within {wait_s} s. Check the brokers."
        return Result(
            ok=not (unanswered or unreadable),
            partitions=total,
            unanswered=unanswered,
            ms=None if unanswered else ms,
            detail=detail,
            kafka_time=now_ms(),
            skew_ms=skew_ms(),
        )

    def ask_for_snapshots(self) -> None:
        """Makes the workers save at once what they would otherwise save within seconds, so that the views show it."""
        for partition, (_, key) in self._sessions.items():
            tick = Tick(key=key.decode(), received=now_ms(), control=self._history.version)
            # A failure is looked at only so that asyncio does not log it. The read then says that it is stale.
            self._writer.event(key, partition, tick).add_done_callback(asyncio.Future.exception)

    def _unanswered(self, seq: int) -> list[int]:
        return sorted(partition for partition, (_, key) in self._sessions.items() if self._answered[key] < seq)

    async def _send(self, partition: int, seq: int) -> None:
        session, key = self._sessions[partition]
        clock, now = int((time.monotonic() - self._minted) * 1000), now_ms()
        report = Report(session=session, created_at=0, meter=self._meter, seq=seq, clock=clock, heartbeat=True)
        event = Reported(received=now, at=now, control=self._history.version, instance=self._instance, report=report)
        await asyncio.shield(self._writer.event(key, partition, event))

    def _one_session_a_partition(self) -> dict[int, tuple[str, bytes]]:
        sessions: dict[int, tuple[str, bytes]] = {}
        names = (f"probe-{number}" for number in count())
        while len(sessions) < self._writer.partitions:
            key = session_key(self._instance, name := next(names), 0).encode()
            sessions.setdefault(self._writer.partition(key), (name, key))
        return sessions
