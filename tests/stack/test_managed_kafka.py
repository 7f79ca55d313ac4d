"""goalguard on a cluster that grants exactly what `topics plan` lists."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

from goalguard.doctor import kafka as doctor
from goalguard.errors import UserError
from goalguard.kafka import provision
from goalguard.settings import Settings
from goalguard_schemas.topics import DEAD_LETTERS, TOPICS
from tests.gateway.host import Host
from tests.kafka_admin import admin_client, grant
from tests.services import Stack, cli, environment, fresh_settings, wait_for
from tests.stack.managed import PREFIX, variables

WORKER, GATEWAY, REPLAY = (f"{PREFIX}-{part}" for part in ("worker", "gateway", "replay"))
POLICY = "limits: {maxTokens: 1000}\nbudgets:\n  - {name: daily, window: day, maxTokens: 1000000000}\n"


async def topic_names(managed):
    async with admin_client(managed.as_admin) as admin:
        return set(await admin.list_topics())


async def refusal(**settings):
    with pytest.raises(UserError) as raised:
        await provision.verify(Settings(prefix=PREFIX, **settings))
    return str(raised.value)


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
async def test_a_wrong_password_is_named_as_one(managed, mechanism):
    message = await refusal(**managed.login(WORKER, mechanism, password="not-the-one"))
    assert "wrong password" in message
    assert "not-the-one" not in message


async def test_each_fault_of_connection_has_its_own_cause(managed):
    login = managed.login(WORKER)
    assert "does not offer SCRAM-SHA-256" in await refusal(**managed.login(WORKER, "SCRAM-SHA-256"))
    assert "is not trusted" in await refusal(**login | {"kafka_ca": None})
    assert "is not trusted" in await refusal(**login | {"kafka": managed.sasl.replace("127.0.0.1", "localhost")})
    assert "It may need TLS" in await refusal(kafka=managed.sasl)
    assert "may need a login" in await refusal(kafka=managed.sasl, kafka_ca=managed.ca)
    assert "client certificate" in await refusal(kafka=managed.mutual, kafka_ca=managed.ca)
    assert "client certificate" in await refusal(**managed.certificate("forged", trustme.CA()))
    assert "not speak TLS" in await refusal(**login | {"kafka": managed.broker.address})
    assert "takes no SASL login" in await refusal(**login | managed.certificate(WORKER))
    assert "No right to see the topics" in await refusal(**managed.login("stranger"))


async def test_the_planned_rights_do_not_include_creating_topics(managed):
    with pytest.raises(UserError, match="no right to create topics"):
        await provision.create(Settings(prefix="other", **managed.login(WORKER)))


@pytest.mark.parametrize("command", ["worker", "gateway"])
async def test_a_part_lists_all_missing_topics_and_creates_none(managed, command):
    # As the administrator, on a broker that creates any topic that it is asked about.
    settings = fresh_settings(managed.broker.address)
    result = cli(command, "--port", 0, env=environment(settings), check=False)
    assert result.returncode == 1
    assert all(topic.name(settings.prefix) in result.stderr for topic in TOPICS)
    assert not [name for name in await topic_names(managed) if name.startswith(settings.prefix)]


async def test_doctor_names_every_missing_right_at_once(managed, acls):
    withheld = {f"{PREFIX}-workers", f"{PREFIX}-pools-changelog-"}
    some = [acl | {"principal": "User:partial"} for acl in acls if acl["part"] == "worker"]
    for acl in some:
        if acl["name"] == f"{PREFIX}-decisions":
            acl["operations"] = ["Describe"]
    await grant(managed.as_admin, [acl for acl in some if acl["name"] not in withheld])
    findings = await doctor.check(Settings(prefix=PREFIX, **managed.login("partial")), "worker")
    [problem] = [finding.message for finding in findings if finding.status == "problem"]
    assert problem == (
        f"For worker, this user lacks Write and DescribeConfigs on topic {PREFIX}-decisions; "
        f"Read on group {PREFIX}-workers; Write on transactional-id {PREFIX}-pools-changelog-*. "
        "Grant the ACLs in `goalguard topics plan`."
    )


@pytest.fixture
def webhook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.bodies.append(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies = []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_the_whole_product_runs_on_the_planned_rights(managed, own_redis, webhook, tmp_path):
    settings = fresh_settings(managed.broker.address, own_redis, prefix=PREFIX)
    alerts = {"GOALGUARD_ALERT_URLS": f"json://127.0.0.1:{webhook.server_port}"}
    with Stack(settings, tmp_path, policy=POLICY, workers=0, gateways=0, partitions=2, env=alerts) as stack:
        by_password = stack.add_worker(wait=False, env=variables(managed.login(WORKER, "SCRAM-SHA-512")))
        stack.add_gateway(wait=False, env=variables(managed.login(GATEWAY, "PLAIN")))
        stack.wait_ready()
        with Host(stack.url, stack.token("instance")) as host:
            session = host.session().goal()
            assert session.gate().decision.action == "allow"
            session.level["usage"] = {"own/model": [2000, 0, 0, 0]}
            assert session.gate().decision.code == "token-budget"
            wait_for(lambda: webhook.bodies, "an alert")

            by_password.stop()
            assert by_password.exit_code == 0
            by_certificate = stack.add_worker(env=variables(managed.certificate(WORKER)))
            assert session.gate().decision.code == "token-budget"
            host.send({"type": "report", "report": "malformed"})
            wait_for(lambda: stack.records(DEAD_LETTERS), "a dead letter")

        wait_for(lambda: stack.api("GET", "/report").json().get("total", {}).get("tokens") == 2000, "the view")
        stack.cli("replay", "--verify", env=variables(managed.login(REPLAY)))
        stack.cli("doctor", "--part", "gateway", env=variables(managed.login(GATEWAY)))
        assert by_certificate.alive and stack.gateway.alive
        assert not [part.name for part in stack.parts if "authoriz" in part.log.read_text().lower()]
