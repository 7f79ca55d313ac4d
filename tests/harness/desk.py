"""A developer's desk: a real harness with the connector installed, and the sessions in it."""

import itertools
import json
import secrets
import threading
import urllib.request
from pathlib import Path

from goalguard.connector.install import install
from goalguard.demo import harness
from goalguard.demo.model import Reply, say, tool
from goalguard_schemas.decisions import Answer
from goalguard_schemas.events import EVENT
from goalguard_schemas.ledger import Spend
from goalguard_schemas.topics import DECISIONS, EVENTS, SPEND
from tests.harness.rig import Rig, plugin
from tests.services import run, until_saved, wait_for

HEARTBEAT_MS = 500
NESTING = [{"id": "subagent", "config": {"maxDepth": 2}}]  # 0.2 allows no grandchildren by default
_numbers = itertools.count(1)
_loopback = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def set_policy(stack, **policy):
    stack.api("PUT", "/policy", json={"text": json.dumps(policy)}).raise_for_status()


def bash(command, **options):
    return tool("bash", command=command, description="A step", **options)


def step(label, **usage):
    """A quick tool call that differs with `label`."""
    return Reply(tools=[("read", {"file_path": f"missing-{label}"})], **usage)


def title(call):
    """Answers the calls that offer no tools."""
    return say("A title")


def delegate(prompt, kind="subagent", **options):
    return tool(kind, description="A helper", prompt=prompt, **options)


def workflow(agents):
    """A script that runs that many agents at once. See `Chat.allow_workflows`."""
    parts = f"Array.from({{length: {agents}}}, (_, n) => () => agent(`Check part ${{n}}`))"
    meta = {"name": "check", "description": "Checks each part"}
    return tool("workflow", script=f"return (await parallel({parts})).length", meta=meta)


def each_round(replies, otherwise=None):
    """A script from `replies(round)`, the model's replies in that round. A reply may be a function of the call."""
    queue = []

    def script(call):
        if call.is_child:
            return otherwise(call)
        if call.round:
            queue[:] = replies(call.round)
        elif not call.results or not queue:
            return otherwise(call) if otherwise else say("ok")
        reply = queue.pop(0) if queue else say("thinking")
        return reply(call) if callable(reply) else reply

    return script


class Desk:
    """Use it in `with`. Its sessions take turns, so they share the process and one script at a time."""

    def __init__(
        self, stack, folder, *, version=harness.CURRENT, labels=None, url=None, patches=(), model=None, **config
    ):
        self.stack, self.folder, self.version = stack, Path(folder), version
        self.home, self.cwd = self.folder / "home", self.folder / "work"
        self.instance = f"desk-{secrets.token_hex(4)}"
        self.script = lambda call: say("ok")
        self.untooled = title
        self.chats, self.latches = [], []
        self.patience_s = 60
        self.rig_options = {"model": model} if model else {}
        self._patches = [*patches, *([NESTING] if version == harness.CURRENT else [])]
        token = stack.token("instance", self.instance, labels or {})
        install(self.home, url or stack.url, token, **{"heartbeatMs": HEARTBEAT_MS} | config)

    def __enter__(self):
        self._port_file = self.folder / f"port-{next(_numbers)}"
        keyboard = plugin(Path(__file__).with_name("keyboard.mjs"), {"portFile": str(self._port_file)})
        options = {"version": self.version, "home": self.home, "cwd": self.cwd, "patches": [keyboard, *self._patches]}
        self.rig = Rig(self._reply, **options, **self.rig_options).__enter__()
        return self

    def _reply(self, call):
        if call.body.get("tools") or "x-deepseek-harness-compact" in call.headers:
            return self.script(call)
        return self.untooled(call)

    def __exit__(self, *_):
        self.open_latches()
        self.rig.__exit__()

    def restart(self, *, kill=True):
        if kill:
            self.rig.kill()
        self.rig.__exit__()
        self.__enter__()

    def new_chat(self, session=None):
        self.chats.append(Chat(self, session or f"chat-{next(_numbers)}"))
        return self.chats[-1]

    def chat(self, script=None, session=None):
        """A new session in which a person has said hello."""
        chat = self.new_chat(session)
        # A call that reports zeros is estimated. So the greeting costs one token, which both sides' totals leave out.
        greeting = say("hello", input_tokens=1, output_tokens=0)
        self.script = lambda call: greeting
        chat.ask("hello")
        chat.greeting_tokens, greeting.input_tokens = 1, 0
        self.script = script or (lambda call: say("ok"))
        return chat

    def goal(self, script):
        """A new session in which a person has started a goal."""
        chat = self.chat(script)
        chat.command("/goal Get the build green")
        return chat

    def latch(self):
        self.latches.append(Latch(self.cwd / f"latch-{next(_numbers)}"))
        return self.latches[-1]

    def open_latches(self):
        while self.latches:
            self.latches.pop().open()

    def tidy(self):
        """Ends what a test left running, so that the next one has the harness to itself."""
        self.script = lambda call: say("ok")
        self.untooled = title
        chats, self.chats = self.chats, []
        for chat in chats:
            chat.command("/goal clear")
        self.open_latches()
        chats[-1].rest()
        for draws in self.home.glob("goalguard/counts/draws-*"):
            draws.unlink()
        assert "goalguard: could not" not in self.stderr, self.stderr
        assert "failed the check" not in self.stderr, self.stderr

    def press(self, action, session=None, argument=None):
        port = wait_for(lambda: self._port_file.exists() and self._port_file.read_text(), "the keyboard")
        body = json.dumps({"session": session, "action": action, "argument": argument}).encode()
        with _loopback.open(f"http://127.0.0.1:{port}", body, timeout=60) as response:
            reply = json.load(response)
        assert "error" not in reply, reply["error"]
        return reply.get("value")

    @property
    def stderr(self):
        return "\n".join(self.rig.harness.client._stderr_lines)


