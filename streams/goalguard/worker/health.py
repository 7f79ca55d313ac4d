"""The worker's port: health for anyone, and metrics for the holder of a token."""

import os
import socket

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from goalguard import auth
from goalguard.errors import UserError
from goalguard.worker.runtime.context import Context
from goalguard.worker.runtime.watchdog import Watchdog

READERS = ("viewer", "admin")


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise UserError(f"Cannot listen on {host}:{port}: {cause}. Choose another --host or --port.") from None


async def serve(listener: socket.socket, context: Context, watchdog: Watchdog) -> None:
    async def healthz(_: web.Request) -> web.Response:
        return web.json_response({"ok": True})

    async def readyz(_: web.Request) -> web.Response:
        trouble = watchdog.trouble()
        return web.json_response({"ok": not trouble, "detail": trouble or "ready"}, status=503 if trouble else 200)

    async def metrics(request: web.Request) -> web.Response:
        if refusal := _refusal(request, context):
            return web.json_response({"detail": refusal[1]}, status=refusal[0], headers={"WWW-Authenticate": "Bearer"})
        return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application()
    app.add_routes([web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", metrics)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.SockSite(runner, listener).start()


def _refusal(request: web.Request, context: Context) -> tuple[int, str] | None:
    if not context.settings.secret:
        return 403, "This worker cannot check tokens. Give it the gateway's GOALGUARD_SECRET."
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    caller = auth.verified(context.settings, token) if scheme.lower() == "bearer" else None
    if not caller:
        return 401, "Send a viewer's token as `Authorization: Bearer TOKEN`."
    if refusal := caller.refusal(context.control.history):
        return 401, refusal
    if caller.role not in READERS or caller.labels:
        return 403, "Metrics cover the whole fleet, so they need a viewer's or admin's token with no labels."
    return None
