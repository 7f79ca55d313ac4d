"""What the chip says, and which button it offers, in the states that test_web.py does not pass through."""

import pytest

from goalguard.demo.model import Reply
from tests.harness.desk import step

NO_RETRIES = [{"id": "llm-deepseek", "config": {"retryPolicy": {"mode": "normal", "maxRetries": 0}}}]


@pytest.fixture(scope="module")
def desk_options():
    return {"patches": [NO_RETRIES], "labels": {"team": "chip"}, "contactMs": 1_000}


def shown(chat, title):
    """Waits for a notice with that title. Returns its text and notes, and the labels of its buttons."""
    chip = chat.wait(lambda: (chip := chat.chip).get("notice", {}).get("title") == title and chip)
    return " ".join([chip["notice"]["text"], *chip["notes"]]), [action["label"] for action in chip["actions"]]


def test_a_provider_error_is_a_wait_and_any_other_a_failure(desk, limits):
    limits(retryAfterMs="10m")
    statuses = iter([529, 400])
    chat = desk.goal(lambda call: Reply(text="no", status=next(statuses)))
    text, buttons = shown(chat, "Waiting")
    assert ("HTTP 529" in text, buttons) == (True, ["Continue now"])
    chat.command("/guard continue")
    text, buttons = shown(chat, "Failed")
    assert ("HTTP 400" in text, buttons) == (True, ["Resume"])


def test_work_with_no_goal_is_warned_of_and_then_its_stop_is_explained(desk, limits):
    limits(maxTokens=10_000)
    slow = desk.latch()
    replies = iter([lambda: step(1, input_tokens=8_500), lambda: slow.then(step(2, input_tokens=8_500))])
    chat = desk.chat(lambda call: next(replies)())
    chat.type("go on for ever")
    chat.wait(lambda: slow.reached)
    chat.command("/guard")  # fetches the figures, as the chip's route does
    assert "Tokens: 8,510 of 10,000" in shown(chat, "Near a limit")[0]
    slow.open()
    assert "maxTokens" in shown(chat, "Refused")[0]
    row = chat.told("goalguard: refused (token-budget).")
    assert "calls left" not in row, "the next message starts afresh, so nothing rations it"
