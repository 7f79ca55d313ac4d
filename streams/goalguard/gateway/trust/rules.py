"""Trust rules, and the caller that a token's verified claims stand for."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from goalguard import auth
from goalguard.auth import Caller
from goalguard.errors import UserError
from goalguard.ledger.windows import DAY, HOUR
from goalguard_schemas.base import Model
from goalguard_schemas.control import Role

Claims = Mapping[str, Sequence[str]]

NAME_CLAIMS = ("preferred_username", "email", "sub")
PLACEHOLDER = re.compile(r"\{([^{}]+)\}")


class NotTrusted(UserError):
    """The token is genuine, but the rules give it nothing."""

    status = 403


class Rule(Model):
    issuer: str
    audience: str
    claims: dict[str, list[str]] = Field(description="The token must have one of the values of each.")
    role: Role
    labels: dict[str, str] = Field(default_factory=dict, description="A value may hold claims, as `{name}`.")
    name: str | None = Field(None, description="For the audit log. It may hold claims too.")
    sign_in: bool = Field(False, description="The rule is for people, and its audience is the id of a public client.")
    scope: str = "openid profile email"
    for_ms: int = Field(12 * HOUR, alias="for", gt=0, le=auth.USUAL_LIFETIME_MS)
    identity_for: int | None = Field(None, gt=0, lt=10**12)
    keys: Path | None = Field(None, description="A file of public keys, for an issuer that the gateway cannot ask.")

    def unmet(self, claims: Claims) -> list[str]:
        """The names of the claims that keep a token from matching."""
        wanted = self.claims | {"aud": [self.audience]}
        names = [name for name, values in wanted.items() if set(values).isdisjoint(claims.get(name, ()))]
        # These jobs run for a pull request from a fork, which anyone can open. A rule must name them to admit them.
        if "pull_request_target" in claims.get("event_name", ()) and "event_name" not in wanted:
            names.append("event_name")
        # In GitLab, `project_id` is then the fork's, and `job_project_id` that of the project which runs the job.
        is_fork = "job_project_id" in claims and claims["job_project_id"] != claims.get("project_id")
        if is_fork and not wanted.keys() & {"project_id", "namespace_id"}:
            names.append("project_id")
        return names

    @property
    def identity_ms(self) -> int | None:
        """A laptop's identity lasts until it is revoked. A job's must not outlive the job by much."""
        if self.sign_in or "identity_for" in self.model_fields_set:
            return self.identity_for
        return DAY


def caller_of(rules: Sequence[Rule], payload: Mapping[str, Any]) -> Caller:
    """The first matching rule for a viewer, lead or admin gives the role. The first for enrolment gives that right."""
    claims = _flatten(payload)
    for name in {name for rule in rules for name in rule.claims}:
        # Entra leaves out a list of over 200 groups. A later, weaker rule must not then apply in silence.
        if f"_claim_names.{name}" in claims or (name == "groups" and "hasgroups" in claims):
            raise NotTrusted(f"The issuer left `{name}` out of this token, as there are too many. Have it send fewer.")
    matching = [rule for rule in rules if not rule.unmet(claims)]
    if not matching:
        nearest = min((rule.unmet(claims) for rule in rules), key=len)
        raise NotTrusted(f"No trust rule matches this token. The nearest one does not accept its {', '.join(nearest)}.")
    rule = next((rule for rule in matching if rule.role != "enrolment"), matching[0])
    name = re.sub(r"[^A-Za-z0-9_.:@~+=-]", "-", _name(rule, claims))[: auth.MAX_NAME_CHARS]
    caller = auth.describe(rule.role, name, _labels(rule, claims), rule.for_ms)
    caller.signed_in = any(rule.sign_in for rule in matching)
    if enrolling := next((rule for rule in matching if rule.role == "enrolment"), None):
        caller.enrols, caller.identity_ms = _labels(enrolling, claims), enrolling.identity_ms
    return caller


def _flatten(payload: Mapping[str, Any], prefix: str = "") -> dict[str, list[str]]:
    """Each claim as a list of texts. A nested one has a dotted name, such as `kubernetes.io.namespace`."""
    claims: dict[str, list[str]] = {}
    for name, value in payload.items():
        if isinstance(value, dict):
            claims |= _flatten(value, f"{prefix}{name}.")
        elif value not in (None, ""):
            values = value if isinstance(value, list) else [value]
            claims[prefix + name] = [str(each).lower() if isinstance(each, bool) else str(each) for each in values]
    return {name: values for name, values in claims.items() if values}


def _name(rule: Rule, claims: Claims) -> str:
    if rule.name:
        return _fill(rule.name, claims)
    return next((claims[name][0] for name in NAME_CLAIMS if name in claims), "unnamed")


def _labels(rule: Rule, claims: Claims) -> dict[str, str]:
    labels = {name: _fill(value, claims) for name, value in rule.labels.items()}
    if rule.sign_in and rule.role == "enrolment":
        labels.setdefault("user", _name(rule, claims))
    # As a label's value, `*` lets the host choose. Only the rule itself may say that, and no claim.
    if any(value == auth.ANY_VALUE != rule.labels.get(name) for name, value in labels.items()):
        raise NotTrusted(f"A claim of this token is `{auth.ANY_VALUE}`, which cannot be a label's value.")
    return labels


def _fill(template: str, claims: Claims) -> str:
    def value(found: re.Match[str]) -> str:
        values = claims.get(found[1], ())
        if len(values) != 1:
            raise NotTrusted(f"A trust rule needs one value of the claim {found[1]}, and this token has {len(values)}.")
        return values[0]

    return PLACEHOLDER.sub(value, template)
