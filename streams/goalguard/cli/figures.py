"""The read routes' figures, as a terminal shows them."""

from datetime import datetime
from decimal import Decimal
from typing import Any

from rich.text import Text

from goalguard.api_client import call
from goalguard.cli.options import parse_labels
from goalguard.formats.times import show_time
from goalguard.terminal import errors
from goalguard_schemas.amounts import show_usd, to_picos

Document = dict[str, Any]

_COLOURS = {
    "red": ("blocked", "block", "deny", "spent", "unsupported"),
    "yellow": ("waiting", "paused", "pause", "low", "outdated"),
    "green": ("running", "resume", "online"),
    "dim": ("idle", "ended", "quiet", "offline"),
}


def read(path: str, labels: list[str] | None = None, **params: object) -> Document:
    """Says on standard error if the answer is not current."""
    pairs = [f"{name}={value}" for name, value in parse_labels(labels).items()]
    document: Document = call("GET", path, params=params | {"label": pairs, "fresh": True})
    view = document["view"]
    if view["state"] == "stale":
        errors.print(f"STALE: this is as of {moment(view['asOf'])}. {view['message']}", style="yellow")
    elif view["message"]:
        errors.print(view["message"], style="yellow")
    return document


def plain(text: str) -> str:
    """Text from a topic cannot steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)


def coloured(word: str) -> Text:
    return Text(word, next((colour for colour, words in _COLOURS.items() if word in words), ""))


def dollars(usd: str, *, estimated: bool = False) -> str:
    return ("~" if estimated else "") + show_usd(to_picos(Decimal(usd)))


def tokens(count: int) -> str:
    for suffix, scale in (("B", 10**9), ("M", 10**6), ("k", 10**3)):
        if abs(count) >= max(scale, 10_000):
            return f"{count / scale:.1f}".removesuffix(".0") + suffix
    return f"{count:,}"


def labels(pairs: dict[str, str]) -> str:
    return plain(" ".join(f"{name}={value}" for name, value in pairs.items()))


def local(at: int) -> datetime:
    return datetime.fromtimestamp(at // 1000).astimezone()


def moment(at: int) -> str:
    return show_time(at, zone=None)
