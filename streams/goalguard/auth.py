"""Signed tokens. A token says who its holder is, so any gateway with the secret can check it alone.

A local stack has a new secret in each run, which is never on disk. A token that must outlast the run is verified by
its hash instead, which `hand_out` leaves in the stack's home. The hash does not give the token away.
"""

import hashlib
import re
import secrets
from collections.abc import Mapping, Set
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from goalguard.clock import now_ms
from goalguard.control import History
from goalguard.errors import UserError
from goalguard.formats.words import show_labels
from goalguard.settings import Settings
from goalguard_schemas.base import PROBE, Count, Id, Labels, Model, Time
from goalguard_schemas.control import Role
from goalguard_schemas.topics import DAY_MS

MIN_SECRET_CHARS = 32
MAX_NAME_CHARS = 100
MAX_HINT_CHARS = 40
USUAL_LIFETIME_MS = 90 * DAY_MS
RESERVED_LABELS = ("instance", "session")
ANY_VALUE = "*"  # in an enrolment token's label: the host chooses the value
ANY_TOPIC = 0  # for a token that ends with one run of a local stack, whatever becomes of Kafka's data
FIRST_TOKEN_MS = DAY_MS  # how long before the first gateway starts the first admin's token may be made
SHOWN = {"id", "role", "name", "labels", "expires"}  # what people are told of a token
LOCAL_TOKENS = "tokens"  # the folder of hashes in a local stack's home
_ALGORITHM = "HS256"
_AUDIENCE = "goalguard"


class Caller(Model):
    """What a token vouches for."""

    id: Id = Field(default_factory=lambda: f"token-{secrets.token_hex(6)}")
    role: Role
    name: Id = Field(max_length=MAX_NAME_CHARS)
    labels: Labels = Field(default_factory=dict)
    expires: Time | None = None
    parent: Id | None = Field(None, description="The enrolment token that minted this one.")
    identity_ms: Count | None = Field(None, description="How long the identities that this token mints last.")
    issued: Time | None = Field(None, description="Release 0.1 left it out.")
    topic: Time | None = Field(None, description="When the control topic of its day began, if its maker could tell.")
    signed_in: bool | None = Field(None, description="An identity provider vouched for this person.")
    enrols: Labels | None = Field(None, description="A trust rule lets the holder enrol hosts with these labels too.")

    @property
    def who(self) -> str:
        return f"{self.name} ({self.role})"

    @property
    def reach(self) -> str:
        return show_labels(self.labels)

    def sees(self, labels: Mapping[str, str]) -> bool:
        """Whether whatever carries these labels is the caller's own."""
        return self.labels.items() <= labels.items()

    def overlaps(self, match: Mapping[str, str]) -> bool:
        """Whether a policy's or halt's match could apply to any of the caller's own instances."""
        return all(match.get(name, value) == value for name, value in self.labels.items())

    def revoked(self, revoked: Set[str]) -> bool:
        by_instance = self.role == "instance" and instance_handle(self.name) in revoked
        return self.id in revoked or self.parent in revoked or by_instance

    def lapsed(self, revoked: Set[str]) -> str | None:
        """Why the token is no longer good, if it is not."""
        advice = "Sign in again." if self.signed_in else "Ask an admin for a new one."
        if self.revoked(revoked):
            return f"This token has been revoked. {advice}"
        if self.expires is not None and self.expires <= now_ms():
            return f"This token has expired. {advice}"
        return None

    def as_enroller(self) -> "Caller":
        """Whatever else a person may do, their hosts get the labels of the rule that lets them enrol."""
        if self.enrols is None or self.role == "enrolment":
            return self
        enroller = describe("enrolment", self.name, self.enrols, None, self.identity_ms)
        return enroller.model_copy(update={"signed_in": self.signed_in})

    def refusal(self, history: History) -> str | None:
        """Why a request with this token must be refused, if it must."""
        # A host's token can only report, and refusing it would pause every goal until the fleet was enrolled again.
        if self.role != "instance" and self._revocation_may_be_lost(history):
            return (
                "This token is older than the data in Kafka, which has been lost or replaced, so it may have been "
                "revoked. Ask an admin for a new one. The first comes from `goalguard token create --from-secret`."
            )
        return self.lapsed(history.revoked)

    def is_of_another_topic(self, history: History) -> bool:
        """Whether the token itself shows that the control topic has been replaced since it was issued."""
        if not history.began or self.topic == ANY_TOPIC:
            return False
        if self.issued is None:
            return not history.from_first_release
        return self.topic not in (None, history.began)

    def _revocation_may_be_lost(self, history: History) -> bool:
        if self.topic == ANY_TOPIC:
            return False
        if history.lost and (self.issued or 0) < history.lost.before:
            return True
        if self.issued is not None and self.topic is None:
            return self.issued < history.began - FIRST_TOKEN_MS
        return self.is_of_another_topic(history)


