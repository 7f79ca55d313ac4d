"""Settings: `GOALGUARD_*` variables, or else those that a local stack left in `GOALGUARD_HOME`."""

import os
from pathlib import Path
from typing import Literal

from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from goalguard.errors import UserError

SECRETS = ("secret", "token", "kafka_password", "redis", "alert_urls")  # each also as GOALGUARD_<NAME>_FILE


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="GOALGUARD_", env_ignore_empty=True, extra="ignore")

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
    kafka_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None = None
    kafka_user: str | None = None
    kafka_password: SecretStr | None = None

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
    try:
        return Settings(_env_file=None if elsewhere else stack_file(), **_from_files())  # type: ignore[arg-type]
    except ValidationError as error:
        problems = (f"GOALGUARD_{str(e['loc'][0]).upper()}: {e['msg']}" for e in error.errors())
        raise UserError("\n".join(problems)) from None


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
