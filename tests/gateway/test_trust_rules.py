"""The trust file, what its rules make of claims, and the keys of an issuer that changes or fails."""

import asyncio
import json
import time

import jwt
import pytest

from goalguard.errors import UserError
from goalguard.gateway.trust import file, issuer
from goalguard.gateway.trust.issuer import InvalidToken, IssuerDown
from goalguard.gateway.trust.rules import NotTrusted, caller_of
from goalguard.ledger.windows import DAY, HOUR
from tests.gateway.issuer import Issuer

GITHUB = "https://token.actions.githubusercontent.com"
JOB = {"aud": "goalguard", "sub": "repo:acme/shop:ref:refs/heads/main", "owner": "4711", "repository": "acme/shop"}


@pytest.fixture
def rules(tmp_path):
    def read(*changes):
        usual = {"issuer": "https://id.test", "audience": "goalguard", "claims": {"owner": 4711}, "role": "enrolment"}
        (tmp_path / "trust.yaml").write_text(json.dumps([usual | change for change in changes], indent=1))
        return file.read(tmp_path / "trust.yaml")

    return read


@pytest.fixture
def provider():
    with Issuer() as running:
        yield running


@pytest.fixture
def trusted(provider, rules):
    return issuer.Issuer(provider.url, rules({"issuer": provider.url}))


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"claims": {}}, "at least one claim"),
        ({"claims": {"aud": "goalguard"}}, "at least one claim"),
        ({"audience": None}, "audience needs a value"),
        ({"issuer": "http://id.test"}, "not an https:// address"),
        ({"issuer": GITHUB, "claims": {"sub": JOB["sub"]}}, "Put your id in claims: repository_owner_id"),
        ({"issuer": "https://gitlab.com", "claims": {"ref": "main"}}, "Put your id in claims: namespace_id"),
        ({"role": "lead"}, "needs the labels of their team"),
        ({"role": "instance"}, "For hosts, use enrolment"),
        ({"role": "root"}, "line 8: role"),
        ({"labels": {"instance": "{sub}"}}, "cannot be a label"),
        ({"labels": {"repo": {"repository": None}}}, "repo takes a single value"),
        ({"claim": {"ref": "main"}}, "Did you mean claims?"),
        ({"for": "2h"}, "use identityFor"),
        ({"keys": "missing.json"}, "there is no file"),
    ],
)
def test_a_rule_that_is_unsafe_or_mistaken_is_refused(rules, change, told):
    with pytest.raises(UserError, match=told):
        rules(change)


def test_a_job_gets_labels_from_its_claims_and_an_identity_for_a_day(rules):
    found = rules({"labels": {"env": "ci", "repo": "{repository}"}})
    for claims in (JOB, JOB | {"owner": 4711, "aud": ["other", "goalguard"]}):
        job = caller_of(found, claims)
        assert (job.role, job.labels, job.identity_ms) == ("enrolment", {"env": "ci", "repo": "acme/shop"}, DAY)
        assert job.name == "repo:acme-shop:ref:refs-heads-main"
    assert caller_of(rules({"identityFor": "2h"}), JOB).identity_ms == 2 * HOUR
    assert caller_of(rules({"identityFor": "never"}), JOB).identity_ms is None


@pytest.mark.parametrize(
    ("claims", "told"),
    [
        ({"owner": "47110"}, "does not accept its owner"),
        ({"owner": None}, "does not accept its owner"),
        ({"aud": "another"}, "does not accept its aud"),
        ({"aud": None}, "does not accept its aud"),
        ({"event_name": "pull_request_target"}, "does not accept its event_name"),
        ({"project_id": "9", "job_project_id": "1"}, "does not accept its project_id"),
        ({"repository": None}, "one value of the claim repository, and this token has 0"),
        ({"repository": ["a", "b"]}, "this token has 2"),
        ({"repository": "*"}, "cannot be a label's value"),
    ],
)
def test_any_other_token_gets_nothing(rules, claims, told):
    with pytest.raises(NotTrusted, match=told):
        caller_of(rules({"labels": {"repo": "{repository}"}}), JOB | claims)


