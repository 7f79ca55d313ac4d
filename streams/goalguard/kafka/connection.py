"""How every Kafka client connects, and why a connection failed.

Every client takes its options from `client_options`, so TLS, logins and timeouts are the same for all of them.
A part starts with `connected`, which turns whatever goes wrong into a sentence that names the setting to change.
"""

import asyncio
import logging
import re
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaClient, AIOKafkaConsumer, errors
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.protocol.metadata import MetadataRequest

from goalguard.errors import UserError
from goalguard.kafka import oauth, patches
from goalguard.settings import Settings

TIMEOUT_MS = 15_000
# Azure's load balancers forget a connection that has been idle for 240 s, and tell neither end.
_AGES = {"connections_max_idle_ms": 180_000, "metadata_max_age_ms": 180_000}
# A fetch returns as soon as there is a record. Its length matters only when a partition has moved to another broker.
LONG_FETCH_MS = 5_000
# For a consumer that runs for good. Its fetcher is woken by whatever concerns it, yet by default it also polls five
# times a second. A process has several consumers, and in a small fleet that is a good part of all its work.
NO_POLLING = {"consumer_timeout_ms": LONG_FETCH_MS}
_ADDRESS = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+)(:(?P<port>[0-9]{1,5}))?")

# A command says what went wrong in its own words. Workers and gateways set up logging, and get aiokafka's too.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())
patches.apply()


def client_options(settings: Settings, request_timeout_ms: int = 40_000) -> dict[str, Any]:
    """Keyword arguments for any aiokafka client. The settings may lengthen the client's own request timeout."""
    problems = _setting_problems(settings)
    if problems:
        raise UserError("\n".join(problems))
    options: dict[str, Any] = {"bootstrap_servers": ",".join(_addresses(settings)), "security_protocol": "PLAINTEXT"}
    options |= _AGES | {"request_timeout_ms": max(request_timeout_ms, settings.kafka_request_timeout_ms or 0)}
    # A password never travels in the clear, except to a local stack's own Kafka, on loopback.
    login_needs_tls = settings.kafka_mechanism and not settings.local_home
    if settings.kafka_tls or settings.kafka_ca or settings.kafka_cert or login_needs_tls:
        options |= {"security_protocol": "SSL", "ssl_context": _tls_context(settings)}
    if settings.kafka_mechanism:
        options |= {
            "security_protocol": f"SASL_{options['security_protocol']}",
            "sasl_mechanism": settings.kafka_mechanism,
            "sasl_plain_username": settings.kafka_user,
            "sasl_plain_password": settings.kafka_password and settings.kafka_password.get_secret_value(),
        }
    if settings.kafka_mechanism == "OAUTHBEARER":
        options["sasl_oauth_token_provider"] = oauth.provider(settings)
    return options


def compression(settings: Settings) -> str | None:
    """The `compression_type` that every producer is to use."""
    return None if settings.kafka_compression == "none" else settings.kafka_compression


@asynccontextmanager
async def consuming(settings: Settings, **options: Any) -> AsyncIterator[AIOKafkaConsumer]:
    """A started consumer. Unlike aiokafka's own context manager, this also stops one that failed to start."""
    consumer = AIOKafkaConsumer(**client_options(settings), **options)
    try:
        await consumer.start()
        yield consumer
    finally:
        await consumer.stop()


@asynccontextmanager
async def connected(settings: Settings) -> AsyncIterator[AIOKafkaClient]:
    """A client for single requests. Every failure comes out as a `UserError` that names its cause."""
    options = client_options(settings, TIMEOUT_MS)
    await _reach_any(options)
    client = AIOKafkaClient(**options)
    try:
        await client.bootstrap()
        yield client
    except errors.KafkaError as error:
        brokers = ", ".join(sorted(f"{broker.host}:{broker.port}" for broker in client.cluster.brokers()))
        raise UserError(
            f"Kafka at {settings.kafka} took the connection, but a request then failed ({error}). "
            f"Check that the addresses it advertises can be reached from here: {brokers or 'none'}."
        ) from None
    finally:
        await client.close()


async def ask(client: AIOKafkaClient, request: object) -> Any:
    """Sends the request to each broker until one answers. One that has just died is still listed for some seconds."""
    failure: Exception = errors.KafkaConnectionError("no broker is listed")
    for broker in client.cluster.brokers():
        try:
            return await client.send(broker.nodeId, request)
        except errors.KafkaError as error:
            failure = error
    raise failure


def _addresses(settings: Settings) -> list[str]:
    return (settings.kafka or "").replace(",", " ").split()


def _setting_problems(settings: Settings) -> list[str]:
    """All that can be seen to be wrong with the settings before any connection is tried."""
    if settings.local_home and not settings.kafka_password:
        return [settings.denied or "The local stack's Kafka is restarting. Try again in a moment."]
    problems = []
    if not _addresses(settings):
        problems.append("No Kafka is set. Start a local stack with `goalguard up`, or set GOALGUARD_KAFKA.")
    for address in _addresses(settings):
        found = _ADDRESS.fullmatch(address)
        if not found or int(found["port"] or 0) > 65535:
            problems.append(f"GOALGUARD_KAFKA: {address!r} is not an address. Write HOST:PORT, with commas between.")
    for name, path in (("CA", settings.kafka_ca), ("CERT", settings.kafka_cert), ("KEY", settings.kafka_key)):
        try:
            if path:
                path.expanduser().open("rb").close()
        except OSError as error:
            problems.append(f"GOALGUARD_KAFKA_{name}: cannot read {path}: {error.strerror}. Give a PEM file.")
    if settings.kafka_key and not settings.kafka_cert:
        problems.append("GOALGUARD_KAFKA_KEY is set without its certificate. Set GOALGUARD_KAFKA_CERT.")
    login = {"MECHANISM": settings.kafka_mechanism, "USER": settings.kafka_user, "PASSWORD": settings.kafka_password}
    if settings.kafka_mechanism == "OAUTHBEARER":
        problems += oauth.problems(settings)
    elif settings.kafka_token_url or settings.kafka_token_command:
        problems.append("A source of Kafka tokens is set and not used. Set GOALGUARD_KAFKA_MECHANISM=OAUTHBEARER.")
    elif any(login.values()) and not all(login.values()):
        missing = " and ".join(f"GOALGUARD_KAFKA_{name}" for name, value in login.items() if not value)
        problems.append(
            f"SASL needs a mechanism (PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512), a user and a password. Set {missing}."
        )
    return problems


