"""An operator loads newer list prices into running gateways."""

import json
import os
import threading
from contextlib import contextmanager
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from importlib.metadata import version

import pytest
from genai_prices import UpdatePrices
from genai_prices.data import providers
from genai_prices.types import ModelPrice
from pydantic_core import to_jsonable_python

from goalguard.clock import now_ms
from goalguard.doctor import prices as doctor
from goalguard.errors import UserError
from goalguard.list_prices import table, tiers
from goalguard_schemas.topics import DAY_MS
from tests.gateway.host import Host
from tests.replay.recording import replay
from tests.services import wait_for

ACME = {"id": "acme", "name": "Acme", "api_pattern": "acme"}
ROCKET = {"id": "rocket", "match": {"equals": "rocket"}, "prices": {"input_mtok": 2, "output_mtok": 8}}


def published(*more):
    """The whole shipped table as genai-prices publishes it, with more providers."""
    bare = [vars(provider) | {"extractors": None} for provider in providers]
    plain = to_jsonable_python(bare, fallback=lambda price: vars(price) if isinstance(price, ModelPrice) else None)
    return json.dumps([*plain, *more]).replace('"or_"', '"or"').replace('"and_"', '"and"').encode()


@contextmanager
def served(folder):
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_the_shipped_table_s_date_is_for_the_version_installed():
    assert version("genai-prices") == table.SHIPPED_VERSION


def test_a_table_gives_the_same_rates_after_its_journey():
    loaded = table.unpack(table.pack(b"\xef\xbb\xbf" + published()), 0)

    names = [f"{provider.id}/{model.id}" for provider in providers for model in provider.models[:12]]
    at = table.SHIPPED.dated + 2 * 3_600_000
    assert [tiers(name, at, loaded) for name in names] == [tiers(name, at) for name in names]


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ("<html>", "not JSON"),
        ([], "lists no model"),
        ({"limits": {}}, "providers"),
        ([ACME | {"models": [{"id": "rocket"}]}], "0.models.0.match"),
        ([ACME | {"models": [ROCKET | {"match": {"or": [{"regex": "("}]}}]}], "a pattern for 'rocket'"),
        ([ACME | {"models": [ROCKET | {"prices": {"input_mtok": -1}}]}], "a price of 'rocket'"),
        ([ACME | {"models": [ROCKET | {"prices": []}]}], "a price of 'rocket'"),
    ],
)
def test_a_table_that_could_not_be_used_is_refused(document, cause):
    text = document if isinstance(document, str) else json.dumps(document)
    with pytest.raises(UserError, match=cause):
        table.check(table.pack(text.encode()), 0)


def test_doctor_warns_of_old_prices():
    assert doctor.judge(0, 29 * DAY_MS).status == "ok"
    old = doctor.judge(0, 45 * DAY_MS)
    assert old.status == "warning" and "1970-01-01, 45 days old" in old.message and "prices update" in old.message


def test_a_table_that_is_older_or_loses_models_is_loaded_only_by_force(make_stack, tmp_path):
    def update(table, *options, written=None):
        file = tmp_path / "prices.json"
        file.write_text(json.dumps(table))
        os.utime(file, written)
        return stack.cli("prices", "update", file, *options, check=False)

    whole, small = json.loads(published()), [ACME | {"models": [ROCKET]}]
    last_change = table.SHIPPED.last_change.isoformat()
    copied_today = json.loads(published().decode().replace(last_change, "2026-01-01"))
    with make_stack(redis=False) as stack:
        before = stack.api("GET", "/prices").json()
        assert f"lacks {before['models']:,} of the {before['models']:,} models" in update(small).stderr
        assert f"lacks the price changes of {last_change}" in update(copied_today).stderr
        assert stack.api("GET", "/prices").json() == before

        assert update(whole).returncode == 0
        yesterday = now_ms() / 1000 - 86_400
        assert "the one in force is newer" in update(whole, written=(yesterday, yesterday)).stderr

        assert update(small, "--force", written=(0, 0)).returncode == 0
        assert stack.api("GET", "/prices").json()["models"] == 1


def test_an_update_reaches_every_gateway_and_changes_no_past_charge(make_stack, tmp_path):
    file = tmp_path / "prices.json"
    file.write_bytes(published(ACME | {"models": [ROCKET]}))
    with make_stack(gateways=2, redis=False) as stack, served(tmp_path) as url:
        assert UpdatePrices(url=f"{url}/prices.json").fetch().providers[-1].id == "acme"  # it is the real format
        other = stack.gateways[1].url
        with Host(other, stack.token("instance", "laptop")) as host:
            session = host.session().goal()
            session.heartbeat(usage={"acme/rocket": [100_000, 0, 0, 0]})
            os.utime(file, (0, 0))
            assert "the one in force is newer" in stack.cli("prices", "update", file, check=False).stderr

            stack.cli("prices", "update", f"{url}/prices.json")

            ask = partial(stack.api, "GET", "/prices", params={"model": "acme/rocket"})
            assert ask().json()["price"]["output"] == "8" and now_ms() - ask().json()["dated"] < DAY_MS
            wait_for(
                lambda: "$2 as input" in stack.cli("prices", "show", "acme/rocket", env={"GOALGUARD_URL": other}).stdout
            )
            session.heartbeat(usage={"acme/rocket": [200_000, 0, 0, 0]})
        findings = json.loads(stack.cli("doctor", "--json", check=False).stdout)["findings"]
        assert "0 days old" in next(finding["message"] for finding in findings if finding["check"] == "prices")
        assert "loaded list prices" in stack.api("GET", "/audit").json()["entries"][0]["what"]
        stack.cli("export", "--out", tmp_path / "bundle")

    outcome, _ = replay(tmp_path / "bundle", verify=True)

    assert outcome.status == 0 and outcome.result.totals.spent.picos == 1_700 * 10**9  # at the fallback, then at $2