class Latch:
    """Keeps a job or a scripted model waiting until the test opens it."""

    def __init__(self, file):
        self._file = file
        self.started = file.with_suffix(".started")
        self._opened = threading.Event()
        self.reached = False

    def job(self, **options):
        command = f"touch {self.started.name}; until [ -e {self._file.name} ]; do sleep 0.05; done"
        return bash(command, **{"run_in_background": True} | options)

    def then(self, reply):
        self.reached = True
        self._opened.wait(120)
        return reply

    def open(self):
        self._file.touch()
        self._opened.set()


class Chat:
    """One root session, as its person and as the guard see it."""

    def __init__(self, desk, id):
        self.desk, self.id = desk, id
        self.greeting_tokens = 0

    def ask(self, text):
        """Types a message, and returns the model call that carried it once that turn has ended."""
        self.type(text)
        call = self.wait(lambda: self.heard(text))

        def turn_ended():
            events = self.events()
            said = [
                i for i, e in enumerate(events) if e["type"] == "user/message" and text in str(e["data"]["content"])
            ]
            return said and any(event["type"] == "turn/end" for event in events[said[-1] :])

        self.wait(turn_ended)
        return call

    def type(self, text):
        self.desk.rig.prompt(text, self.id)

    def command(self, line):
        return self.press("command", line)["text"]

    def press(self, action, argument=None):
        return self.desk.press(action, self.id, argument)

    def allow_workflows(self):
        """A workflow starts the harness's executable in the sandbox, which hides it if the checkout is under /tmp."""
        self.press("preset", "danger-full-access")

    def update_goal(self, action, **arguments):
        """A reply for `each_round`."""
        return lambda call: self.desk.rig.update_goal(action, self.id, **arguments)

    def wait(self, condition):
        try:
            return self.desk.rig.wait(condition, self.desk.patience_s)
        except TimeoutError as error:
            error.add_note(f"changes {self.changes}, rounds {self.rounds}, rows {self.rows[-3:]}\n{self.desk.stderr}")
            raise

    def until(self, change, times=1):
        """Waits for a goal change such as `pause` or `block:no-progress`."""
        self.wait(lambda: self.changes.count(change) >= times)

    def told(self, words):
        """Waits for a `/guard` row with these words, and returns it."""
        return self.wait(lambda: next((row for row in reversed(self.rows) if words in row), None))

    def rest(self):
        """Returns once the guard has answered two more questions and the harness is idle, so nothing is on its way."""
        for _ in range(2):
            self.wait(lambda: self.desk.press("idle"))
            self.wait(lambda: "In contact" in self.command("/guard"))

    def heard(self, text):
        return next((call for call in self.calls if any(text in part for part in call.texts)), None)

    def events(self, type=None):
        return self.desk.rig.events(type, self.id)

    @property
    def calls(self):
        return [call for call in list(self.desk.rig.calls) if call.session == self.id]

    @property
    def changes(self):
        return self.desk.rig.goal_changes(self.id)

    @property
    def rounds(self):
        return self.desk.rig.rounds(self.id)

    @property
    def rows(self):
        return [event["data"].get("text", "") for event in self.events("command/done")]

    @property
    def goal(self):
        return self.press("goal")

    @property
    def chip(self):
        """What the web UI's chip would show."""
        return self.press("chip")

    def _records(self, topic):
        prefix = f"{self.desk.instance}/{f'{self.id}/' if self.id else ''}".encode()
        return [record.value for record in self.desk.stack.records(topic) if record.key.startswith(prefix)]

    @property
    def key(self):
        return f"{self.desk.instance}/{self.id}/{self.press('createdAt')}"

    def reports(self):
        events = map(EVENT.validate_json, self._records(EVENTS))
        return [event.report for event in events if event.type == "report"]

    def decisions(self):
        answers = map(Answer.model_validate_json, self._records(DECISIONS))
        return [answer.decision for answer in answers if answer.decision and not answer.restated]

    def charged(self, estimated=False):
        """Tokens that the guard has booked to this session, or only those that it has marked as estimated."""
        run(until_saved(self.desk.stack.settings))
        parts = {spend.key: spend for spend in map(Spend.model_validate_json, self._records(SPEND))}
        if estimated:
            return sum(sum(spend.tokens) for spend in parts.values() if spend.estimated)
        return sum(sum(spend.tokens) for spend in parts.values()) - self.greeting_tokens