def usual_lifetime(role: Role) -> int | None:
    """An instance whose token ran out would pause its goals, and its token can do nothing but report."""
    return None if role == "instance" else USUAL_LIFETIME_MS


def is_token_id(text: str) -> bool:
    return re.fullmatch("token-[0-9a-f]{12}", text) is not None


def mint_instance_id(hint: str) -> str:
    """Many hosts share a name, and none may take another's id by giving it."""
    stem = "-".join(re.findall("[a-z0-9]+", hint.lower()))[:MAX_HINT_CHARS].strip("-")
    return f"{stem or 'host'}-{secrets.token_hex(5)}"


def is_minted_instance_id(text: str) -> bool:
    return re.fullmatch(f"[a-z0-9-]{{1,{MAX_HINT_CHARS}}}-[0-9a-f]{{10}}", text) is not None


def instance_handle(instance: str) -> str:
    """The id under which every token of an instance is revoked at once."""
    return f"instance:{instance}"


def secret_of(settings: Settings) -> str:
    if settings.denied and not settings.secret:
        raise UserError(settings.denied)
    return _strong(settings.secret.get_secret_value() if settings.secret else "")


def _strong(secret: str) -> str:
    if len(secret) < MIN_SECRET_CHARS:
        raise UserError(
            f"GOALGUARD_SECRET signs every token, and needs at least {MIN_SECRET_CHARS} characters. "
            "Make one with `openssl rand -hex 32`."
        )
    return secret


def describe(
    role: Role, name: str, labels: Mapping[str, str], ttl_ms: int | None, identity_ms: int | None = None
) -> Caller:
    """A new identity, or a `UserError` that says why there can be none."""
    if reserved := [label for label in RESERVED_LABELS if label in labels]:
        raise UserError(f"`{reserved[0]}` cannot be a label: in a policy or halt it stands for the {reserved[0]}'s id.")
    if role == "instance" and name.startswith(PROBE):
        raise UserError(f"Instance ids that start with `{PROBE}` are the gateway's own. Choose another name.")
    if role == "lead" and not labels:
        raise UserError("A lead's token needs the labels of their team, such as --label team=payments.")
    if role == "admin" and labels:
        raise UserError("An admin's token covers the whole fleet and takes no labels. For one team, use the role lead.")
    if identity_ms is not None and role != "enrolment":
        raise UserError("Only an enrolment token mints identities, so only it can say how long they last.")
    now = now_ms()
    expires = None if ttl_ms is None else now + ttl_ms
    try:
        return Caller(role=role, name=name, labels=dict(labels), issued=now, expires=expires, identity_ms=identity_ms)
    except ValidationError as error:
        if error.errors()[0]["loc"][0] == "name":
            raise UserError(f"A name has 1 to {MAX_NAME_CHARS} letters, digits and _.:@~+=- with no spaces.") from None
        raise UserError(f"{error.errors()[0]['loc'][0]}: {error.errors()[0]['msg']}") from None


