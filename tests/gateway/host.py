"""A harness host as the gateway sees it: one socket, and frames written by hand."""

import json
import secrets
from importlib.metadata import version
from itertools import count

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from goalguard_schemas.base import session_key
from goalguard_schemas.wire import DOWNSTREAM, PATH, PROTOCOL

WAIT_S = 60


def dial(url, token, **options):
    headers = {"authorization": f"Bearer {token}"} if token else {}
    options = {"subprotocols": [PROTOCOL], "max_queue": None, "proxy": None, "open_timeout": WAIT_S} | options
    return connect(url.replace("http", "ws", 1) + PATH, additional_headers=headers, **options)


class Host:
    def __init__(self, url, token, **options):
        self.socket = dial(url, token, **options).__enter__()
        self.unread = []
        self.send({"type": "hello", "connector": version("goalguard"), "harness": "0.2.1rc2"})
        self.welcome = self.expect("welcome")
        self.instance = self.welcome.instance

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def send(self, frame):
        self.socket.send(json.dumps(frame))

    def expect(self, *kinds, test=lambda frame: True):
        """Takes the first such frame, and leaves the others in `unread`."""
        for index in count():
            if index == len(self.unread):
                self.unread.append(DOWNSTREAM.validate_json(self.socket.recv(WAIT_S)))
            if self.unread[index].type in kinds and test(self.unread[index]):
                return self.unread.pop(index)
        raise AssertionError

    def decision(self, action):
        return self.expect("answer", test=lambda answer: answer.decision and answer.decision.action == action).decision

    def closed(self):
        """Waits for the gateway to close the socket, and returns its close frame."""
        with pytest.raises(ConnectionClosed) as ended:
            self.expect("nothing")
        return ended.value.rcvd

    def session(self, name=None):
        return Session(self, name or f"session-{secrets.token_hex(4)}")


class Session:
    """`level` is what every report states."""

    def __init__(self, host, name):
        self.host = host
        self.name = name
        self.key = session_key(host.instance, name, 1)
        self.meter = secrets.token_hex(4)
        self.seq = 0
        self.level = {}

    def frame(self, age_ms=0, **fields):
        self.seq += 1
        head = {"session": self.name, "createdAt": 1, "meter": self.meter, "seq": self.seq, "clock": self.seq}
        return {"type": "report", "ageMs": age_ms, "report": head | self.level | fields}

    def report(self, **fields):
        self.host.send(self.frame(**fields))

    def acked(self):
        return self.host.expect("ack", test=lambda ack: (ack.meter, ack.seq) == (self.meter, self.seq))

    def heartbeat(self, **fields):
        self.report(heartbeat=True, **fields)
        return self.host.expect("answer", test=lambda answer: (answer.meter, answer.seq) == (self.meter, self.seq))

    def gate(self, kind="round", **fields):
        self.report(gate={"id": self.seq + 1, "kind": kind}, **fields)
        return self.host.expect("answer", test=lambda answer: (answer.meter, answer.gate) == (self.meter, self.seq))

    def goal(self, **fields):
        """Starts a goal, or changes it under a new revision."""
        before = self.level.get("goal", {"id": "goal", "revision": 0, "phase": "active", "armed": True, "rounds": 0})
        self.level["goal"] = before | {"revision": before["revision"] + 1} | fields
        self.level["busy"] = self.level["goal"]["phase"] == "active"
        return self

    def obey(self, decision, error=None):
        """Does as the connector does with a pause, resume or block, and reports the outcome."""
        if not error and decision.action == "resume":
            goal, by = self.level["goal"], "operator" if decision.code == "operator-resume" else "guard"
            resumed = {"by": by, "round": goal["rounds"], "revision": goal["revision"] + 1, "code": goal.get("held")}
            self.goal(phase="active", armed=True, held=None, code=None, resumed=resumed)
        elif not error and decision.action == "block":
            self.goal(phase="blocked", armed=False, held=decision.code, code=decision.code)
        elif not error:
            self.goal(phase="paused", armed=False, held=decision.code)
        self.level["outcome"] = {"decision": decision.id, "error": error}
        return self.heartbeat()
