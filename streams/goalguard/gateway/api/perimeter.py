"""What every request meets before any route: the origin check, the bound on its body, and protective headers."""

from fastapi import HTTPException
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from goalguard.gateway import metrics
from goalguard.gateway.limits import MAX_BODY_BYTES

FOREIGN = "Pages from other sites may not call the gateway."

_POLICY = b"default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'; form-action 'self'"
_HEADERS = {
    b"content-security-policy": _POLICY,
    b"x-content-type-options": b"nosniff",
    b"referrer-policy": b"same-origin",
    b"cache-control": b"no-store",
}


class Perimeter:
    """ASGI middleware around the whole application."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan" and is_foreign(Headers(scope=scope)):
            metrics.REFUSALS.labels("origin").inc()
            await JSONResponse({"detail": FOREIGN}, 403)(scope, receive, send)
        elif scope["type"] == "http":
            await self._app(scope, _bounded(receive), _with_headers(send))
        else:
            await self._app(scope, receive, send)


def is_foreign(headers: Headers) -> bool:
    """Whether a page of another site made the request. Commands and connectors send no `Origin`."""
    # Only a browser sets Sec-Fetch-Site, and it stays true behind a proxy that rewrites Host.
    if "origin" not in headers or headers.get("sec-fetch-site") == "same-origin":
        return False
    return headers["origin"].partition("://")[2].lower() != headers.get("host", "").lower()


def _bounded(receive: Receive) -> Receive:
    """Counts a body as it arrives, since `Content-Length` can be missing or wrong."""
    size = 0

    async def bounded() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > MAX_BODY_BYTES:
            raise HTTPException(413, f"A request may hold {MAX_BODY_BYTES // 1024} KiB, and this one is larger.")
        return message

    return bounded


def _with_headers(send: Send) -> Send:
    """Adds the protective headers to a response, unless its route has set its own."""

    async def with_headers(message: Message) -> None:
        if message["type"] == "http.response.start":
            message["headers"] = list((_HEADERS | dict(message.get("headers", ()))).items())
        await send(message)

    return with_headers
