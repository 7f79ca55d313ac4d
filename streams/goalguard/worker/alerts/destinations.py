"""The places in `GOALGUARD_ALERT_URLS`. A URL holds a secret, so it is never logged or shown."""

import hashlib
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from goalguard.errors import UserError
from goalguard.formats.words import CONTROLS
from goalguard.settings import Settings
from goalguard.worker.alerts.routes import Route, routes_by_url
from goalguard_schemas.ledger import Alert, AlertKind

if TYPE_CHECKING:
    from apprise import Apprise

MAX_DESTINATIONS = 16

_URGENCY: dict[AlertKind, str] = {
    "data-lost": "failure",
    "spike": "failure",
    "budget-80": "warning",
    "budget-100": "failure",
    "block": "warning",
    "failed": "failure",
    "request": "info",
    "unpriced-model": "info",
}
# Apprise escapes HTML and Markdown, but passes on chat commands: `<!channel>`, `<url|words>` and `@everyone`.
_BRACKETS = str.maketrans("<>", "\u2039\u203a")
_MENTION = re.compile(r"@(?=everyone|here|channel|all|room)|(?<!\w)@", re.IGNORECASE)


@dataclass(frozen=True)
class Destination:
    name: str
    id: str  # the same on every worker, whatever the order of the URLs
    apprise: "Apprise" = field(repr=False)
    routes: list[Route]

    def wants(self, alert: Alert) -> bool:
        return any(route.takes(alert) for route in self.routes)

    def describe(self) -> str:
        if Route() in self.routes:
            return self.name
        return f"{self.name}, for {' and '.join(map(str, self.routes))}"

    def send(self, alert: Alert) -> bool:
        """Blocks until the service has answered."""
        title, body = _as_text(alert.title), _as_text(alert.message)
        return bool(self.apprise.notify(body, title, notify_type=_URGENCY[alert.kind], body_format="text"))


def destinations(settings: Settings) -> list[Destination]:
    if not settings.alert_urls:
        return []
    from apprise import Apprise  # a worker with no alerts starts sooner without it

    urls = routes_by_url(settings.alert_urls.get_secret_value())
    if len(urls) > MAX_DESTINATIONS:
        raise UserError(f"GOALGUARD_ALERT_URLS has {len(urls)} URLs, and may have {MAX_DESTINATIONS}.")
    found = []
    for number, (url, routes) in enumerate(urls.items(), 1):
        apprise = Apprise()
        if not apprise.add([url]):
            raise UserError(
                f"GOALGUARD_ALERT_URLS: URL {number} is not one that Apprise knows. "
                "Write them like slack://TOKEN/CHANNEL or jsons://HOST/PATH, with spaces between."
            )
        name = f"URL {number} ({url.partition('://')[0]})"
        found.append(Destination(name, hashlib.sha256(url.encode()).hexdigest()[:12], apprise, routes))
    return found


def _as_text(text: str) -> str:
    return _MENTION.sub("@\u200b", CONTROLS.sub("", text).translate(_BRACKETS))
