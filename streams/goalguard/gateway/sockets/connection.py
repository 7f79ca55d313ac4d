"""The connector's WebSocket: frames in, events out."""

import asyncio
import logging
from contextlib import suppress
from typing import Any

from fastapi import APIRouter, HTTPException, WebSocket, WebSocketDisconnect
from fastapi.responses import JSONResponse
from pydantic import ValidationError

from goalguard import list_prices
from goalguard.clock import now_ms
from goalguard.gateway import metrics
from goalguard.gateway.api.access import Gateway, identify
from goalguard.gateway.kafka.writer import NotWritten
from goalguard.gateway.limits import MAX_DEAD_LETTERS_PER_CONNECTION, MAX_SESSIONS_PER_INSTANCE
from goalguard.gateway.services import Services
from goalguard.gateway.sockets.asking import Asking
from goalguard.gateway.sockets.briefer import Briefer
from goalguard.gateway.sockets.instance import Route
from goalguard.gateway.sockets.link import Link
from goalguard.gateway.sockets.refusal import refusal
from goalguard.list_prices.table import in_force
from goalguard_schemas.base import session_key
from goalguard_schemas.events import Reported
from goalguard_schemas.fleet import DeadLetter
from goalguard_schemas.topics import DEAD_LETTERS
from goalguard_schemas.wire import PATH, PROTOCOL, UPSTREAM, Ack, Ask, Hello, Refused, Send, Welcome

log = logging.getLogger(__name__)
router = APIRouter()

CLOSE_S = 5


@router.websocket(PATH)
async def connect(socket: WebSocket, gateway: Gateway) -> None:
    try:
        caller = identify(socket, gateway, ("instance",))
        if PROTOCOL not in socket.scope["subprotocols"]:
            raise HTTPException(400, f"This gateway speaks {PROTOCOL}. Run `goalguard connect` again on that host.")
        if full := gateway.switchboard.full(caller.name):
            raise HTTPException(429, full)
    except HTTPException as error:
        metrics.REFUSALS.labels({400: "protocol", 429: "connections"}.get(error.status_code, "token")).inc()
        await socket.send_denial_response(JSONResponse({"detail": error.detail}, error.status_code, error.headers))
        return
    await _Connection(socket, Link(socket, caller, Briefer(gateway.history, caller.name, caller.labels)), gateway).run()


class _Connection:
    def __init__(self, socket: WebSocket, link: Link, gateway: Services) -> None:
        self._socket = socket
        self._link = link
        self._gateway = gateway
        self._instance = gateway.switchboard.join(link)
        self._asking = Asking(link, self._instance, gateway)
        self._refused = 0

    async def run(self) -> None:
        link, caller = self._link, self._link.caller
        link.tell(Welcome(instance=caller.name, labels=caller.labels, control=self._gateway.history.version))
        link.tell(link.briefer.first())
        tasks: list[asyncio.Task[None]] = []
        with suppress(WebSocketDisconnect, TimeoutError):
            try:
                await self._socket.accept(PROTOCOL)
                tasks = [asyncio.create_task(self._read()), asyncio.create_task(link.pump())]
                endings: list[asyncio.Future[Any]] = [link.closing, *tasks]
                done, _ = await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            finally:
                link.closing.cancel()
                for task in tasks:
                    task.cancel()
                self._gateway.switchboard.leave(link, self._instance)
            for ended in done:
                ended.result()
            if done == {link.closing}:
                await asyncio.wait_for(self._socket.close(*link.closing.result()), CLOSE_S)

    async def _read(self) -> None:
        while (message := await self._socket.receive())["type"] == "websocket.receive":
            received = now_ms()
            if (delay := self._instance.delay()) > 0:
                await asyncio.sleep(delay)
            if (text := message.get("text")) is None:
                await self._refuse("frame", Refused(cause="frame: not text"))
                continue
            try:
                frame = UPSTREAM.validate_json(text)
            except ValidationError as error:
                await self._refuse("frame", refusal(text, error))
                continue
            if isinstance(frame, Send):
                await self._forward(frame, received)
                continue
            if isinstance(frame, Ask):
                self._asking.take(frame)
                continue
            if isinstance(frame, Hello):
                self._link.hello = frame
            else:
                # A connector cannot confirm a halt before it is made.
                self._link.synced = max(self._link.synced, min(frame.control, self._gateway.history.version))
            self._gateway.switchboard.announce(self._link, self._instance)

    async def _forward(self, frame: Send, received: int) -> None:
        report, link, writer = frame.report, self._link, self._gateway.writer
        routes = self._instance.routes
        key = session_key(link.caller.name, report.session, report.created_at).encode()
        name = key, report.meter
        route = routes.pop(name, None)
        # A last report needs no place, so the totals of a session that was refused one still arrive.
        if route is None and not report.ended and not self._instance.make_room():
            cause = f"the instance has {MAX_SESSIONS_PER_INSTANCE} live sessions"
            await self._refuse("sessions", Refused(meter=report.meter, seq=report.seq, cause=cause))
            return
        route = route or Route(link, writer.partition(key))
        haste = route.haste_of(report)
        if not report.ended:
            route.note(link, report)
            routes[name] = route
        at = max(received - frame.age_ms, 0)
        event = Reported(
            received=received,
            control=self._gateway.history.version,
            instance=link.caller.name,
            labels=link.caller.labels,
            at=at,
            rates=list_prices.of_report(report, at, in_force(self._gateway.history.prices)),
            report=report,
        )
        if briefing := link.briefer.for_report(report, received):
            link.tell(briefing)
        metrics.REPORTS.inc()
        written = writer.event(key, route.partition, event, haste)
        await link.ack_when(written, Ack(meter=report.meter, seq=report.seq))

    async def _refuse(self, kind: str, refused: Refused) -> None:
        metrics.REFUSALS.labels(kind).inc()
        self._link.tell(refused)
        self._refused += 1
        if self._refused <= MAX_DEAD_LETTERS_PER_CONNECTION:
            log.warning("refused a frame of %s: %s", self._link.caller.name, refused.cause)
            letter = DeadLetter(key=f"gateway/{self._link.caller.name}", at=now_ms(), cause=refused.cause)
            with suppress(NotWritten):
                await self._gateway.writer.write(DEAD_LETTERS, letter.key, letter)
