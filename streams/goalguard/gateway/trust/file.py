"""Reads the file of GOALGUARD_TRUST, with the policy's reader, so that a mistake in a rule is given with its line."""

from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from typing_extensions import override
from yaml import Node, ScalarNode, SequenceNode

from goalguard import auth
from goalguard.api_client import is_this_machine
from goalguard.errors import UserError
from goalguard.formats.quantities import duration
from goalguard.gateway.trust.rules import Rule
from goalguard.policy import files, tree
from goalguard.policy.mistakes import InvalidPolicy
from goalguard.policy.reader import Reader, _switch
from goalguard_schemas.base import Model

# Anyone can get a token from these issuers, with any audience, branch or environment. Names of owners can be given up
# and taken again, and GitHub has changed the form of `sub`. Only a numeric id says whose the job is.
OWNER_CLAIMS = {
    "https://token.actions.githubusercontent.com": ("repository_owner_id", "repository_id", "enterprise_id"),
    "https://gitlab.com": ("namespace_id", "project_id", "job_namespace_id", "job_project_id"),
}


def read(path: Path) -> list[Rule]:
    text, reader = files.read_text(path), _RuleReader(path.parent)
    try:
        documents = tree.documents(text)
    except InvalidPolicy as error:
        raise InvalidPolicy(error.mistakes, str(path)) from None
    rules = [rule for document in documents for rule in reader.rules(document)]
    if reader.mistakes:
        raise InvalidPolicy(reader.mistakes, str(path))
    if not rules:
        raise UserError(f"{path} has no trust rules. To trust no issuer, unset GOALGUARD_TRUST.")
    if len({(rule.issuer, rule.audience) for rule in rules if rule.sign_in}) > 1:
        raise UserError(f"{path}: all rules with signIn need the same issuer and audience, as there is one sign-in.")
    return rules


def require_https(url: str) -> str:
    """Requires HTTPS, since anyone who could replace an issuer's signing keys in transit could forge its tokens."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.hostname and (parts.scheme == "https" or (parts.scheme == "http" and is_this_machine(parts.hostname))):
            return url
    raise UserError(f"{url!r} is not an https:// address. Only an issuer on this machine may use http://.")


class _RuleReader(Reader):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._parsers = {
            "issuer": require_https,
            "role": str.lower,
            "signIn": _switch,
            "for": duration,
            "identityFor": lambda text: None if text.lower() == "never" else duration(text),
            "keys": lambda text: folder / text,
        }

    def rules(self, document: Node) -> list[Rule]:
        rules = []
        for node in self._items(document, "The file"):
            if rule := self.model(Rule, node, "A rule"):
                try:
                    _check(rule)
                except UserError as error:
                    self.note(node, str(error))
                rules.append(rule)
        return rules

    @override
    def _value(self, kind: type[Model], key: ScalarNode, node: Node) -> object:
        if key.value == "claims":
            return {name.value: self._texts(name, value) for name, value in self.entries(node, "claims") or ()}
        if key.value == "labels":
            return {name.value: self._scalar(name, value, str) for name, value in self.entries(node, "labels") or ()}
        return self._scalar(key, node, self._parsers.get(key.value, str))

    def _texts(self, key: ScalarNode, node: Node) -> list[object]:
        items = node.value if isinstance(node, SequenceNode) else [node]
        return [self._scalar(key, item, str) for item in items]


def _check(rule: Rule) -> None:
    if rule.claims.keys() <= {"aud", "iss"}:
        raise UserError("A rule needs at least one claim besides aud and iss. A job can ask for any audience.")
    owner_claims = OWNER_CLAIMS.get(rule.issuer)
    if owner_claims and rule.claims.keys().isdisjoint(owner_claims):
        raise UserError(f"Anyone can get a token from this issuer. Put your id in claims: {' or '.join(owner_claims)}.")
    if rule.role == "instance":
        raise UserError("A rule's role is viewer, lead, admin or enrolment. For hosts, use enrolment.")
    if "for_ms" in rule.model_fields_set and not rule.sign_in:
        raise UserError("`for` is how long a sign-in lasts, and needs signIn. For a host's identity, use identityFor.")
    if rule.keys and not rule.keys.is_file():
        raise UserError(f"keys: there is no file {rule.keys}.")
    # This raises if the role, the labels or the lifetime could not go into a token.
    auth.describe(rule.role, "anyone", rule.labels, None, rule.identity_for)
