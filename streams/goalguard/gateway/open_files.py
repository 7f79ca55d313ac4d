"""Room for as many sockets as a gateway admits."""

import logging
import resource

from goalguard.gateway.limits import MAX_CONNECTIONS

# Beside connectors' sockets there are API calls, Kafka, Redis, and connections on their way to being refused.
WANTED = 2 * MAX_CONNECTIONS

log = logging.getLogger(__name__)


def raise_limit() -> None:
    """A container often starts with a soft limit of 1,024, which a pod cannot set but a process may raise."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    allowed = WANTED if hard == resource.RLIM_INFINITY else min(WANTED, hard)
    if soft != resource.RLIM_INFINITY and soft < allowed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    if allowed <= MAX_CONNECTIONS:
        log.warning("only %d files may be open, too few for %d sockets; raise `ulimit -Hn`", hard, MAX_CONNECTIONS)
