"""How every Kafka client connects."""

import ssl
from typing import Any

from goalguard.errors import UserError
from goalguard.settings import Settings


def client_options(settings: Settings) -> dict[str, Any]:
    """Keyword arguments for any aiokafka client."""
    if not settings.kafka:
        raise UserError("No Kafka is set. Start a local stack with `goalguard up`, or set GOALGUARD_KAFKA.")
    options: dict[str, Any] = {"bootstrap_servers": settings.kafka, "security_protocol": "PLAINTEXT"}
    # A password never travels in the clear.
    if settings.kafka_tls or settings.kafka_ca or settings.kafka_cert or settings.kafka_mechanism:
        context = ssl.create_default_context(cafile=settings.kafka_ca)
        if settings.kafka_cert:
            context.load_cert_chain(settings.kafka_cert, settings.kafka_key)
        options |= {"security_protocol": "SSL", "ssl_context": context}
    if settings.kafka_mechanism:
        options |= {
            "security_protocol": "SASL_SSL",
            "sasl_mechanism": settings.kafka_mechanism,
            "sasl_plain_username": settings.kafka_user,
            "sasl_plain_password": settings.kafka_password and settings.kafka_password.get_secret_value(),
        }
    return options