def sign(secret: str, caller: Caller) -> str:
    import jwt  # with its cryptography it takes 10 MB, which a process that handles no token need not pay

    claims = caller.model_dump(exclude_none=True) | {"aud": _AUDIENCE}
    return jwt.encode(claims, _strong(secret), _ALGORITHM)


def issue(
    secret: str, *, role: Role, name: str, labels: Mapping[str, str] | None = None, ttl_ms: int | None = None
) -> str:
    """For the role `instance`, `name` is the instance id."""
    return sign(secret, describe(role, name, labels or {}, ttl_ms))


def hand_out(settings: Settings, caller: Caller, began: int = 0) -> str:
    """Signs a token that stays good when the stack is restarted. `began` is that of the `History`, if it is known."""
    token = sign(secret_of(settings), caller.model_copy(update={"topic": began or None}))
    if settings.local_home:
        try:
            _hash_file(settings.local_home, token).touch(0o600)
        except OSError as error:
            raise UserError(f"Cannot note the new token in {settings.local_home}: {error.strerror}.") from None
    return token


def read(secret: str, token: str) -> Caller | None:
    """The identity in a token that this secret signed. It may have lapsed since."""
    return _decode(token, key=secret, algorithms=[_ALGORITHM], audience=_AUDIENCE)


def verified(settings: Settings, token: str) -> Caller | None:
    """The identity in a token of this stack, from this run or an earlier one. It may have lapsed since."""
    if caller := read(secret_of(settings), token):
        return caller
    if not settings.local_home:
        return None
    claimed = _decode(token, options={"verify_signature": False})
    if claimed and (_hash_file(settings.local_home, token).exists() or _enrols_as_before(settings.local_home, claimed)):
        return claimed
    return None


def issuer_of(token: str) -> str | None:
    """The issuer that a token names, which proves nothing yet. The gateway's own tokens name none."""
    import jwt

    try:
        issuer = jwt.decode(token, options={"verify_signature": False}).get("iss")
    except (jwt.InvalidTokenError, UnicodeError):
        return None
    return issuer if isinstance(issuer, str) else None


def keep_from_first_release(home: Path, old_secret: str, caller: Caller) -> None:
    """Keeps a token good without the secret that signed it. Signing the same claims again gives the same token."""
    _hash_file(home, sign(old_secret, caller)).touch(0o600)
    if caller.role == "enrolment":
        _hash_file(home, caller.id).with_suffix(".json").write_bytes(caller.to_json())


def _enrols_as_before(home: Path, claimed: Caller) -> bool:
    """Whether this is an enrolment token of 0.1, or a host that one enrolled under 0.1.

    0.1 recorded too little of these to sign them again, and its secret cannot be kept, because the secret and Kafka's
    files together give away every admin's token. So their proof is the enrolment token's random id, which only
    admins and the holders of these tokens are shown. It gives no more than that enrolment token did.
    """
    file = _hash_file(home, claimed.parent or claimed.id).with_suffix(".json")
    if claimed.issued is not None or not file.exists():
        return False
    enrolment = Caller.model_validate_json(file.read_bytes())
    if claimed.role == "instance":
        fixed = {label: value for label, value in enrolment.labels.items() if value != ANY_VALUE}
        return (
            claimed.parent == enrolment.id
            and is_minted_instance_id(claimed.name)
            and fixed.items() <= claimed.labels.items()
        )
    return claimed.model_copy(update={"identity_ms": None}) == enrolment


def _decode(token: str, **how: Any) -> Caller | None:
    import jwt

    try:
        claims = jwt.decode(token, **how)
        del claims["aud"]
        return Caller.model_validate(claims)
    except (jwt.InvalidTokenError, ValidationError, UnicodeError, KeyError):
        return None


def _hash_file(home: Path, token: str) -> Path:
    return home / LOCAL_TOKENS / hashlib.sha256(token.encode(errors="replace")).hexdigest()
