import json
from contextlib import suppress

import httpx
import pytest

from goalguard.policy import advice, files
from goalguard.policy.writer import Change, changes
from tests.services import cli, wait_for


@pytest.fixture(scope="module")
def stack(make_stack):
    with make_stack(redis=False, workers=0, policy="limits: {maxTokens: 1M, maxBarrenRounds: 3}\n") as running:

        def answers():
            with suppress(httpx.TransportError):
                return running.api("GET", "/policy").is_success

        wait_for(answers)
        yield running


def test_import_feeds_check_with_no_stack():
    snippet = "- insert: [{name: '@argszero/cordis-plugin-goal-budget-guard', config: {maxTokens: 2000000}}]"
    converted = cli("policy", "import", "-", input=snippet).stdout
    checked = json.loads(cli("policy", "check", "-", "--json", input=converted).stdout)
    assert (checked["valid"], checked["enforces"]) == (True, True)
    assert checked["policy"]["limits"] == {"maxTokens": 2_000_000}


def test_check_warns_of_a_policy_that_enforces_nothing():
    result = cli("policy", "check", "-", input="limits:\n")
    assert "enforces nothing" in result.stdout


def test_a_mistake_changes_nothing(stack):
    before = stack.api("GET", "/policy").json()
    result = stack.cli("policy", "apply", "-", "--json", input="limits:\n  maxUsd: 1\n  maxToken: 2M", check=False)
    assert result.returncode == 1
    assert json.loads(result.stdout)["mistakes"] == [
        {"line": 3, "message": "Unknown key 'maxToken'. Did you mean maxTokens?"}
    ]
    assert "is empty" in stack.cli("policy", "apply", "-", check=False).stderr
    assert stack.api("GET", "/policy").json() == before


def test_apply_shows_what_changed_and_show_gives_the_file_back(stack):
    text = "# [bold]Zürich[/]\nlimits: {maxTokens: 2M, maxUsd: 0.10}\n"
    expected = ["  ~ limits.maxTokens: 1M -> 2M", "  - limits.maxBarrenRounds: 3", "  + limits.maxUsd: $0.1"]
    expected += [f"Warning: {warning}" for warning in advice.warnings(files.parse(text))]
    assert stack.cli("policy", "apply", "-", "--preview", input=text).stdout.splitlines()[1:] == expected
    heading, *lines = stack.cli("policy", "apply", "-", "--reason", "trial", input=text).stdout.splitlines()
    assert ("version 2" in heading, lines) == (True, expected)
    shown = stack.cli("policy", "show")
    assert shown.stdout == text
    assert "Version 2, applied by tester" in shown.stderr
    assert stack.cli("policy", "apply", "-", input=shown.stdout).stdout.startswith("No change: version 2")


def test_a_change_of_order_or_to_null_is_a_change():
    team, env = "{match: {team: a}, limits: {maxUsd: 1}}", "{match: {env: ci}, limits: {maxUsd: null}}"
    one, both, swapped = (files.parse(f"overrides: [{each}]") for each in (team, f"{team}, {env}", f"{env}, {team}"))
    assert changes(one, both) == [Change("overrides{env: ci}.maxUsd", None, "null")]
    assert changes(both, swapped) == [Change("order of overrides", "{team: a} {env: ci}", "{env: ci} {team: a}")]
