"""What counts as a spike, and what its alert says."""

import pytest

from goalguard.ledger import spikes
from goalguard.ledger.spikes import Spike
from goalguard.ledger.windows import HOUR
from goalguard_schemas.amounts import PICOS_PER_USD


def dollars(**teams):
    return {team: round(usd * PICOS_PER_USD) for team, usd in teams.items()}


def days(*busiest_usd_a_minute):
    """Hours of team `a`, in which each day has one busy hour."""
    return [hour for usd in busiest_usd_a_minute for hour in [dollars(a=60 * usd)] + [{}] * 23]


@pytest.mark.parametrize(
    ("latest", "hours", "named"),
    [
        pytest.param([dollars(a=4), dollars(a=4)], days(1, 1, 1, 1, 1), ["a"], id="four times the usual"),
        pytest.param([dollars(a=3.9), dollars(a=50)], days(1, 1, 1, 1, 1), [], id="one minute only"),
        pytest.param([dollars(a=0.9), dollars(a=0.9)], days(0.01), [], id="under the floor"),
        pytest.param([dollars(a=4), dollars(a=4)], days(1, 1, 90, 1, 1), ["a"], id="after a day with an incident"),
        pytest.param([dollars(a=1, new=1)] * 2, days(1), ["new"], id="a team that never spent"),
        pytest.param([dollars(a=0.9, b=0.9, c=0.9)] * 2, days(*[0.5] * 5), [None], id="many teams at once"),
        pytest.param([dollars(unlabelled=5)] * 2, days(*[1] * 5), [None], id="no team label"),
        pytest.param([dollars(a=7), dollars(a=7)], days(1, 1), [], id="in the first days"),
        pytest.param([dollars(a=8), dollars(a=8)], days(1, 1, 1, 1), ["a"], id="eight times, in the first days"),
        pytest.param([dollars(a=500)] * 2, [], [], id="a new installation"),
        pytest.param([dollars(a=4), dollars(a=4)], days(1, 90, 1, 90, 1), [], id="after two busy days"),
        pytest.param([dollars(a=1), dollars(a=1, new=9)], days(*[1] * 5), [], id="a new team's first minute"),
        pytest.param([dollars(unlabelled=4)] * 2, days(*[1] * 5), [None], id="four times the fleet's usual"),
        pytest.param([dollars(unlabelled=3.9)] * 2, days(*[1] * 5), [], id="just under that"),
    ],
)
def test_what_is_a_spike(latest, hours, named):
    assert [spike.team for spike in spikes.find(latest, [], hours)] == named


def test_a_spike_gives_its_latest_minute_and_the_usual_rate():
    hours = days(*[1] * 5)
    for team, named in ("a", "a"), ("unlabelled", None):
        latest = [dollars(**{team: 5}), dollars(**{team: 6})]
        assert spikes.find(latest, [], hours) == [Spike(named, 6 * PICOS_PER_USD, PICOS_PER_USD)]


@pytest.mark.parametrize(
    ("minutes", "usual"),
    [([], None), ([1], None), ([1, 0, 2], 2), ([1, 2, 3, 4, 5, 6, 7, 90], 7)],
    ids=["no minute", "one minute", "two with spend", "one large call among them"],
)
def test_in_its_first_hour_a_fleet_goes_by_its_busier_minutes(minutes, usual):
    found = spikes.find([dollars(a=100)] * 2, [dollars(a=usd) for usd in minutes], [])
    assert [spike.usual for spike in found] == ([usual * PICOS_PER_USD] if usual else [])


def test_a_busy_hour_in_the_first_days_outweighs_a_quiet_last_hour():
    assert spikes.find([dollars(a=50)] * 2, [dollars(a=1)] * 60, days(10)) == []


def test_the_past_is_read_only_after_two_minutes_at_a_dollar():
    assert spikes.above_floor([dollars(a=0.5, b=0.5), dollars(a=1)])
    assert not spikes.above_floor([dollars(a=0.99), dollars(a=100)])


def test_a_teams_alert_gives_a_command_that_is_safe_to_paste():
    alert = spikes.alert(Spike("a; b", 9 * PICOS_PER_USD, 2 * PICOS_PER_USD), HOUR)
    assert alert.title == "Spike: team a; b spent $9.00 in a minute"
    assert alert.message == (
        "That is 4 times its usual $2.00 when busy. To see which goals: goalguard top --label 'team=a; b'"
    )
    assert alert.labels == {"team": "a; b"}


def test_the_fleets_alert_names_no_team():
    alert = spikes.alert(Spike(None, 9 * PICOS_PER_USD, 0), HOUR)
    assert alert.title == "Spike: the fleet spent $9.00 in a minute"
    assert alert.message == "It usually spends nothing. To see which goals: goalguard top"
    assert alert.labels == {}


def test_each_team_alerts_once_in_an_hour():
    def key(team, now):
        return spikes.alert(Spike(team, PICOS_PER_USD, 0), now).key

    assert key("a", HOUR) == key("a", 2 * HOUR - 1)
    assert len({key("a", HOUR), key("a", 2 * HOUR), key("b", HOUR), key(None, HOUR)}) == 4