def _tls_context(settings: Settings) -> ssl.SSLContext:
    """Trusts the given authorities, or else the system's, and shows the client's certificate if there is one."""

    def refuse_passphrase() -> str:  # OpenSSL would otherwise wait for one at the terminal
        raise UserError("The Kafka client key is encrypted. Give one without a passphrase (`openssl pkey -in KEY`).")

    try:
        context = ssl.create_default_context(cafile=settings.kafka_ca and settings.kafka_ca.expanduser())
    except ssl.SSLError:
        raise UserError(
            f"GOALGUARD_KAFKA_CA: {settings.kafka_ca} holds no PEM certificate. Convert a JKS, PKCS#12 or DER file."
        ) from None
    if settings.kafka_cert:
        key = settings.kafka_key or settings.kafka_cert
        try:
            context.load_cert_chain(settings.kafka_cert.expanduser(), key.expanduser(), refuse_passphrase)
        except ssl.SSLError:
            raise UserError(
                f"GOALGUARD_KAFKA_CERT and GOALGUARD_KAFKA_KEY: {settings.kafka_cert} and {key} "
                "are not a PEM certificate and its private key."
            ) from None
    return context


async def _reach_any(options: dict[str, Any]) -> None:
    """Returns once any of the addresses has answered a request. If none does, it raises with the cause for each.

    aiokafka reports every failure as "Unable to bootstrap", so the first connection is made here, where the cause
    can still be seen. All addresses are tried at once, so that one which is down costs no timeout.
    """
    direct = {name: value for name, value in options.items() if name not in ("bootstrap_servers", *_AGES)}

    async def attempt(host: str, port: int) -> str | None:
        """Why it failed, or None."""
        try:
            connection = await create_conn(host, port, **direct)
            try:
                await connection.send(MetadataRequest([]))
            finally:
                connection.close()
        except (OSError, UnicodeError, errors.KafkaError) as error:
            return _explain(error, f"{host}:{port}", options)
        return None

    attempts = [asyncio.create_task(attempt(*host[:2])) for host in collect_hosts(options["bootstrap_servers"], False)]
    try:
        for finished in asyncio.as_completed(attempts):
            if await finished is None:
                return
        raise UserError("\n".join(dict.fromkeys(str(task.result()) for task in attempts)))
    finally:
        for task in attempts:
            task.cancel()


def _explain(error: Exception, address: str, options: dict[str, Any]) -> str:
    """The likely cause of a failed connection, and its fix."""
    match error:
        case oauth.NoToken():
            return str(error.args[0])
        case errors.SaslAuthenticationFailed() if options["sasl_mechanism"] == "OAUTHBEARER":
            return (
                f"Kafka refused the token ({error.args[0]}). "
                "Check its expiry, audience and scope, and GOALGUARD_KAFKA_TOKEN_EXTENSIONS."
            )
        case errors.SaslAuthenticationFailed():
            return (
                f"Kafka refused the login of {options['sasl_plain_username']!r}: wrong password or user name. "
                "Check GOALGUARD_KAFKA_PASSWORD and GOALGUARD_KAFKA_USER."
            )
        case errors.UnsupportedSaslMechanismError():
            return f"Kafka does not offer {options['sasl_mechanism']}. Set GOALGUARD_KAFKA_MECHANISM to one it offers."
        case errors.IllegalSaslStateError():
            return f"Kafka at {address} takes no SASL login. Use its SASL port, or unset GOALGUARD_KAFKA_MECHANISM."
        case ssl.SSLCertVerificationError():
            return (
                f"The certificate of Kafka at {address} is not trusted ({error.verify_message}). "
                "Set GOALGUARD_KAFKA_CA to its authority's certificate, and use a host name that it lists."
            )
        case ssl.SSLError() | ConnectionResetError() | errors.KafkaError():
            # A broker that expects another protocol just hangs up, so the cause is guessed from what was tried.
            wants = {
                "PLAINTEXT": "It may need TLS: set GOALGUARD_KAFKA_TLS=true.",
                "SSL": "It may need a login (GOALGUARD_KAFKA_MECHANISM, _USER and _PASSWORD), "
                "need a client certificate that it trusts (GOALGUARD_KAFKA_CERT and _KEY), or not speak TLS.",
                "SASL_PLAINTEXT": "The local stack may be restarting it.",
                "SASL_SSL": "It may need a client certificate, or not speak TLS, without which no password is sent.",
            }
            return f"Kafka at {address} closed the connection. {wants[options['security_protocol']]}"
    cause = str(error) or f"nothing in {options['request_timeout_ms'] // 1000} s"
    return f"No answer from Kafka at {address} ({cause}). Check that it runs, and GOALGUARD_KAFKA."
