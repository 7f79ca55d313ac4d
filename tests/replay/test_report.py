"""The HTML report, in a real browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from goalguard.errors import UserError
from goalguard.replay.goal_timeline import MAX_LEVELS, GoalTimeline
from goalguard_schemas.amounts import Amount
from goalguard_schemas.reports import Goal, Report
from tests.replay.recording import lines, replay, rewrite, what_if

PHONE = {"width": 390, "height": 844}
MARKUP = '"><img src=x.png><script>document.title="lost"</script>'


def test_it_draws_each_goal_loads_nothing_and_keeps_text_as_text(bundle, tmp_path):
    events = lines(bundle, "events")
    for event in events:
        event.get("labels", {})["note"] = MARKUP
    rewrite(bundle, "events", events)
    outcome, _ = what_if(bundle, "limits: {maxTokens: 200k}", tmp_path, html=tmp_path / "report.html")
    stories, requests = outcome.result.stories, []

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(viewport=PHONE)
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        first = page.locator("details.goal").first
        assert not first.locator("figure").is_visible()
        first.locator("summary").click()

        assert requests == [page.url] and page.locator("script, img").count() == 0
        assert f"note={MARKUP}" in first.inner_text()
        assert page.locator("details.goal").count() == len(stories) > 4
        assert f"after round {stories[0].stop.decision.round} by maxTokens" in first.inner_text()
        assert first.locator(".lane").first.locator("rect").count() == stories[0].rounds
        limit, spend, block = (first.locator(part).bounding_box() for part in (".limit", ".stroke", "circle.bad"))
        assert spend["y"] < limit["y"] and block["x"] < PHONE["width"]
        assert page.locator(".lanes > span", has_text="Waits").count() > 0
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_it_does_not_replace_a_file_of_another_kind(bundle):
    with pytest.raises(UserError, match="not replaced"):
        replay(bundle, html=bundle / "events.jsonl")


def test_a_long_goal_is_drawn_coarsely_from_start_to_end():
    timeline, report = GoalTimeline(), Report(session="s", created_at=1, meter="m", seq=1, clock=0)
    for number in range(20_001):
        goal = Goal(id="g", revision=1, phase="active", armed=True, rounds=number)
        timeline.reported(number * 1000, report, goal, Amount(number), 0)

    rounds = [entry for entry in timeline.entries() if entry.kind == "round"]
    assert len(timeline.levels) <= MAX_LEVELS
    assert (rounds[0].rounds[0], rounds[-1].rounds[1], sum(entry.tokens for entry in rounds)) == (1, 20_000, 20_000)
    assert max(entry.tokens for entry in rounds) < 400
