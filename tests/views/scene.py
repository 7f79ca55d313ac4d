"""A small fleet of hand-driven hosts, left in the states that the reading commands and the console must show."""

from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

from tests.gateway.host import Host
from tests.services import wait_for

MARKUP = '=1+1<img src=x onerror="document.title=1">[bold]'
POLICY = """
limits: {maxBarrenRounds: 2, maxTokens: 5M}
budgets:
  - {name: team-monthly, per: team, window: month, maxUsd: 200}
  - {name: everyone, window: month, maxTokens: 900M}
  - {name: per-host, per: instance, window: month, maxUsd: 50}
  - {name: unused, match: {team: nobody}, window: week, maxUsd: 5}
prices:
  test/priced: {input: 1, cacheRead: 0.1, output: 4}
fallbackPrice: {input: 10, output: 10}
"""


class Introduced(Host):
    """A host with a hello of its own."""

    def __init__(self, url, token, hello):
        self.hello = hello
        super().__init__(url, token)

    def send(self, frame):
        super().send(frame | self.hello if frame["type"] == "hello" else frame)


def play_round(session, number, calls, **level):
    """Passes the gate, runs the round, and leaves its summary for the next gate."""
    assert session.gate().decision.action == "allow"
    session.level["goal"] = session.level["goal"] | {"rounds": number}
    session.level |= level
    session.report()
    session.level["round"] = {"number": number, "calls": calls}


@contextmanager
def scene(stack):
    with ExitStack() as hosts:

        def host(name, team, **hello):
            return hosts.enter_context(Introduced(stack.url, stack.token("instance", name, {"team": team}), hello))

        laptop, runner = host("laptop", "payments"), host("runner", "search")
        odd = host("odd", MARKUP, unsupported="no-goal-service")
        host("old", "search", connector="0.0.1")

        stalled = laptop.session("main").goal()
        play_round(stalled, 1, 3, usage={"test/priced": [100_000, 10_000, 900_000, 0]})
        play_round(stalled, 2, 0)
        play_round(stalled, 3, 0)
        stalled.obey(stalled.gate().decision)
        stalled.heartbeat()

        waiting = runner.session("main").goal()
        play_round(waiting, 1, 1, usage={"test/unpriced": [2_000, 0, 0, 0]}, jobs=["build"])
        waiting.obey(waiting.gate().decision)

        bypassed = runner.session("main-2").goal()
        bypassed.heartbeat(runs=[{"id": "run-1", "child": "child-1", "state": "running"}], children=["child-1"])
        bypassed.goal(phase="complete").heartbeat(runs=[{"id": "run-1", "child": "child-1", "state": "running"}])

        odd.session("chat").heartbeat(usage={"test/priced": [7, 0, 0, 0]})

        asleep = host("asleep", "payments")
        nap = asleep.session("nap").goal()
        play_round(nap, 1, 1, jobs=["tests"])
        nap.obey(nap.gate().decision)
        asleep.socket.close()

        def settled():
            status = stack.api("GET", "/status?fresh=true").json()
            pools = stack.api("GET", "/budgets?budget=everyone").json().get("budgets", [{"pools": []}])[0]["pools"]
            spent = [pool["spent"]["tokens"] for pool in pools]
            return spent == [1_012_007] and status["instanceCounts"]["quiet"] and status["view"]["state"] == "live"

        wait_for(settled, "the read model to hold the scene")
        yield SimpleNamespace(laptop=laptop, stalled=stalled, waiting=waiting, bypassed=bypassed, nap=nap)
