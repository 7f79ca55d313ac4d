"""Mends faults of aiokafka 0.14 for every client of this process. Each has a test that fails without it."""

import asyncio
from collections import Counter
from collections.abc import Set
from typing import Any

from aiokafka import TopicPartition, conn, errors
from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.producer.message_accumulator import MessageAccumulator
from aiokafka.protocol.admin import SaslAuthenticateRequest
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord

RENEW_AT = 0.75  # of a login's lifetime
MAX_REQUEST_BYTES = 1_000_000  # Event Hubs refuses a request of more than 1,046,528

_drain_by_nodes = MessageAccumulator.drain_by_nodes


def apply() -> None:
    conn.AIOKafkaConnection = RenewedConnection
    MessageAccumulator.drain_by_nodes = _drain_one_request_each
    PartitionRecords._contains_abort_marker = _contains_abort_marker


class RenewedConnection(conn.AIOKafkaConnection):  # type: ignore[misc]
    """A connection that makes way for a new one before its login runs out.

    A broker says how long a login lasts, and drops the connection at its first request after that. aiokafka ignores
    this, so the request fails. Here the connection stops counting as connected shortly before, which makes its client
    open another for the next request. It closes once the requests under way have had time for their answers.
    """

    _retired = False
    _timer: asyncio.TimerHandle | None = None

    def connected(self) -> bool:
        return not self._retired and bool(super().connected())

    def send(self, request: Any, expect_response: bool = True) -> Any:
        answer = super().send(request, expect_response)
        if isinstance(request, SaslAuthenticateRequest):
            return self._note_login(answer)
        return answer

    def close(self, reason: Any = None, exc: Exception | None = None) -> Any:
        if self._timer:
            self._timer.cancel()
        writer = self._writer
        closed = super().close(reason, exc)
        if writer:
            # A TLS transport would wait 30 s for a goodbye that a broker often never sends, and so would a failover.
            writer.transport.abort()
        return closed

    async def _note_login(self, answer: Any) -> Any:
        response = await answer
        # A refused token is answered with a challenge and no error code, which aiokafka takes for success.
        if self._sasl_mechanism == "OAUTHBEARER" and response.sasl_auth_bytes.startswith(b'{"status"'):
            raise errors.SaslAuthenticationFailed(response.sasl_auth_bytes.decode(errors="replace"))
        if lifetime_ms := getattr(response, "session_lifetime_ms", 0):
            self._timer = self._loop.call_later(RENEW_AT * lifetime_ms / 1000, self._retire)
        return response

    def _retire(self) -> None:
        self._retired = True
        self._timer = self._loop.call_later(self._request_timeout, self.close, conn.CloseReason.IDLE_DROP)


def _drain_one_request_each(
    self: Any, ignore_nodes: Set[int], muted_partitions: Set[TopicPartition] = frozenset()
) -> Any:
    """Holds back the batches that would make a broker's request too large. They go once that request is answered.

    aiokafka bounds each batch, but puts a batch for every partition into one request.
    """
    sizes = Counter[int]()
    deferred = set(muted_partitions)
    for partition, batches in self._batches.items():
        leader = self._cluster.leader_for_partition(partition)
        if partition in deferred or leader in (None, -1) or not batches:
            continue
        size = batches[0]._builder.size()
        if sizes[leader] and sizes[leader] + size > MAX_REQUEST_BYTES:
            deferred.add(partition)
        else:
            sizes[leader] += size
    return _drain_by_nodes(self, ignore_nodes, deferred)


def _contains_abort_marker(self: Any, batch: Any) -> bool:
    """Compaction can leave a transaction's marker as a batch with no record, on which aiokafka raises."""
    record = next(batch, None)
    return record is not None and bool(ControlRecord.parse(record.key) == ABORT_MARKER)
