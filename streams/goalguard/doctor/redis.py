"""Checks that Redis answers, and that it is of a kind that the views can use."""

import redis

from goalguard.doctor.finding import Finding
from goalguard.settings import Settings
from goalguard.views.store import BAD_URL

TIMEOUT_S = 10


def check(settings: Settings) -> list[Finding]:
    if not settings.redis:
        return [Finding("redis", "not checked", "GOALGUARD_REDIS is not set. Only gateways need it.")]
    return [_check_server(settings.redis.get_secret_value())]


def _check_server(url: str) -> Finding:
    """No message repeats the URL, since it holds the password."""
    try:
        with redis.Redis.from_url(url, socket_timeout=TIMEOUT_S, socket_connect_timeout=TIMEOUT_S) as client:
            memory, cluster = client.info("memory"), client.info("cluster")
    except (TypeError, ValueError):
        return Finding("redis", "problem", BAD_URL)
    except redis.AuthenticationError:
        message = "Redis refused the login: wrong or missing password. Check the one in GOALGUARD_REDIS."
        return Finding("redis", "problem", message)
    except redis.RedisError as error:
        message = f"No answer from Redis ({error}). Check that it runs, and GOALGUARD_REDIS. Guarding goes on without."
        return Finding("redis", "problem", message)

    if cluster.get("cluster_enabled"):
        message = "This is a Redis Cluster, and views change many keys at once. Set GOALGUARD_REDIS to one server."
        return Finding("redis", "problem", message)
    policy = memory.get("maxmemory_policy")
    if memory.get("maxmemory") and policy != "noeviction":  # with no `maxmemory`, Redis is never full
        message = f"Redis drops keys when full ({policy}), and views would lose rows. Set maxmemory-policy noeviction."
        return Finding("redis", "warning", message)
    return Finding("redis", "ok", "Redis answers.")
