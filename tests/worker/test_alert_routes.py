"""Which alerts go to which URL."""

import pytest

from goalguard.clock import now_ms
from goalguard.errors import UserError
from goalguard.worker.alerts.routes import routes_by_url
from goalguard_schemas import topics
from goalguard_schemas.ledger import Alert
from tests.worker.driver import until
from tests.worker.test_alerts import hooks  # noqa: F401


async def test_a_blocked_goal_goes_to_its_team_and_only_a_spike_to_the_pager(driver, hooks):  # noqa: F811
    await driver.apply("limits: {maxTokens: 1000}")
    routes = {"pager": "[spike budget-100]", "payments": "[block team=payments]", "search": "[team=search]", "all": ""}
    driver.start(GOALGUARD_ALERT_URLS="\n".join(f"{route} {hooks.url(path)}" for path, route in routes.items()))
    [blocked] = driver.sessions(1, team="payments")
    await blocked.gate(tokens=2000)
    [block] = await until(lambda: hooks.titles("payments"), "the team's alert")
    spike = Alert(key="spike", kind="spike", at=now_ms(), title="spike", message="text", labels={"team": "search"})
    await driver.send(topics.ALERTS, spike.key, spike.to_json())
    await until(lambda: all("spike" in hooks.titles(path) for path in ("pager", "search", "all")), "the spike")

    assert [hooks.titles(path) for path in routes] == [["spike"], [block], ["spike"], [block, "spike"]]


@pytest.mark.parametrize(
    "text",
    [
        "[spike block team='Data Science'] json://a?to=x,y json://b",
        '[Spike, Block, team = "Data Science"]json://a?to=x,y,json://b',
        " [ spike\r\nblock team='Data Science' ]\r\njson://a?to=x,y\r\njson://b\r\n",
    ],
)
def test_a_route_reads_the_same_however_it_is_written(text):
    found = {url: list(map(str, routes)) for url, routes in routes_by_url(text).items()}
    assert found == {"json://a?to=x,y": ["[spike block 'team=Data Science']"], "json://b": ["[]"]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[spikes] json://secret", "one of the kinds .*spike"),
        ("[kind=spike] json://secret", "one of the kinds .*spike"),
        ("[team=a team=b] json://secret", "two values"),
        ("[spike json://secret", "square brackets"),
        ("json://secret [spike]", "a URL after it"),
        ("[team='a] json://secret", "quotation"),
    ],
)
def test_a_mistaken_route_is_refused_without_quoting_a_url(text, cause):
    with pytest.raises(UserError, match=cause) as refused:
        routes_by_url(text)
    assert "secret" not in str(refused.value)
