"""Room for as many sockets as a gateway admits."""

import logging
import resource

from goalguard.gateway.limits import MAX_CONNECTIONS

# Beside connectors' sockets there are API calls, Kafka, Redis, and connections on their way to being refused.
SPARE_PERCENT = 10
WANTED = MAX_CONNECTIONS * 100 // (100 - SPARE_PERCENT) + 1

log = logging.getLogger(__name__)


def raise_limit() -> int:
    """Returns how many connectors there is room for.

    A container often starts with a soft limit of 1,024, which a pod cannot set but a process may raise.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    allowed = WANTED if hard == resource.RLIM_INFINITY else min(WANTED, hard)
    if soft != resource.RLIM_INFINITY and soft < allowed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    room = min(MAX_CONNECTIONS, allowed * (100 - SPARE_PERCENT) // 100)
    if room < MAX_CONNECTIONS:
        log.info("%d files may be open, so this gateway takes %d connections; for more, raise `ulimit -Hn`", hard, room)
    return room
