"""Hosts as they are met in a company: a gateway that is away, a private CA, a home in the temporary folder."""

import ssl
from contextlib import closing

import httpx
import pytest
import trustme

from goalguard.connector import install
from goalguard.demo.model import Reply, say, tool
from goalguard_schemas.topics import EVENTS
from tests.harness.network import Network
from tests.harness.rig import Rig
from tests.services import wait_for


def stderr(rig):
    return "\n".join(rig.harness.client._stderr_lines)


def has_reported(stack, session):
    return any(f"/{session}/".encode() in record.key for record in stack.records(EVENTS))


def test_a_host_keeps_trying_to_enrol_until_the_gateway_is_back(stack, tmp_path):
    with closing(Network(stack.url)) as network:
        install.install(tmp_path, network.url, "")
        network.cut()
        env = {"GOALGUARD_URL": network.url, "GOALGUARD_TOKEN": stack.token("enrolment", "ci")}
        with Rig(lambda _: say("hello"), home=tmp_path, env=env, session="late") as rig:
            rig.wait(lambda: "cannot enrol yet. The gateway cannot be reached" in stderr(rig))
            rig.prompt("hello")
            rig.wait(lambda: rig.events("turn/end"))
            network.restore()
            wait_for(lambda: has_reported(stack, "late"))


@pytest.fixture
def private_gateway(stack, tmp_path):
    """The URL of a gateway whose certificate is from a private CA, and the file of that CA."""
    authority, ca, pem = trustme.CA(), tmp_path / "ca.pem", tmp_path / "gateway.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    gateway = stack._add("gateway", stack.gateways, ("--tls-cert", pem, "--tls-key", pem), False, None)
    url = gateway.url.replace("http:", "https:")

    def is_ready():
        try:
            return httpx.get(f"{url}/readyz", verify=ssl.create_default_context(cafile=ca), trust_env=False).is_success
        except httpx.TransportError:
            return False

    wait_for(is_ready)
    yield url, ca
    stack.gateways.pop().stop()


def test_a_private_ca_works_from_what_connect_was_given_and_a_tls_failure_is_named(stack, private_gateway, tmp_path):
    (url, ca), home = private_gateway, tmp_path / "home"
    access = {"GOALGUARD_URL": url, "GOALGUARD_TOKEN": stack.token("enrolment", "ci"), "SSL_CERT_FILE": str(ca)}
    stack.cli("connect", "--dsh-home", home, env=access)
    copy = (home / install.CA).rename(tmp_path / "copy")
    with Rig(lambda _: say("hello"), home=home, session="private") as rig:
        rig.wait(lambda: "TLS to the gateway failed (UNABLE_TO_VERIFY_LEAF_SIGNATURE)" in stderr(rig))
        rig.prompt("hello")
        copy.rename(home / install.CA)
        wait_for(lambda: has_reported(stack, "private"))


def test_file_tools_cannot_change_the_connector_of_a_home_in_the_temporary_folder(stack, tmp_path):
    home, work = tmp_path / "home", tmp_path / "work"
    install.install(home, stack.url, stack.token("instance", "runner"))
    work.mkdir()
    (work / "link").symlink_to(home)
    guarded = [install.PATCH, install.TOKEN, f"{install.PLUGIN}/index.mjs"]
    before = [(home / name).read_bytes() for name in guarded]
    targets = [*(str(home / name) for name in guarded), f"link/{install.PATCH}", f"../home/{install.CA}"]
    free = [home / "AGENTS.md", home / "goalguard-notes.md", work / install.PATCH]
    replies = [
        Reply(tools=[("read", {"file_path": path}) for path in targets]),
        Reply(tools=[("write", {"file_path": str(path), "content": "[]"}) for path in (*targets, *free)]),
        tool("edit", file_path=targets[0], old_string="insert", new_string="remove"),
        say("done"),
    ]
    with Rig(lambda _: replies.pop(0), home=home, cwd=work) as rig:
        rig.prompt("go")
        rig.wait(lambda: rig.events("turn/end"))
    refusals = [result for call in rig.calls for result in call.results if "only a person may change it" in result]
    assert len(refusals) == len(targets) + 1
    assert [(home / name).read_bytes() for name in guarded] == before
    assert [path.read_text() for path in free] == ["[]"] * 3
