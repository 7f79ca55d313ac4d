"""`goalguard connect` and `disconnect`."""

import os
import socket
from json import dumps
from pathlib import Path
from typing import Annotated, Any

import typer

from goalguard import settings
from goalguard.api_client import call
from goalguard.cli.options import LabelOption, parse_labels
from goalguard.formats.words import show_labels
from goalguard.terminal import Json, exit_with_json, out, warn

app = typer.Typer()

DshHome = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The harness's home.", show_default="$DSH_HOME or ~/.dsh")
]


@app.command()
def connect(
    dsh_home: DshHome = None,
    label: LabelOption = None,
    label_repo: Annotated[
        bool | None, typer.Option(help="Label each session with its Git repository.", show_default="as before")
    ] = None,
    name: Annotated[str | None, typer.Option(help="How a new instance's id starts.", show_default="host name")] = None,
    json: Json = False,
) -> None:
    """Enrol a harness home as an instance, and install the connector in it.

    Uses the local stack, your `goalguard login`, or GOALGUARD_URL with an enrolment token in GOALGUARD_TOKEN or
    GOALGUARD_TOKEN_FILE. Run it again to replace the labels, or to upgrade the connector, which needs no token.
    """
    from goalguard.connector import install, survey

    home, labels = _home(dsh_home), parse_labels(label)
    harness = survey.harness_version(home)
    survey.refuse_if_harmful(harness)
    enrolled = enrol(home, settings.load(), labels, name)
    warnings = survey.warnings(home, harness)
    if label_repo is not None:
        install.label_repo(home, label_repo)
    if label_repo and "repo" in enrolled["labels"]:
        warnings.append(f"This host has the label repo={enrolled['labels']['repo']}, so all its sessions keep that.")
    exit_with_json({**enrolled, "home": str(home), "harness": harness, "warnings": warnings}, when=json)
    tags = f" ({show_labels(enrolled['labels'])})" if enrolled["labels"] else ""
    out.print(f"Connected {home} to {enrolled['url']} as {enrolled['instance']}{tags}.")
    if label_repo and "repo" not in enrolled["labels"]:
        out.print("Each session will get the label `repo`, from its Git remote.")
    if harness:
        out.print(f"Start or restart the harness ({harness}) with that home. Type /guard in it to see its limits.")
    warn(*warnings, screen=out)


def enrol(home: Path, found: settings.Settings, labels: dict[str, str], name: str | None = None) -> dict[str, Any]:
    """Gets the home an identity, and installs the connector. Returns the gateway's answer, with `url` and no token."""
    from goalguard.connector import install

    install.check(home)
    previous = install.stored_token(home)
    body = {"name": name or socket.gethostname().partition(".")[0], "labels": labels, "previous": previous}
    if previous and not found.token and not found.denied:
        found = settings.Settings(url=found.url or install.stored_url(home), token=previous)
    enrolled = call("POST", "/enrol", body={key: value for key, value in body.items() if value}, using=found)
    url = str(found.url).rstrip("/")
    install.install(home, url, enrolled.pop("token"), dumps(enrolled.pop("briefing")))
    return {**enrolled, "url": url}


@app.command()
def disconnect(dsh_home: DshHome = None, json: Json = False) -> None:
    """Remove the connector from a harness home. Needs no stack."""
    from goalguard.connector import install, survey

    home = _home(dsh_home)
    removed, unsent = install.uninstall(home), install.has_unsent_usage(home)
    warnings = [
        f"The connector is still installed as a bundle. Remove it with `{command}`."
        for command in survey.bundle_removals(home)
    ]
    exit_with_json({"home": str(home), "removed": removed, "unsentUsage": unsent, "warnings": warnings}, when=json)
    warn(*warnings, screen=out)
    if not removed:
        if not warnings:
            out.print(f"{home} is not connected.")
        return
    out.print(f"Disconnected {home}. Restart any harness that is running on it.")
    if unsent:
        out.print(f"Usage not yet reported is kept in {home / install.STATE}. Connect again to have it sent.")
    else:
        out.print(f"{home / install.STATE} is kept, so that connecting again gives the same instance.")


def _home(given: Path | None) -> Path:
    """The harness's home, found as the harness itself finds it."""
    return Path(given or os.environ.get("DSH_HOME", "").strip() or "~/.dsh").expanduser().absolute()
