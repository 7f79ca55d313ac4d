"""Gets a bundle from the gateway, for those who have a token and no right to read Kafka."""

import os
import tempfile
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from goalguard import api_client
from goalguard.errors import UserError
from goalguard.replay import export
from goalguard.replay.bundle import FILES
from goalguard.replay.source import Scope
from goalguard.settings import Settings


def is_needed(settings: Settings) -> bool:
    """A local stack's Kafka is always at hand, but someone who gives a token wants to see what that token may."""
    has_given_token = any(os.environ.get(name) for name in ("GOALGUARD_TOKEN", "GOALGUARD_TOKEN_FILE"))
    return not settings.kafka or (has_given_token and not os.environ.get("GOALGUARD_KAFKA"))


def bundle(scope: Scope, out: Path, *, events_only: bool = False) -> None:
    labels = [f"{name}={value}" for name, value in scope.labels.items()]
    params = scope.model_dump(exclude={"labels"}) | {"label": labels, "only": "events" if events_only else None}
    export.check_vacant(out)
    with tempfile.TemporaryFile() as file:
        api_client.call("GET", "/export", params=params, into=file)
        try:
            with ZipFile(file) as archive, export.filling(out) as scratch:
                archive.extractall(scratch, FILES)
        except (BadZipFile, KeyError):
            raise UserError("The answer is no bundle. Check that GOALGUARD_URL is a gateway's.") from None