def test_a_fork_is_admitted_only_by_a_rule_that_names_it(rules):
    found = rules({"claims": {"owner": 4711, "event_name": ["push", "pull_request_target"], "project_id": 9}})
    assert caller_of(found, JOB | {"event_name": "pull_request_target", "project_id": "9", "job_project_id": "1"})


def test_a_person_gets_the_first_role_that_matches_and_may_also_enrol(rules):
    found = rules(
        {"claims": {"groups": "staff", "email_verified": True}, "signIn": True, "labels": {"env": "laptop"}},
        {"claims": {"groups": "leads"}, "role": "lead", "labels": {"team": "{org.team}"}},
        {"claims": {"groups": "staff"}, "role": "viewer"},
    )
    claims = {"aud": "goalguard", "preferred_username": "José", "email_verified": True, "org": {"team": "pay"}}
    person = caller_of(found, claims | {"groups": ["staff", "leads"]})
    assert (person.who, person.labels) == ("Jos- (lead)", {"team": "pay"})
    enroller = person.as_enroller()
    assert (enroller.labels, enroller.identity_ms) == ({"env": "laptop", "user": "José"}, None)
    assert caller_of(found, claims | {"groups": ["staff"]}).role == "viewer"
    for overflow in ({"_claim_names": {"groups": "src1"}}, {"hasgroups": True}):
        with pytest.raises(NotTrusted, match="too many"):
            caller_of(found, claims | overflow)


async def test_only_the_issuers_own_signature_in_its_time_is_valid(provider, trusted):
    now = int(time.time())
    assert await trusted.verify(provider.token(iat=now + 20, nbf=now + 20))
    claims, header = {"iss": provider.url, "exp": now + 300}, {"kid": provider.key_id}
    with Issuer() as other:
        forged = other.token(provider.key_id, iss=provider.url)
    for token in (
        provider.token(exp=now - 120),
        provider.token(exp=None),
        provider.token(nbf=now + 600),
        provider.token(iss="https://id.test"),
        jwt.encode(claims, None, "none", header),
        jwt.encode(claims, provider.keys()["keys"][0]["n"], "HS256", header),
        forged,
    ):
        with pytest.raises(InvalidToken):
            await trusted.verify(token)


async def test_a_new_key_works_at_once_and_unknown_keys_cost_one_fetch(provider, trusted, monkeypatch):
    monkeypatch.setattr(issuer, "RETRY_S", 3600)
    old = provider.token()
    await asyncio.gather(*(trusted.verify(old) for _ in range(20)))
    provider.rotate()
    assert await trusted.verify(provider.token())
    assert provider.requests.count("/keys") == 2
    for token in (old, *(provider.token(f"unknown-{number}") for number in range(20))):
        with pytest.raises(InvalidToken, match="no such key"):
            await trusted.verify(token)
    assert provider.requests.count("/keys") == 3


async def test_cached_keys_serve_while_the_issuer_is_down_but_not_for_ever(provider, trusted, monkeypatch):
    await trusted.verify(provider.token())
    provider.broken = True
    monkeypatch.setattr(issuer, "REFRESH_S", 0)
    assert await trusted.verify(provider.token())
    monkeypatch.setattr(issuer, "MAX_AGE_S", 0)
    with pytest.raises(IssuerDown, match="500"):
        await trusted.verify(provider.token())


async def test_an_issuer_that_never_answers_is_given_up(provider, trusted, monkeypatch):
    monkeypatch.setattr(issuer, "TIMEOUT_S", 0.05)
    provider.answering.clear()
    with pytest.raises(IssuerDown, match="no answer"):
        await trusted.verify(provider.token())


async def test_a_key_file_serves_for_a_cluster_that_cannot_be_asked(provider, rules, tmp_path):
    (tmp_path / "cluster.json").write_text(json.dumps(provider.keys()))
    found = rules({"issuer": provider.url, "keys": "cluster.json", "claims": {"kubernetes.io.namespace": "agents"}})
    token = provider.token(aud=["goalguard"], **{"kubernetes.io": {"namespace": "agents"}})
    assert caller_of(found, await issuer.Issuer(provider.url, found).verify(token)).role == "enrolment"
    assert not provider.requests
