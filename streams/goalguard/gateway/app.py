"""The HTTP application: its routes, and how an error becomes `{"detail": sentence}`."""

from http import HTTPStatus

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from goalguard.errors import UserError
from goalguard.gateway.api import (
    audit,
    enrol,
    grants,
    halts,
    health,
    incident,
    login,
    orders,
    policy,
    prices,
    read,
    requests,
    tokens,
)
from goalguard.gateway.api.perimeter import Perimeter

MAX_PROBLEMS = 5
ROUTES = (
    health,
    policy,
    prices,
    tokens,
    login,
    enrol,
    halts,
    grants,
    requests,
    orders,
    audit,
    incident,
    read,
)

_PATTERNS = {
    "id": "an id has 1 to 128 letters, digits and _.:@~+=- with no spaces",
    "budget": "no budget has a name like that; `goalguard budgets` lists them",
    "usd": 'write dollars like "50" or "0.25", below a billion and with at most 12 decimal places',
}


def build() -> FastAPI:
    """The caller sets `state.parts` before serving."""
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    for module in ROUTES:
        app.include_router(module.router)
    app.add_middleware(Perimeter)
    app.exception_handler(HTTPException)(_http_error)
    app.exception_handler(UserError)(_user_error)
    app.exception_handler(RequestValidationError)(_invalid_request)
    app.exception_handler(Exception)(_own_fault)
    return app


async def _http_error(request: Request, error: HTTPException) -> JSONResponse:
    detail = error.detail
    if detail == HTTPStatus(error.status_code).phrase:  # the router's own, which is no sentence
        detail = f"The gateway has nothing at {request.method} {request.url.path!r}."
    return JSONResponse({"detail": detail}, error.status_code, error.headers)


async def _user_error(_: Request, error: UserError) -> JSONResponse:
    return JSONResponse({"detail": str(error).encode(errors="replace").decode()}, getattr(error, "status", 400))


async def _invalid_request(request: Request, error: RequestValidationError) -> JSONResponse:
    problems = []
    for problem in error.errors()[:MAX_PROBLEMS]:
        if problem["type"] == "json_invalid" or tuple(problem["loc"]) == ("body",):
            problems.append("Send a JSON object, with `Content-Type: application/json`.")
        else:
            where = ".".join(map(str, problem["loc"][1:]))
            cause = _PATTERNS.get(where) if problem["type"] == "string_pattern_mismatch" else None
            problems.append(f"{where}: {cause or problem['msg'].removeprefix('Value error, ').rstrip('.')}.")
    return await _user_error(request, UserError(" ".join(problems)))


async def _own_fault(_: Request, __: Exception) -> JSONResponse:
    return JSONResponse({"detail": "The gateway failed on this request. Its log has the cause."}, 500)
