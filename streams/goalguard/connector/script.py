"""The installer as one POSIX shell script, for hosts without the Python package."""

import json
from importlib.resources import files
from shlex import quote

from goalguard.connector import install, patch, versions


def render(url: str, instance: str, token: str, briefing: str) -> str:
    escaped_url = json.dumps(url)[1:-1]
    values = {
        "URL": escaped_url,
        "INSTANCE": instance,
        "TOKEN": token,
        "BRIEFING": briefing,
        "ROW": patch.row({"url": url}),
        "BEFORE_URL": patch.row({"url": ""}).rpartition('"')[0],
        "COMMENT": patch.COMMENT,
        "ONLY_ROW": patch.ONLY_ROW,
        "CREATED": install.CREATED,
        "SPARE_BYTES": str(install.SPARE_BYTES),
        "LAST_STARTED": versions.LAST_STARTED,
        "TOO_OLD": versions.TOO_OLD,
        "WOULD_NOT_START": versions.WOULD_NOT_START,
    }
    lines = [f"{name}={quote(value)}" for name, value in values.items()]
    lines.append("copy_plugin() {")
    lines += [f'  put "$1"/{quote(name)} 644 {quote(text.decode())}' for name, text in install.plugin_files().items()]
    lines.append("}")
    return files("goalguard.connector").joinpath("install.sh").read_text("utf-8").replace("@VALUES@", "\n".join(lines))
