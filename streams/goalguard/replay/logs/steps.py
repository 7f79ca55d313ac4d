"""Follows the steps of a session's agents, as the connector's loops.mjs does. It counts, and never stops one."""

from typing import Any

from goalguard.client.novelty import Result
from goalguard.client.rounds import RoundLog
from goalguard.replay.logs import entries as log
from goalguard.replay.logs.names import fingerprint

_COMPACTIONS = ("compaction/summary", "compaction/prune")
_CALLS = ("tool/call", "tool/result", "tool/ptc-dispatch-start", "tool/ptc-dispatch")
ABOUT_STEPS = frozenset({*_CALLS, *_COMPACTIONS, "step/end", "user/message"})
_ASKS_FOR_WORK = ("user", "user-question-reply", "schedule")  # for a child, `user` is a task from its parent
_NEWS = ("tool-jobs", "subagent-settled", "agent-message")
_COPY_REFUSED = "GOALGUARD_COPY"


class Steps:
    def __init__(self) -> None:
        self.root = RoundLog(fingerprint)
        self.most_in_a_child = 0  # the highest count of repeats among the children that run
        self.files_unseen = False  # the highest count of all has steps that the files might have cleared
        self._agents: dict[str | None, RoundLog] = {None: self.root}

    def forget(self, child: str) -> None:
        self._agents.pop(child, None)
        self._count()

    def follow(self, at: int, kind: str, data: Any, child: str | None) -> None:
        """Takes an entry whose type is in `ABOUT_STEPS`, from the root's log or from a child's."""
        if child not in self._agents:
            self._agents[child] = RoundLog(fingerprint)
        agent, judged = self._agents[child], None
        if kind in ("tool/call", "tool/ptc-dispatch-start"):
            agent.called(data.call_id, data.name, data.arguments, at)
        elif kind == "tool/ptc-dispatch":
            judged = agent.returned(data.sub_call_id, _result_of(data), at, data.parent_call_id)
        elif kind == "tool/result" and data.error.code == _COPY_REFUSED:
            agent.dropped(data.message.source.call_id)
        elif kind == "tool/result":
            judged = agent.returned(data.message.source.call_id, _result_of(data.message), at)
        elif kind == "step/end":
            agent.novelty.end_step()
            self._count()
        elif kind in _COMPACTIONS:
            agent.novelty.compacted()
        elif data.source.kind in _ASKS_FOR_WORK:
            agent.novelty.asked()
        elif (data.source.plugin or data.source.kind) in _NEWS:
            agent.novelty.hear(log.text_of(data.content))
        if judged and judged.works:
            for other in self._agents.values():
                other.novelty.messages = 0

    def _count(self) -> None:
        root, *children = (agent.novelty for agent in self._agents.values())
        worst = max(children, key=lambda child: child.repeats, default=None)
        self.most_in_a_child = worst.repeats if worst else 0
        self.files_unseen = (worst if worst and worst.repeats > root.repeats else root).may_have_written


def _result_of(message: log.Message) -> Result:
    content, is_error = message.content, message.is_error
    if not isinstance(content, str) and content and content[0].type == "tool-result":  # formats up to 3
        nested = content[0]
        content, is_error = nested.content, nested.is_error
    if isinstance(content, str):
        return Result(content, is_error)
    text = "\n".join(block.text for block in content if block.type == "text")
    media = "".join(str(block.model_extra) for block in content if block.type != "text")
    return Result(text, is_error, media)
