"""A host dies while it holds the rest of a budget, with a call that it has not reported."""

from dataclasses import dataclass, replace

from tests.fleet.rush import WORK, stopped

CALL = 10_000
LIMIT = 10 * CALL
BUDGET = {"name": "small", "match": {"unit": "small"}, "window": "month", "maxTokens": LIMIT}
_STEADY = replace(WORK, call_tokens=(CALL, CALL), call_spread=0, call_s=(0.2, 0.2), child_chance=0)


@dataclass(frozen=True)
class Loss:
    unusable_s: float  # from the kill until another instance had spent what it held
    reported: int  # by the dead host, before it died
    unreported: int
    spent_by_the_other: int


async def lose_a_host(fleet):
    """Ends with the host back, its late report sent twice, and both instances blocked."""
    doomed, other = (fleet.add(name, {"unit": "small"}, _STEADY) for name in ("doomed", "other"))
    doomed.start()
    [session] = doomed.sessions
    await fleet.until(lambda: session.truth.tokens >= 2 * CALL and session.meter.in_flight and fleet.delivered)
    doomed.go_offline()
    reported = session.truth.tokens
    await fleet.until(lambda: session.truth.tokens > reported)
    doomed.kill()
    killed = fleet.now_ms()

    other.start()
    await fleet.until(lambda: other.sessions[0].truth.tokens >= LIMIT - reported, 600)
    unusable_s = (fleet.now_ms() - killed) / 1000

    doomed.start()
    await fleet.until(lambda: fleet.delivered)
    assert doomed.resend()
    await fleet.until(lambda: fleet.delivered and stopped(doomed) and stopped(other))
    return Loss(unusable_s, reported, session.truth.tokens - reported, other.sessions[0].truth.tokens)
