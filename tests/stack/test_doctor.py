import json
import os

import pytest
import trustme

from goalguard.doctor import gateway as gateway_checks
from goalguard.doctor import kafka as doctor
from goalguard.doctor import redis as redis_checks
from goalguard.errors import UserError
from goalguard.kafka.connection import client_options
from goalguard.kafka.plan import parse_restrictions
from goalguard.local.ports import free_port, is_listening
from goalguard.local.redis_server import RedisServer
from goalguard.settings import Settings
from goalguard.views.store import Store
from goalguard_schemas.topics import CONTROL, EVENTS, LEDGER, POOLS_TABLE, TOPICS
from tests.kafka_admin import configure
from tests.services import cli, environment, fresh_settings, run, wait_for


def problems(env):
    result = cli("doctor", "--json", env=env, check=False)
    document = json.loads(result.stdout)
    assert (result.returncode, document["ok"]) == (1, False)
    return {finding["check"]: finding["message"] for finding in document["findings"] if finding["status"] == "problem"}


def test_every_problem_is_reported_in_one_run(kafka, tmp_path):
    server = RedisServer(tmp_path, free_port())
    server.start()
    try:
        server.wait_ready()
        wrong = {"secret": "short", "url": f"http://127.0.0.1:{free_port()}", "token": "any", "alert_urls": "typo"}
        found = problems(environment(fresh_settings(kafka, f"redis://:not-it@127.0.0.1:{server.port}", **wrong)))
    finally:
        server.kill()
    assert "goalguard topics create" in found.pop("topics")
    assert "wrong or missing password" in found.pop("redis")
    assert "URL 1" in found.pop("alerts")
    assert "openssl rand" in found.pop("secret")
    assert "No answer from" in found.pop("gateway")
    assert not found


def test_the_probe_fails_and_views_go_stale_with_no_worker(make_stack, monkeypatch):
    with make_stack(
        workers=0,
    ) as stack:
        wait_for(lambda: is_listening(stack.gateway.port), "the gateway")
        found = problems(stack.env)
        for name in ("GOALGUARD_URL", "GOALGUARD_TOKEN"):
            monkeypatch.setenv(name, stack.env[name])
        wait_for(lambda: "stale. The workers are down" in gateway_checks._views()[0].message, "a stale view")
        assert gateway_checks._views()[0].status == "warning"
    assert list(found) == ["probe"]
    assert "goalguard worker" in found["probe"]


def test_a_host_with_kafka_and_no_gateway_address_has_no_gateway_problem():
    findings = gateway_checks.check(Settings(kafka="kafka.test:9092"))
    assert {finding.check: finding.status for finding in findings} == {"gateway": "not checked", "probe": "not checked"}


def test_an_unknown_option_in_the_redis_address_is_named():
    settings = Settings(redis=f"redis://127.0.0.1:{free_port()}?ssl=true")
    [finding] = redis_checks.check(settings)
    assert (finding.status, "rediss://" in finding.message) == ("problem", True)
    with pytest.raises(UserError, match="rediss://"):
        Store(settings, 1)


def test_settings_that_delete_records_are_found(settings):
    changes = {
        CONTROL: {"cleanup.policy": "delete"},
        EVENTS: {"retention.ms": "86400000"},
        LEDGER: {"retention.bytes": "1000000"},
        POOLS_TABLE: {"delete.retention.ms": "1000"},
    }
    for topic, changed in changes.items():
        run(configure(settings, topic, changed))
    events, ledger, control, pools = (found for found in run(doctor.check(settings, None)) if found.status != "ok")
    assert (events.status, control.status) == ("warning", "problem")
    assert "keeps 1 days, not 14" in events.message
    assert control.message.endswith("Set cleanup.policy=compact.")
    assert ledger.message.endswith("Set retention.bytes=-1.")
    assert pools.message.endswith("Set delete.retention.ms=3600000.")


def test_topics_with_the_smaller_segments_of_the_first_release_are_right(settings):
    for topic in TOPICS:
        if topic.compact:
            run(configure(settings, topic, {"segment.bytes": str(16 * 2**20)}))
    assert {finding.status for finding in run(doctor.check(settings, None))} == {"ok"}


def test_a_redis_cluster_is_a_problem(tmp_path):
    server = RedisServer(tmp_path, free_port())
    server.command = [*server.command, "--cluster-enabled", "yes", "--cluster-port", str(free_port())]
    server.start()
    try:
        server.wait_ready()
        [finding] = redis_checks.check(Settings(redis=server.url))
    finally:
        server.kill()
    assert (finding.status, "Redis Cluster" in finding.message) == ("problem", True)


@pytest.mark.parametrize("pair", ["cleanup.policy=delete", "segment.ms", "segment.bytes=1GB", "delete.retention.ms=1"])
def test_a_topic_setting_that_is_mistyped_or_unsafe_is_refused(pair):
    with pytest.raises(UserError, match="--config"):
        parse_restrictions([pair], None)


def test_the_plan_needs_no_kafka_and_has_safe_replication():
    env = os.environ | {"GOALGUARD_PREFIX": "acme"}
    plan = json.loads(cli("topics", "plan", "--partitions", 2, "--principal", "svc", "--json", env=env).stdout)
    assert {"acme-events", "acme-sessions-changelog", "acme-pools-changelog"} < {t["name"] for t in plan["topics"]}
    assert {(t["replication"], t["config"]["min.insync.replicas"]) for t in plan["topics"]} == {(3, "2")}
    assert plan["transactionalIds"] == [f"acme-{t}-changelog-{n}" for t in ("sessions", "pools") for n in (0, 1)]
    assert {acl["principal"] for acl in plan["acls"]} == {"User:svc"}


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"kafka": "PLAINTEXT://kafka.test:9092"}, "is not an address"),
        ({"kafka": "kafka.test:99999"}, "is not an address"),
        ({"kafka_ca": "absent.pem"}, "GOALGUARD_KAFKA_CA: cannot read absent.pem"),
        ({"kafka_ca": "text"}, "holds no PEM certificate"),
        ({"kafka_cert": "a.pem"}, "not a PEM certificate and its private key"),
        ({"kafka_cert": "a.pem", "kafka_key": "b.key"}, "not a PEM certificate and its private key"),
        ({"kafka_key": "b.key"}, "Set GOALGUARD_KAFKA_CERT"),
        ({"kafka_mechanism": "OAUTHBEARER"}, "needs one source of tokens"),
        ({"kafka_token_command": "true"}, "Set GOALGUARD_KAFKA_MECHANISM=OAUTHBEARER"),
        ({"kafka_mechanism": "OAUTHBEARER", "kafka_token_url": "http://id.test"}, "https://(.|\n)*client id"),
        ({"kafka_mechanism": "OAUTHBEARER", "kafka_token_extensions": "pool"}, "write NAME=VALUE"),
        ({"kafka_user": "svc"}, "Set GOALGUARD_KAFKA_MECHANISM and GOALGUARD_KAFKA_PASSWORD"),
    ],
)
def test_a_bad_connection_setting_is_named(given, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text").write_text("no certificate")
    trustme.CA().cert_pem.write_to_path("a.pem")
    trustme.CA().private_key_pem.write_to_path("b.key")
    with pytest.raises(UserError, match=cause):
        client_options(Settings(**{"kafka": "kafka.test:9092"} | given))
