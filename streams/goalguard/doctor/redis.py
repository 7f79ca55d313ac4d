"""Checks of Redis."""

import redis

from goalguard.doctor.finding import Finding
from goalguard.settings import Settings
from goalguard.views.store import BAD_URL

TIMEOUT_S = 10


def check(settings: Settings) -> list[Finding]:
    if not settings.redis:
        return [Finding("redis", "not checked", "GOALGUARD_REDIS is not set. Only gateways need it.")]
    url = settings.redis.get_secret_value()
    try:
        with redis.Redis.from_url(url, socket_timeout=TIMEOUT_S, socket_connect_timeout=TIMEOUT_S) as client:
            memory, cluster = client.info("memory"), client.info("cluster")
    except (TypeError, ValueError):
        problem = BAD_URL
    except redis.AuthenticationError:
        problem = "Redis refused the login: wrong or missing password. Check the one in GOALGUARD_REDIS."
    except redis.RedisError as error:
        problem = f"No answer from Redis ({error}). Check that it runs, and GOALGUARD_REDIS. Guarding goes on without."
    else:
        if cluster.get("cluster_enabled"):
            message = "This is a Redis Cluster, and views change many keys at once. Set GOALGUARD_REDIS to one server."
            return [Finding("redis", "problem", message)]
        if memory.get("maxmemory") and str(policy := memory.get("maxmemory_policy")) != "noeviction":
            message = (
                f"Redis drops keys when full ({policy}), and views would lose rows. Set maxmemory-policy noeviction."
            )
            return [Finding("redis", "warning", message)]
        return [Finding("redis", "ok", "Redis answers.")]
    return [Finding("redis", "problem", problem)]
