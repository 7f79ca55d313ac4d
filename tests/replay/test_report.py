"""The HTML report, in a real browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from goalguard.errors import UserError
from goalguard.replay.story import MAX_MARKS, MAX_POINTS, Timeline
from goalguard_schemas.amounts import Amount
from tests.replay.recording import lines, replay, rewrite, what_if

MARKUP = '"><img src=x.png><script>document.title="lost"</script>'


def test_it_draws_each_goal_loads_nothing_and_keeps_text_as_text(bundle, tmp_path):
    events = lines(bundle, "events")
    for event in events:
        event.get("labels", {})["note"] = MARKUP
    rewrite(bundle, "events", events)
    outcome, _ = what_if(bundle, "limits: {maxTokens: 200k}", tmp_path, html=tmp_path / "report.html")
    stories, requests = outcome.result.stories, []

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        first = page.locator("article").first

        assert requests == [page.url] and page.locator("script, img").count() == 0
        assert f"note={MARKUP}" in first.locator("h3").inner_text()
        assert page.locator("article").count() == len(stories) > 4
        assert f"after round {stories[0].stop.decision.round} by maxTokens" in first.inner_text()
        assert first.locator("path.round").count() == stories[0].rounds
        limit, spend = (first.locator(part).bounding_box() for part in ("path.limit", "path.after.line"))
        assert spend["y"] < limit["y"] and first.locator(".mark.block").is_visible()
        assert page.locator("rect.wait").count() > 0
        assert page.locator(".index a").first.bounding_box()["height"] < 25
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == 400
        cells = [cell.bounding_box() for cell in page.locator(".index tr").nth(1).locator("td").all()]
        assert len(cells) == 8 and all(box["x"] + box["width"] <= 400 and box["height"] < 50 for box in cells)


def test_it_does_not_replace_a_file_of_another_kind(bundle):
    with pytest.raises(UserError, match="not replaced"):
        replay(bundle, html=bundle / "events.jsonl")


def test_a_long_goal_is_drawn_coarsely_from_start_to_end():
    timeline = Timeline()
    for number in range(1, 20_001):
        timeline.spend(number * 1000, Amount(number))
        timeline.round(number * 1000, number)

    assert len(timeline.points) <= MAX_POINTS and len(timeline.rounds) <= MAX_MARKS
    assert (timeline.points[0].tokens, timeline.points[-1].tokens) == (1, 20_000)
    assert max(b.tokens - a.tokens for a, b in zip(timeline.points, timeline.points[1:], strict=False)) < 400
