"""Real Keycloak, set up as the company guide says, with a second realm that gives out tokens like GitHub Actions'."""

import json
import os
import shutil
import subprocess
import tarfile
from contextlib import contextmanager, suppress

import httpx

from goalguard.local import downloads
from goalguard.local.ports import HOST, free_port
from goalguard.local.process import ManagedProcess

VERSION = "26.7.3"
PASSWORD = "only-for-this-run"
START_S = 600
PEOPLE = {"developer": ["payments"], "lead": ["payments", "payments-leads"], "guest": []}


def mapper(kind, name, config):
    config = {"id.token.claim": "true", "access.token.claim": "true", "claim.name": name} | config
    return {"name": name, "protocol": "openid-connect", "protocolMapper": f"oidc-{kind}-mapper", "config": config}


def company(console):
    client = {
        "clientId": "goalguard",
        "publicClient": True,
        "redirectUris": [f"{console}/", "http://127.0.0.1/"],
        "attributes": {"pkce.code.challenge.method": "S256"},
        "protocolMappers": [mapper("group-membership", "groups", {"full.path": "false"})],
    }
    users = [
        {"username": name, "email": f"{name}@example.com", "firstName": name, "lastName": "Example", "enabled": True}
        | {"groups": groups, "credentials": [{"type": "password", "value": PASSWORD}]}
        for name, groups in PEOPLE.items()
    ]
    groups = [{"name": name} for name in PEOPLE["lead"]]
    return {"realm": "acme", "enabled": True, "clients": [client], "users": users, "groups": groups}


def ci():
    claims = {"repository_owner_id": "4711", "repository": "acme/shop"}
    mappers = [mapper("hardcoded-claim", name, {"claim.value": value}) for name, value in claims.items()]
    mappers.append(mapper("audience", "audience", {"included.custom.audience": "goalguard"}))
    client = {"clientId": "runner", "secret": PASSWORD, "serviceAccountsEnabled": True, "protocolMappers": mappers}
    return {"realm": "ci", "enabled": True, "clients": [client]}


def job_token(url):
    form = {"grant_type": "client_credentials", "client_id": "runner", "client_secret": PASSWORD}
    answer = httpx.post(f"{url}/realms/ci/protocol/openid-connect/token", data=form, timeout=60)
    return answer.raise_for_status().json()["access_token"]


def installed():
    """It is kept in the cache, because its first start is ten times slower than later ones."""
    folder = downloads.cache() / f"keycloak-{VERSION}"
    if not folder.exists():
        artifact = f"-Dartifact=org.keycloak:keycloak-quarkus-dist:{VERSION}:tar.gz"
        subprocess.run(["mvn", "-q", "dependency:copy", artifact, f"-DoutputDirectory={folder.parent}"], check=True)
        archive = folder.parent / f"keycloak-quarkus-dist-{VERSION}.tar.gz"
        with tarfile.open(archive) as files:
            files.extractall(folder.parent, filter="data")
        archive.unlink()
    return folder


@contextmanager
def keycloak(console, log):
    """Gives its address."""
    folder, port = installed(), free_port()
    url = f"http://{HOST}:{port}"
    shutil.rmtree(folder / "data", ignore_errors=True)
    (folder / "data/import").mkdir(parents=True)
    for realm in (company(console), ci()):
        (folder / f"data/import/{realm['realm']}-realm.json").write_text(json.dumps(realm))

    def ready():
        with suppress(httpx.HTTPError):
            return httpx.get(f"{url}/realms/ci").is_success
        return False

    options = ["--import-realm", "--http-host", HOST, "--http-port", str(port), "--cache", "local"]
    # Without the second, Keycloak looks for the system's D-Bus.
    env = os.environ | {"JAVA": str(downloads.java()), "DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={folder}/no-bus"}
    server = ManagedProcess("keycloak", [folder / "bin/kc.sh", "start-dev", *options], log, ready=ready, env=env)
    server.start()
    try:
        server.wait_ready(START_S)
        yield url
    finally:
        server.stop()
