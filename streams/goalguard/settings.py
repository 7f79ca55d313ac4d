"""Settings: `GOALGUARD_*` variables, or else those of the local stack in `GOALGUARD_HOME`.

A local stack leaves its addresses in `stack.env`. Its secrets come from the running stack, through `handover`.
"""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from io import StringIO
from pathlib import Path
from typing import Literal

from dotenv import dotenv_values
from pydantic import BaseModel, Field, SecretStr, ValidationError, field_validator

from goalguard import handover
from goalguard.errors import UserError

SECRETS = ("secret", "token", "kafka_password", "redis", "alert_urls")  # each also as GOALGUARD_<NAME>_FILE
DEFAULT_HOME = "~/.local/share/goalguard"
HANDOVER_PORT = "GOALGUARD_HANDOVER_PORT"
LOGIN = "login/address.json"  # in the home: the gateway of `goalguard login`, and the port that hands over its token
MAX_METRIC_LABELS = 4
_LOCAL_ONLY = ("local_home", "denied")  # found out, and never set by a variable


class Settings(BaseModel):
    """The text under a field is its entry in the manual. Run `python docs/generate.py` after changing one."""

    url: str | None = None
    """For commands: the gateway's address."""
    token: SecretStr | None = None
    """For commands: a goalguard token, or an OIDC token that a trust rule matches."""
    secret: SecretStr | None = None
    """For gateways and workers: signs every token. At least 32 characters, and the same everywhere."""
    redis: SecretStr | None = None
    """For gateways: a `redis://` or `rediss://` URL. One server, with `maxmemory-policy noeviction`."""
    alert_urls: SecretStr | None = None
    """For workers and `up`: where alerts go, as Apprise URLs with spaces between."""
    trust: Path | None = None
    """For gateways and `up`: a file of trust rules, read at the start."""
    metric_labels: str = "team env"
    """Up to four labels by which `/metrics` splits later spend. Give every gateway the same."""
    prefix: str = Field("goalguard", pattern=r"^[A-Za-z0-9._-]{1,100}$")
    """Starts the name of every topic, group and Redis key. A local stack ignores it."""
    kafka: str | None = None
    """Brokers, as `HOST:PORT` with commas between."""
    kafka_tls: bool = False
    """Use TLS. A CA, a certificate or a login also turns it on."""
    kafka_ca: Path | None = None
    """A PEM file of authorities, in place of the system's."""
    kafka_cert: Path | None = None
    """A PEM certificate, for mutual TLS."""
    kafka_key: Path | None = None
    """Its key, with no passphrase, unless that is in the same file."""
    kafka_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] | None = None
    """`PLAIN`, `SCRAM-SHA-256`, `SCRAM-SHA-512` or `OAUTHBEARER`."""
    kafka_user: str | None = None
    """The user name, or OAuth client id."""
    kafka_password: SecretStr | None = None
    """The password, or OAuth client secret."""
    kafka_token_url: str | None = None
    """For `OAUTHBEARER`: an HTTPS endpoint that offers the client credentials grant."""
    kafka_token_scope: str | None = None
    """The scope to ask it for."""
    kafka_token_command: str | None = None
    """In place of the URL: a command that prints a token within 15 s. It runs without a shell."""
    kafka_token_extensions: str | None = None
    """`NAME=VALUE` pairs to send with the token, with commas between."""
    kafka_compression: Literal["zstd", "gzip", "none"] = "zstd"
    """`zstd`, `gzip` or `none`."""
    kafka_request_timeout_ms: int | None = Field(None, ge=1000, le=300_000)
    """The shortest timeout for any request. Without it, they are 10 to 40 s."""
    kafka_session_timeout_ms: int = Field(6000, ge=6000, le=300_000)
    """How long a dead worker keeps its partitions. By default, brokers allow no less."""
    local_home: Path | None = None  # set if these are the settings of the local stack in that folder
    denied: str | None = None  # why its secrets could not be had

    @field_validator("url", *SECRETS, mode="before")
    @classmethod
    def _trim(cls, value: object) -> object:
        """A value that was pasted, or came from a file or a secret store, often ends in a line break."""
        return value.strip() or None if isinstance(value, str) else value

    @field_validator("metric_labels")
    @classmethod
    def _fit_for_prometheus(cls, value: str) -> str:
        names = dict.fromkeys(value.replace(",", " ").split())
        if len(names) > MAX_METRIC_LABELS or not all(re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name) for name in names):
            raise ValueError(f"give up to {MAX_METRIC_LABELS} names of letters, digits and _, such as team,repo")
        if taken := names.keys() & {"model", "kind", "instance", "session", "job"}:
            raise ValueError(f"`{min(taken)}` cannot be one of them, as it has another meaning in the metrics")
        return " ".join(names)


