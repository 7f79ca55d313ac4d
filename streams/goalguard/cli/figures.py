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

Document = dict[str, Any]  # an answer of the API, or a part of one

ESTIMATED = "~ estimated: a model had no known price, or its provider gave no count."

_COLOURS = {
    "red": ("blocked", "failed", "block", "deny", "spent", "unsupported"),
    "yellow": ("waiting", "paused", "pause", "low", "outdated"),
    "green": ("running", "resume", "online"),
    "dim": ("idle", "ended", "quiet", "offline"),
}


def fetch(path: str, labels: list[str] | None = None, **params: object) -> Document:
    """A read route's answer, as the read model has it at this moment."""
    pairs = [f"{name}={value}" for name, value in parse_labels(labels).items()]
    document: Document = call("GET", path, params=params | {"label": pairs})
    return document


def read(path: str, labels: list[str] | None = None, **params: object) -> Document:
    """An answer that includes all that happened before this call. If it does not, standard error says so."""
    document = fetch(path, labels, **params, fresh=True)
    if warning := staleness(document):
        errors.print(warning, style="yellow")
    return document


def staleness(document: Document, failure: str | None = None) -> str | None:
    """Why a document is not current, if it is not. `failure` is why no newer one could be read."""
    view = document["view"]
    if failure or view["state"] == "stale":
        return f"STALE: this is as of {moment(view['asOf'])}. {failure or view['message']}"
    message: str | None = view["message"]
    return message


def present(document: Document) -> int:
    """The time that a document describes. For a stale one, that is when it was last updated."""
    view = document["view"]
    return int(view["asOf" if view["state"] == "stale" else "now"])


def coloured(word: str) -> Text:
    """A state or an action, in the colour that it has in every command."""
    return Text(word, next((colour for colour, words in _COLOURS.items() if word in words), ""))


def session_state(row: Document) -> Text:
    text = coloured(row["state"])
    if row["state"] == "ended" and row["code"] and row["goal"]:
        text.append(f", goal {row['goal']['phase']}:")
    text = Text.assemble(text, f" {row['code']}" if row["code"] else "")
    if not row["online"] and row["state"] not in ("complete", "ended"):
        text.append(" (offline)", "dim")
    return text


def dollars(usd: str, *, estimated: bool = False) -> str:
    """An exact amount, rounded for reading. `~` marks one that is partly estimated."""
    return ("~" if estimated else "") + show_usd(to_picos(Decimal(usd)))


def tokens(count: int) -> str:
    """A count, shortened to such as `1.2M` from 10,000 up."""
    for suffix, scale in (("B", 10**9), ("M", 10**6), ("k", 10**3)):
        if abs(count) >= max(scale, 10_000):
            return f"{count / scale:.1f}".removesuffix(".0") + suffix
    return f"{count:,}"


def labels(pairs: dict[str, str]) -> str:
    return " ".join(f"{name}={value}" for name, value in pairs.items())


def local(at: int) -> datetime:
    return datetime.fromtimestamp(at // 1000).astimezone()


def moment(at: int) -> str:
    return show_time(at, zone=None)
