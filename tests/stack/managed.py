"""A real broker set up as a managed one is: TLS, SASL, client certificates and ACLs."""

import trustme
from aiokafka.protocol.admin import CreateAclsRequest
from cryptography.hazmat.primitives import serialization

from goalguard.kafka.connection import connected
from goalguard.local.broker import Broker
from goalguard.local.ports import HOST, free_port
from goalguard.settings import Settings

PREFIX = "acme.guard"
PASSWORD = "pass-for-tests"
USERS = [f"{PREFIX}-{part}" for part in ("worker", "gateway", "replay")] + ["partial", "stranger"]

# Kafka's codes for ResourceType, PatternType and AclOperation.
_RESOURCES = {"topic": 2, "group": 3, "transactional-id": 5}
_PATTERNS = {"literal": 3, "prefixed": 4}
_OPERATIONS = {"Read": 3, "Write": 4, "Describe": 8, "DescribeConfigs": 10}
_ALLOW = 3


class ManagedKafka:
    """The plain listener is the administrator's. On the other two a user may do only what an ACL allows."""

    def __init__(self, folder):
        self.folder = folder
        self.authority = trustme.CA()
        self.ca = folder / "ca.pem"
        self.authority.cert_pem.write_to_path(self.ca)
        self._write_keystore(folder / "keystore.pem")
        plain, controller, sasl, mutual = (free_port() for _ in range(4))
        self.sasl, self.mutual = f"{HOST}:{sasl}", f"{HOST}:{mutual}"
        module = "org.apache.kafka.common.security"
        passwords = " ".join(f'"user_{user}"="{PASSWORD}"' for user in USERS)
        properties = {
            "listeners": f"PLAINTEXT://{HOST}:{plain},CONTROLLER://{HOST}:{controller},"
            f"SASL_SSL://{self.sasl},SSL://{self.mutual}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": "keystore.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": "ca.pem",
            "listener.name.ssl.ssl.client.auth": "required",
            "ssl.principal.mapping.rules": "RULE:^.*CN=([^,]+).*$/$1/",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": f"{module}.plain.PlainLoginModule required {passwords};",
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": f"{module}.scram.ScramLoginModule required;",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "auto.create.topics.enable": "true",  # Kafka's default, so that a careless request would show
        }
        scram = [f"--add-scram=SCRAM-SHA-512=[name={user},password={PASSWORD}]" for user in USERS]
        self.broker = Broker(folder, plain, [controller], properties=properties, format_options=scram)

    def login(self, user, mechanism="SCRAM-SHA-512", password=PASSWORD):
        """The settings of a user who logs in by SASL."""
        login = {"kafka_mechanism": mechanism, "kafka_user": user, "kafka_password": password}
        return {"kafka": self.sasl, "kafka_ca": self.ca} | login

    def certificate(self, user, authority=None):
        """The settings of a user who shows a certificate."""
        issued = (authority or self.authority).issue_cert("client.test", common_name=user)
        cert, key = self.folder / f"{user}.pem", self.folder / f"{user}.key"
        issued.cert_chain_pems[0].write_to_path(cert)
        issued.private_key_pem.write_to_path(key)
        return {"kafka": self.mutual, "kafka_ca": self.ca, "kafka_cert": cert, "kafka_key": key}

    async def grant(self, acls):
        """Takes ACLs as `goalguard topics plan --json` prints them."""
        async with connected(Settings(kafka=self.broker.address)) as client:
            for acl in acls:
                for operation in acl["operations"]:
                    resource = _RESOURCES[acl["resource"]], acl["name"], _PATTERNS[acl["pattern"]]
                    request = CreateAclsRequest(*resource, acl["principal"], "*", _OPERATIONS[operation], _ALLOW)
                    answer = await client.send(client.get_random_node(), request)
                    assert answer.creation_responses[0][0] == 0

    def _write_keystore(self, path):
        issued = self.authority.issue_cert(HOST)
        key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        path.write_bytes(key.private_bytes(*form) + issued.cert_chain_pems[0].bytes())


def variables(settings):
    return {f"GOALGUARD_{name.upper()}": str(value) for name, value in settings.items()}
