"""Settings: `GOALGUARD_*` variables, or else those that a local stack left in `GOALGUARD_HOME`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from dotenv import dotenv_values
from pydantic import BaseModel, Field, SecretStr, ValidationError, field_validator

from goalguard.errors import UserError

SECRETS = ("secret", "token", "kafka_password", "redis", "alert_urls")  # each also as GOALGUARD_<NAME>_FILE


class Settings(BaseModel):
    url: str | None = None
    token: SecretStr | None = None
    secret: SecretStr | None = None
    redis: SecretStr | None = None
    alert_urls: SecretStr | None = None
    prefix: str = Field("goalguard", pattern=r"^[A-Za-z0-9._-]{1,100}$")
    kafka: str | None = None
    kafka_tls: bool = False
    kafka_ca: Path | None = None
    kafka_cert: Path | None = None
    kafka_key: Path | None = None
    kafka_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] | None = None
    kafka_user: str | None = None
    kafka_password: SecretStr | None = None
    kafka_token_url: str | None = None
    kafka_token_scope: str | None = None
    kafka_token_command: str | None = None
    kafka_token_extensions: str | None = None
    kafka_compression: Literal["zstd", "gzip", "none"] = "zstd"
    kafka_request_timeout_ms: int | None = Field(None, ge=1000, le=300_000)
    # How long a killed worker's partitions go unserved. By default, brokers allow no less.
    kafka_session_timeout_ms: int = Field(6000, ge=6000, le=300_000)

    @field_validator("url", *SECRETS, mode="before")
    @classmethod
    def _trim(cls, value: object) -> object:
        """A value that was pasted, or came from a file or a secret store, often ends in a line break."""
        return value.strip() or None if isinstance(value, str) else value


def home() -> Path:
    return Path(os.environ.get("GOALGUARD_HOME") or "~/.local/share/goalguard").expanduser().resolve()


def stack_file() -> Path:
    return home() / "stack.env"


def load() -> Settings:
    # The local stack's credentials are never mixed with an address from elsewhere.
    elsewhere = os.environ.get("GOALGUARD_URL") or os.environ.get("GOALGUARD_KAFKA")
    stored = {} if elsewhere else from_variables(dotenv_values(stack_file()))
    try:
        return Settings.model_validate(stored | from_variables(os.environ) | _from_files())
    except ValidationError as error:
        problems = (f"GOALGUARD_{str(e['loc'][0]).upper()}: {e['msg']}" for e in error.errors())
        raise UserError("\n".join(problems)) from None


def from_variables(variables: Mapping[str, str | None]) -> dict[str, str]:
    """The `GOALGUARD_*` variables that are not empty, by the names of their settings."""
    values = {name: variables.get(f"GOALGUARD_{name.upper()}") for name in Settings.model_fields}
    return {name: value for name, value in values.items() if value}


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
