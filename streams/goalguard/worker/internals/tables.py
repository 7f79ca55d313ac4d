"""Faust's tables, kept in fenced partitions."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Generic

from faust.stores.base import Store
from faust.tables import TableManager
from faust.types import TP
from typing_extensions import override

from goalguard.worker.runtime.agent_spec import AgentSpec, State
from goalguard.worker.runtime.partition import Partition

if TYPE_CHECKING:
    from goalguard.worker.internals.app import App


class FencedStore(Store[bytes, bytes], Generic[State]):
    """Reads as the changelog's rows for the partitions that this worker owns. Only a step writes."""

    app: "App"

    def __init__(self, spec: AgentSpec[State], table: Any) -> None:
        super().__init__("fenced://", table.app, table, loop=table.loop)
        self.spec = spec
        self.partitions: dict[int, Partition[State]] = {}
        self._generation = -1

    @override
    async def on_rebalance(
        self, assigned: set[TP], revoked: set[TP], newly_assigned: set[TP], generation_id: int = 0
    ) -> None:
        source = self.spec.source.name(self.app.context.settings.prefix)
        owned = {tp.partition for tp in assigned if tp.topic == source}
        # In a generation that this worker missed, another may have owned any of them.
        kept = owned if generation_id == self._generation + 1 else set()
        self._generation = generation_id
        for number in self.partitions.keys() - kept:
            self.partitions.pop(number).drop()
        for number in sorted(owned - self.partitions.keys()):
            self.partitions[number] = Partition(self.spec, number, self.app.context)

    def _rows(self) -> dict[bytes, bytes]:
        return {row: value for p in self.partitions.values() for row, value in p.states.rows().items()}

    @override
    def __getitem__(self, key: bytes) -> bytes:
        return self._rows()[key]

    @override
    def __iter__(self) -> Iterator[bytes]:
        return iter(self._rows())

    @override
    def __len__(self) -> int:
        return len(self._rows())

    def _refuse(self, *_: Any, **__: Any) -> Any:
        raise TypeError("only a step changes this table")

    __setitem__ = __delitem__ = apply_changelog_batch = reset_state = backup_partition = restore_backup = _refuse


class Tables(TableManager):
    app: "App"

    @override
    async def on_start(self) -> None:
        await self._update_channels()

    @override
    async def on_rebalance(
        self, assigned: set[TP], revoked: set[TP], newly_assigned: set[TP], generation_id: int = 0
    ) -> None:
        # Loading goes on in the background, because no heartbeat is sent until this returns.
        for table in self.values():
            await table.on_rebalance(assigned, revoked, newly_assigned, generation_id)
        self.app.flow_control.resume()  # this empties the agents' queues, so nothing may be read before it
        self.app.source.resume_flow()
        await self.app._fetcher.maybe_start()
        self.app.rebalancing = False
        self.app.source.resume_when_loaded()
