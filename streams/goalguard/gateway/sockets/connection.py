"""The connector's WebSocket: frames in, events out."""

import asyncio
import logging
from contextlib import suppress

from fastapi import HTTPException
from pydantic import ValidationError
from starlette.requests import HTTPConnection
from websockets.http11 import Request

from goalguard import list_prices
from goalguard.clock import now_ms
from goalguard.gateway import metrics
from goalguard.gateway.api.access import identify
from goalguard.gateway.api.perimeter import FOREIGN, is_foreign
from goalguard.gateway.kafka.writer import NotWritten
from goalguard.gateway.limits import MAX_DEAD_LETTERS_PER_CONNECTION, MAX_SESSIONS_PER_INSTANCE
from goalguard.gateway.services import Services
from goalguard.gateway.sockets.asking import Asking
from goalguard.gateway.sockets.briefer import Briefer
from goalguard.gateway.sockets.instance import Route
from goalguard.gateway.sockets.link import Link
from goalguard.gateway.sockets.refusal import refusal
from goalguard.gateway.sockets.websocket import WebSocket
from goalguard.list_prices.table import in_force
from goalguard_schemas.base import session_key, with_repo
from goalguard_schemas.events import Reported
from goalguard_schemas.fleet import DeadLetter
from goalguard_schemas.topics import DEAD_LETTERS
from goalguard_schemas.wire import PATH, PROTOCOL, UPSTREAM, Ack, Ask, Hello, Refused, Send, Welcome

log = logging.getLogger(__name__)

_REFUSALS = {400: "protocol", 404: "protocol", 429: "connections"}
_writing: set[asyncio.Task[None]] = set()  # the event loop keeps only weak references to its tasks


def admit(gateway: Services, socket: WebSocket, request: Request) -> "Connection":
    """Raises `HTTPException` unless the request is a connector's, and there is room for it."""
    headers = [(name.lower().encode(), value.encode(errors="replace")) for name, value in request.headers.raw_items()]
    asking = HTTPConnection({"type": "websocket", "headers": headers})
    if is_foreign(asking.headers):
        metrics.REFUSALS.labels("origin").inc()
        raise HTTPException(403, FOREIGN)
    try:
        if request.path.partition("?")[0] != PATH:
            raise HTTPException(404, f"The gateway's only WebSocket is at {PATH}.")
        caller = identify(asking, gateway, ("instance",))
        offered = ",".join(request.headers.get_all("Sec-WebSocket-Protocol")).split(",")
        if PROTOCOL not in map(str.strip, offered):
            raise HTTPException(400, f"This gateway speaks {PROTOCOL}. Run `goalguard connect` again on that host.")
        if full := gateway.router.full(caller.name):
            raise HTTPException(429, full)
    except HTTPException as error:
        metrics.REFUSALS.labels(_REFUSALS.get(error.status_code, "token")).inc()
        raise
    return Connection(Link(socket, caller, Briefer(gateway.history, caller.name, caller.labels)), gateway)


class Connection:
    __slots__ = ("_asking", "_gateway", "_instance", "_link", "_refused")

    def __init__(self, link: Link, gateway: Services) -> None:
        self._link = link
        self._gateway = gateway
        self._instance = gateway.router.join(link)
        self._asking: Asking | None = None  # few connections ever need one
        self._refused = 0

    def opened(self) -> None:
        link, caller = self._link, self._link.caller
        welcome = Welcome(instance=caller.name, labels=caller.labels, control=self._gateway.history.version)
        link.tell(welcome, link.briefer.first())

    def closed(self) -> None:
        self._gateway.router.leave(self._link, self._instance)

    def receive(self, message: bytes, *, is_text: bool) -> None:
        link = self._link
        if (delay := self._instance.delay()) > 0:
            link.socket.pause()
            asyncio.get_running_loop().call_later(delay, link.socket.resume)
        if not is_text:
            self._refuse("frame", Refused(cause="frame: not text"))
            return
        try:
            frame = UPSTREAM.validate_json(message)
        except ValidationError as error:
            self._refuse("frame", refusal(message, error))
            return
        if isinstance(frame, Send):
            self._forward(frame, now_ms())
        elif isinstance(frame, Ask):
            self._asking = self._asking or Asking(link, self._instance, self._gateway)
            self._asking.take(frame)
        else:
            if isinstance(frame, Hello):
                link.hello = frame
            else:
                # A connector cannot confirm a halt before it is made.
                link.synced = max(link.synced, min(frame.control, self._gateway.history.version))
            self._gateway.router.announce(link, self._instance)

    def _forward(self, frame: Send, received: int) -> None:
        report, link, writer = frame.report, self._link, self._gateway.writer
        routes = self._instance.routes
        key = session_key(link.caller.name, report.session, report.created_at).encode()
        name = key, report.meter
        route = routes.pop(name, None)
        # A last report needs no place, so the totals of a session that was refused one still arrive.
        if route is None and not report.ended and not self._instance.make_room():
            cause = f"the instance has {MAX_SESSIONS_PER_INSTANCE} live sessions"
            self._refuse("sessions", Refused(meter=report.meter, seq=report.seq, cause=cause))
            return
        if route is None:
            route = Route(link, writer.partition(key))
            if report.repo:
                self._gateway.router.note_repo(link, self._instance, report.repo)
        self._gateway.router.note_report(link)
        haste = route.haste_of(report)
        if link.synced < link.to_confirm:
            haste = "now"  # this may be what brings a halt to the session, and an operator waits for that
        if not report.ended:
            route.note(link, report)
            routes[name] = route
        at = max(received - frame.age_ms, 0)
        event = Reported(
            received=received,
            control=self._gateway.history.version,
            instance=link.caller.name,
            labels=with_repo(link.caller.labels, report.repo),
            at=at,
            rates=list_prices.of_report(report, at, in_force(self._gateway.history.prices)),
            report=report,
        )
        if briefing := link.briefer.for_report(report, received):
            link.tell(briefing)
        metrics.REPORTS.inc()
        written = writer.event(key, route.partition, event, haste)
        link.ack_when(written, Ack(meter=report.meter, seq=report.seq))

    def _refuse(self, kind: str, refused: Refused) -> None:
        metrics.REFUSALS.labels(kind).inc()
        self._link.tell(refused)
        self._refused += 1
        if self._refused <= MAX_DEAD_LETTERS_PER_CONNECTION:
            log.warning("refused a frame of %s: %s", self._link.caller.name, refused.cause)
            letter = DeadLetter(key=f"gateway/{self._link.caller.name}", at=now_ms(), cause=refused.cause)
            # The socket is not read meanwhile, so that one connection has one such write under way at most.
            self._link.socket.pause()
            task = asyncio.create_task(self._keep(letter))
            _writing.add(task)
            task.add_done_callback(_writing.discard)

    async def _keep(self, letter: DeadLetter) -> None:
        with suppress(NotWritten):
            await self._gateway.writer.write(DEAD_LETTERS, letter.key, letter)
        self._link.socket.resume()
