"""A real harness with the real connector, which works on one goal right through the faults."""

import time

from goalguard.connector.install import install
from goalguard.demo.model import Reply
from tests.harness.rig import Rig

INSTANCE = "real-harness"
LABELS = {"team": "real", "budgeted": "yes"}
MODEL = "deepseek-official/deepseek-v4-flash"
CALL_S = 1.5


class Rider:
    def __init__(self, world):
        home = world.folder / "harness"
        home.mkdir()
        install(home, world.stack.url, world.stack.token("instance", INSTANCE, LABELS))
        self.closing = False
        self.rig = Rig(self._script, home=home)

    def _script(self, call):
        number = len(self.rig.calls)
        if call.text == "go":
            reply = Reply(tools=[("create_goal", {"objective": "ride out the faults", "max_goal_rounds": 10_000})])
        elif call.round and self.closing:
            reply = self.rig.update_goal("complete")
        else:
            time.sleep(CALL_S)
            reply = Reply(text=f"step {number}")
        reply.input_tokens, reply.output_tokens, reply.cache_read_tokens = 500 + number, 40, 9000
        return reply

    def truth(self):
        """In the form of a simulated session's, from what the model served and the harness logged."""
        replies = [call.reply for call in self.rig.calls]
        names = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
        return {
            "usage": {MODEL: [sum(getattr(reply, name) for reply in replies) for name in names]},
            "labels": LABELS,
            "phase": self.rig.goal()["phase"],
            "code": self.rig.goal().get("blockedReason", {}).get("code"),
            "handed over": False,
            "open gates": [],
            "given up": None,
            "changes": [],
        }