def home() -> Path:
    return Path(os.environ.get("GOALGUARD_HOME") or DEFAULT_HOME).expanduser().resolve()


def load() -> Settings:
    """What this process was given, on top of the local stack's settings unless it was aimed at another."""
    given = from_variables(os.environ) | _from_files()
    found = _stored_and_handed_over(home(), given) | given
    if "token" not in given:
        found |= _signed_in(home() / LOGIN, found.get("url"))
    try:
        return Settings.model_validate(found)
    except ValidationError as error:
        problems = (f"GOALGUARD_{str(e['loc'][0]).upper()}: {e['msg']}" for e in error.errors())
        raise UserError("\n".join(problems)) from None


def of_local_stack(folder: Path) -> Settings:
    """The settings of the stack in that home, whatever this process was given."""
    return Settings.model_validate(_stored_and_handed_over(folder, {}))


def from_variables(variables: Mapping[str, str | None]) -> dict[str, str]:
    """The `GOALGUARD_*` variables that are not empty, by the names of their settings."""
    values = {name: variables.get(f"GOALGUARD_{name.upper()}") for name in Settings.model_fields}
    return {name: value for name, value in values.items() if value and name not in _LOCAL_ONLY}


def _stored_and_handed_over(folder: Path, given: Mapping[str, str]) -> dict[str, str]:
    addresses = {name: given[name] for name in ("url", "kafka") if name in given}
    if addresses and given.keys() & {"token", "secret"}:
        return {}
    try:
        variables = dotenv_values(stream=StringIO((folder / "stack.env").read_text("utf-8-sig", "replace")))
    except OSError:
        return {}
    stored = from_variables(variables)
    # The local stack's secrets are never mixed with an address from elsewhere.
    if not addresses.items() <= stored.items():
        return {}
    port = variables.get(HANDOVER_PORT) or ""
    if not port.isdecimal():
        return stored  # the home is still as an earlier release left it
    try:
        handed = handover.ask(folder, int(port))
        # The gateway is down for as long as Kafka is. A command can wait out a restart, but not a full disk.
        if "kafka_password" not in handed:
            handover.require_room(folder)
        return stored | handed | {"local_home": str(folder)}
    except handover.Denied as denial:
        return stored | {"denied": str(denial), "local_home": str(folder)}


def _signed_in(file: Path, url: str | None) -> dict[str, str]:
    """The gateway of the last `goalguard login`, unless another is meant, with its token while that lasts."""
    try:
        address = json.loads(file.read_bytes())
    except (OSError, ValueError):
        return {}
    if url and url.strip().rstrip("/") != address["url"]:
        return {}
    with suppress(handover.Denied, KeyError):
        return {"url": address["url"], "token": handover.ask(file.parent, address["port"])["token"]}
    return {"url": address["url"]}


def _from_files() -> dict[str, str]:
    values = {}
    for name in SECRETS:
        variable = f"GOALGUARD_{name.upper()}_FILE"
        if path := os.environ.get(variable):
            try:
                values[name] = Path(path).read_text("utf-8-sig")
            except (OSError, UnicodeError) as error:
                raise UserError(f"{variable}: cannot read {path}: {error}") from None
    return values
