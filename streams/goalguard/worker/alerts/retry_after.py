"""How long a service has asked to be left alone.

Apprise says only whether a delivery worked. All its services use `requests`, so the header is read there.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any

MAX_WAIT_S = 600  # the alerts behind this one wait too

_headers: ContextVar[list[str]] = ContextVar("headers")  # Apprise copies the context into any thread that it uses


def attempt(send: Callable[[], bool]) -> tuple[bool, float]:
    """Whether `send` worked, and the seconds in any `Retry-After` that it was answered with."""
    _watch_responses()
    headers: list[str] = []
    _headers.set(headers)
    delivered = send()
    return delivered, min(max(map(_seconds, headers), default=0), MAX_WAIT_S)


@cache
def _watch_responses() -> None:
    from requests import Session

    send = Session.send

    def watched(*args: Any, **options: Any) -> Any:
        response = send(*args, **options)
        _headers.get([]).append(response.headers.get("Retry-After", ""))
        return response

    Session.send = watched  # type: ignore[method-assign]


def _seconds(header: str) -> float:
    """The header is a number of seconds, or a date."""
    if header.strip().isdecimal():
        return float(header)
    with suppress(ValueError):
        return parsedate_to_datetime(header).timestamp() - time.time()
    return 0
