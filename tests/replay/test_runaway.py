"""The incident that a period had, on a past whose every figure is known."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from goalguard.ledger import spikes
from goalguard.replay import incident_text
from goalguard.replay.export import export
from goalguard.replay.source import Scope
from goalguard_schemas.control import Halt, Release
from goalguard_schemas.events import Reported
from goalguard_schemas.reports import Gate, Goal, Report
from tests import services
from tests.replay.recording import Recording, quiet, replay, what_if

NOON = 1_798_804_800_000  # 2027-01-01
SECOND, CENT = 1000, 10**10
BEGAN, ALERT, HALT = (NOON + seconds * SECOND for seconds in (600, 720, 780))


def calls(host, team, seconds, cents):
    """A goal whose calls end at those seconds after noon, and cost so much each. Each call ends a round."""
    for number, second in enumerate([seconds[0] - 1, *seconds]):
        at = NOON + second * SECOND
        report = Report(
            session="s",
            created_at=NOON,
            meter="m",
            seq=number + 1,
            clock=at - NOON,
            busy=True,
            gate=Gate(id=number + 1, kind="round"),
            goal=Goal(id="g", revision=1, phase="active", armed=True, rounds=number),
            usage={"acme/big": (number * cents * 10**4, 0, 0, 0)},
        )
        rates = {"acme/big": (10**6,) * 4}
        yield Reported(received=at, control=0, instance=host, labels={"team": team}, at=at, rates=rates, report=report)


def record(
    folder,
    *,
    runaway=range(600, 786, 5),
    steady=range(5, 900, 10),
    completes=None,
    alert=True,
    halt=True,
    released=False,
):
    """Two teams spend 6 cents a minute. Then two hosts of one spend $6 a minute each, until a halt."""
    events = [*calls("laptop", "docs", steady, 1), *calls("desktop", "search", steady, 1)]
    for host in ("batch-1", "batch-2") if runaway else ():
        events += calls(host, "docs", runaway[:-4] if host == completes else runaway, 50)
        if host == completes:
            events[-1].report.goal.phase, events[-1].report.gate = "complete", None
    entries = [Halt(id="h", who="ada (lead)", at=HALT, reason="a <b>loop</b>", labels={"team": "docs"})] * halt
    entries += [Release(id="r", who="bo (admin)", at=HALT + 30 * SECOND, reason="fixed", halt="h")] * released
    live = Recording()
    for event in sorted(events, key=lambda event: event.at):
        while entries and entries[0].at < event.at:
            live.apply(entries.pop(0))
        live.feed(event.model_copy(update={"control": live.history.version}))
    live.alerts = [spikes.alert(spikes.Spike("docs", 1206 * CENT, 6 * CENT), ALERT)] * alert
    return live.save(folder / "bundle")


@pytest.fixture(scope="module")
def runaway(tmp_path_factory):
    return record(tmp_path_factory.mktemp("runaway"), released=True)


def told(bundle, scope=None):
    period = replay(bundle, scope)[0].result.period
    moments = incident_text.moments(period, period.incident) if period.incident else []
    return period.incident, [moment.text for moment in moments]


@pytest.mark.parametrize("labels", [{}, {"team": "docs"}])
def test_the_figures_are_those_of_the_team_that_ran_away(runaway, labels):
    incident, _ = told(runaway, Scope(labels=labels))

    assert (incident.began, incident.alert.at, incident.stop.at) == (BEGAN, ALERT, HALT)
    assert (incident.teams, incident.hosts) == (["docs"], {"batch-1": 1900 * CENT, "batch-2": 1900 * CENT})
    assert incident.usual == pytest.approx(6 * CENT, rel=0.01)
    assert incident.above_usual == pytest.approx(3800 * CENT, abs=CENT)
    # Two calls that were under way, and the laptop's until the release.
    assert (incident.spent_after_stop, len(incident.obeyed)) == (103 * CENT, 3)


def test_the_first_screen_of_a_phone_tells_it_all(runaway, tmp_path):
    what_if(runaway, "limits: {maxUsd: 5}", tmp_path, html=tmp_path / "report.html")

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 390, "height": 844}, java_script_enabled=False)
        page.goto((tmp_path / "report.html").as_uri())
        box, text = page.locator("header").bounding_box(), " ".join(page.locator("header").inner_text().split())
        assert box["y"] + box["height"] <= 844 and page.locator("header svg").bounding_box()["width"] < 390
        assert page.locator("header rect.saved").count() > 0 and page.locator("header line.usual").count() == 1

    for answer in (
        "Runaway spend in team docs 2 goals on batch-1 ($19.00) and batch-2 ($19.00). Other hosts spent $0.19.",
        "The costliest goal spent $19.00, in the session batch-1/s.",
        "Above the usual $38.00 of $38.19 spent in 3 min 5 s",
        "usual $0.06 (prior 10 min)",
        "After the halt $1.03",
        "12:10:00 Spend began to rise.",
        "12:12:00 Alert fired. Spike: team docs spent $12.06 in a minute. 2 min 0 s after it began",
        "12:13:00 ada (lead) halted team=docs: “a <b>loop</b>”. 3 min 0 s after it began, 1 min 0 s after the alert",
        "12:13:30 bo (admin) released the halt: “fixed”. 30 s after the halt",
        "tried.yml would have stopped it at 12:10:45, and saved $28.00 of the $38.19.",
        "It would have blocked 2 goals, the first by maxUsd (limit $5.00), 2 min 15 s before the halt.",
    ):
        assert answer in text
    assert text.count("12:10:45") == 1  # what did not happen is not among the numbered moments


def test_every_goal_is_accounted_for_and_spend_is_said_to_end_only_if_it_did(tmp_path):
    bundle = record(tmp_path, steady=range(5, 780, 10), completes="batch-2")
    incident, moments = told(bundle)

    assert moments[-1] == "The halt had blocked 1 of the 2 goals. Of the rest, 1 completed."
    assert incident_text.figures(incident)[-1].note == "by stopped work, last at 12:13:05, then nothing"
    cut_short, _ = told(bundle, Scope(until=HALT + 10 * SECOND))
    assert incident_text.figures(cut_short)[-1].note == "by stopped work, last at 12:13:05, just before the record ends"


def test_the_terminal_tells_it_last(runaway):
    said = " ".join(services.cli("replay", runaway).stderr.split())

    assert "Runaway spend in team docs." in said and "12:13:00 UTC ada (lead) halted team=docs" in said
    assert said.endswith("After the halt: $1.03, by stopped work, last at 12:13:25, just before the release.")


def test_another_team_s_period_has_no_incident_and_says_so(runaway, tmp_path):
    replay(runaway, Scope(labels={"team": "search"}), html=tmp_path / "report.html")

    page = (tmp_path / "report.html").read_text()
    assert "<h1>No incident in this period</h1>" in page and "ada" not in page


def test_a_steady_host_is_not_blamed_for_its_team_s_alert(runaway):
    assert told(runaway, Scope(labels={"instance": "laptop"}, until=HALT - 1))[0] is None


def test_a_session_that_moved_from_another_team_is_exported_without_that_time(tmp_path):
    live = Recording()
    for event in calls("laptop", "zebra", range(5, 100, 10), 1):
        if event.report.seq == 3:
            live.apply(Halt(id="h", who="bo (admin)", at=event.at, reason="zebra loops", labels={"team": "zebra"}))
        labels = {"team": "docs"} if event.report.seq > 5 else event.labels
        live.feed(event.model_copy(update={"labels": labels, "control": live.history.version}))

    export(live, tmp_path, quiet, {"team": "docs"})

    assert "zebra" in live.streams["decisions"][3].decision.detail
    assert not [path.name for path in tmp_path.iterdir() if "zebra" in path.read_text()]
    result = replay(tmp_path)[0].result
    assert result.totals.goals == 1 and "had other labels for a time" in "".join(result.findings.gaps)


def test_a_period_that_begins_in_the_runaway_does_not_guess_the_usual_rate(runaway):
    incident, moments = told(runaway, Scope(since=BEGAN + 60 * SECOND))

    assert incident_text.figures(incident)[0].value == "unknown"
    assert moments[0] == "It was under way when the period began."


def test_a_rise_that_nobody_noticed_is_told_and_is_still_going_on(tmp_path):
    incident, moments = told(record(tmp_path, runaway=range(600, 900, 5), alert=False, halt=False))

    assert incident_text.title(incident) == "Rise in spend in team docs"
    assert moments == ["Spend began to rise. No spike alert is on record.", "It was still going on at the last report."]


def test_a_halt_with_no_rise_before_it_is_not_called_a_runaway(tmp_path):
    incident, moments = told(record(tmp_path, runaway=(), alert=False))

    assert incident_text.title(incident) == "Work was stopped in team docs"
    assert moments[0].startswith("ada (lead) halted") and not incident.spent


def test_a_policy_that_stops_only_some_of_it_is_not_said_to_stop_it(runaway, tmp_path):
    policy = "overrides: [{match: {instance: batch-1}, limits: {maxUsd: 5}}]"
    incident = what_if(runaway, policy, tmp_path)[0].result.period.incident

    assert incident_text.what_if(incident, "It")[0] == "It would only have slowed it, and saved $14.00 of the $38.19."


def test_a_policy_that_stops_nothing_says_so(runaway, tmp_path):
    incident = what_if(runaway, "limits: {maxUsd: 50}", tmp_path)[0].result.period.incident

    assert incident_text.what_if(incident, "It")[0] == "It would not have stopped it."
