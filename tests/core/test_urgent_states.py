"""A worker saves a record at once when its urgent state changes, and otherwise within seconds."""

from goalguard.guard import step as guard
from goalguard.ledger import step as ledger
from tests.core.story import Story


def changes(story, urgent_state, lines):
    """Those of the lines that changed the urgent state."""
    changed = []
    for line in lines:
        before = urgent_state()
        story.run(line)
        if urgent_state() != before:
            changed.append(line)
    return changed


def session_changes(*lines):
    story = Story().play("policy limits: {maxTokens: 1000}", "heartbeat")
    return changes(story, lambda: guard.urgent_state(story.simulation.sessions[story.host.key]), lines)


def test_a_goals_block_and_its_end_are_news_and_its_work_is_not():
    assert session_changes("goal", "round edit input=5k", "round", "heartbeat", "person resumes", "round edit") == [
        "round",
        "person resumes",
    ]


def test_so_is_a_stop_of_work_with_no_goal():
    assert session_changes("set busy=true", "call input=5k", "call input=1", "person types") == [
        "call input=1",
        "person types",
    ]


def test_so_is_each_order():
    assert session_changes("goal", "order pause", "heartbeat", "order resume") == ["order pause", "order resume"]


def test_a_change_to_a_pool_is_news_only_while_it_refuses_someone():
    story = Story().play("policy budgets: [{name: all, window: day, maxTokens: 1000}]", "goal", "round edit input=1")
    lines = "grant all/ tokens=1", "spend input=600", "round", "grant all/ tokens=2"
    assert changes(story, lambda: ledger.urgent_state(story.simulation.pools["all/"]), lines) == [lines[1], lines[3]]
