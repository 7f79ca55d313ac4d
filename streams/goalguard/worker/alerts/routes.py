"""Which alerts go to which URL. In `GOALGUARD_ALERT_URLS` a route in square brackets may stand before a URL:

    [spike budget-100] pagerduty://KEY@APIKEY
    [block team=payments] slack://TOKEN/payments

A URL with no route gets every alert. No error quotes the setting, as a slip could have put a secret anywhere in it.
"""

import re
import shlex
from dataclasses import dataclass, field
from typing import get_args

from goalguard.errors import UserError
from goalguard_schemas.ledger import Alert, AlertKind

KINDS: tuple[str, ...] = get_args(AlertKind)
# A comma ends a URL only before the next entry, as it may also be part of one, such as a list of addresses.
_ENTRY = re.compile(
    r"(?:\[(?P<route>[^\]]*)\][\s,]*)?(?P<url>\S*?)(?:,*(?:\s[\s,]*|$)|,+(?=\w+://|\[[^\]]*\]\s*\w+://))"
)


@dataclass(frozen=True)
class Route:
    kinds: tuple[str, ...] = ()  # any of them; none is every kind
    labels: dict[str, str] = field(default_factory=dict)  # all of them

    def takes(self, alert: Alert) -> bool:
        return alert.kind in (self.kinds or KINDS) and self.labels.items() <= alert.labels.items()

    def __str__(self) -> str:
        return f"[{shlex.join([*self.kinds, *(f'{name}={value}' for name, value in self.labels.items())])}]"


def routes_by_url(setting: str) -> dict[str, list[Route]]:
    """A URL that is listed several times gets the alerts of each of its routes, once."""
    found: dict[str, list[Route]] = {}
    entries = [entry for entry in _ENTRY.finditer(setting.strip(", \r\n\t")) if entry[0]]
    for number, entry in enumerate(entries, 1):
        try:
            if not entry["url"] or entry["url"].startswith("["):
                raise ValueError("it must be in one pair of square brackets, with a URL after it")
            found.setdefault(entry["url"], []).append(_route(entry["route"] or ""))
        except ValueError as error:
            raise UserError(
                f"GOALGUARD_ALERT_URLS: route {number} cannot be read: {error}. "
                "Write it like [spike block team=payments] slack://TOKEN/CHANNEL."
            ) from None
    return found


def _route(text: str) -> Route:
    words = shlex.shlex(re.sub(r"\s*=\s*", "=", text), posix=True)
    words.whitespace, words.whitespace_split, words.commenters = ", \r\n\t", True, ""
    kinds, labels = [], dict[str, str]()
    for position, word in enumerate(words, 1):
        name, _, value = word.partition("=")
        if word.lower() in KINDS:
            kinds.append(word.lower())
        elif not (name and value) or (name == "kind" and value in KINDS):
            raise ValueError(f"word {position} is neither a label nor one of the kinds {', '.join(KINDS)}")
        elif labels.setdefault(name, value) != value:
            raise ValueError("it gives one label two values, where each needs an entry of its own")
    return Route(tuple(kinds), labels)
