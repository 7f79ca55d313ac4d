"""Steps that the tests of operators' actions share."""

from datetime import UTC, datetime

from tests.services import wait_for

# The zone in which it is about noon, so that no window ends during a test.
NOON_ZONE = f"Etc/GMT{datetime.now(UTC).hour - 12:+d}"


def post(stack, path, token=None, **body):
    return stack.api("POST", path, token=token, json={"reason": "a test"} | body)


def blocked_by_budget(stack, host, tokens, model="own/one"):
    session = host.session().goal()
    session.level |= {"usage": {model: [tokens, 0, 0, 0]}, "lastCall": 1000}
    decision = session.gate().decision
    assert decision.code == "shared-budget"
    session.obey(decision)

    def shown():
        found = stack.api("GET", "/explain", params={"session": session.key}).json()
        return found.get("pools") and all(pool["spent"]["tokens"] == tokens for pool in found["pools"])

    wait_for(shown)
    return session


def until_shown(stack, session, state):
    def shown():
        row = stack.api("GET", "/explain", params={"session": session.key}).json().get("session", {})
        return row.get("state") == state and row["online"]

    wait_for(shown, f"the read model to show {session.key} as {state}")


def running(stack, host, **level):
    session = host.session().goal()
    session.heartbeat(**level)
    until_shown(stack, session, "running")
    return session


def ask(session, amount, reason, id=None, host=None):
    """`/guard request`, as the connector sends it. Sent again, it tells where the request stands."""
    host, id = host or session.host, id or session.name
    host.send({"type": "ask", "id": id, "session": session.name, "createdAt": 1, "amount": amount, "reason": reason})
    return host.expect("asked", test=lambda asked: asked.id == id)
