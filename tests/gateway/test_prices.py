"""List prices, against genai-prices' own calculation and against the catalogue inside the harness."""

import json
from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price

from goalguard.demo.model import say
from goalguard.list_prices import of_report, rates
from goalguard_schemas.amounts import PICOS_PER_USD
from goalguard_schemas.reports import Report
from tests.harness.rig import Rig, plugin


@pytest.mark.parametrize("hour", [0, 3, 4])
@pytest.mark.parametrize("buckets", [(1_000, 700, 90_000, 3_000), (150_000, 700, 400_000, 3_000)])
@pytest.mark.parametrize(
    ("route", "provider", "model"),
    [
        ("deepseek-official", "deepseek", "deepseek-v4-flash"),
        ("deepseek-official", "deepseek", "deepseek-v4-pro"),
        ("our-proxy", "deepseek", "deepseek-v4-pro"),
        ("anthropic", "anthropic", "claude-sonnet-4-5"),
        ("google", "google", "gemini-2.5-pro"),
        ("openrouter", "openrouter", "z-ai/glm-5.2"),
    ],
)
def test_a_call_costs_what_the_library_says(route, provider, model, buckets, hour):
    when = datetime(2026, 12, 1, hour, 59, 59, tzinfo=UTC)
    uncached, output, read, written = buckets
    usage = Usage(
        input_tokens=uncached + read + written, output_tokens=output, cache_read_tokens=read, cache_write_tokens=written
    )
    expected = calc_price(usage, model, provider_id=provider, genai_request_timestamp=when).total_price
    found = rates(f"{route}/{model}", int(when.timestamp() * 1000), uncached + read + written)
    assert sum(count * rate for count, rate in zip(buckets, found, strict=True)) == expected * PICOS_PER_USD


@pytest.mark.parametrize(
    "model",
    ["own/our-finetune", "deepseek-official/not-a-model", "unknown", "/", "openai/", "x/deepseek-v5", "x/deepseek-v12"],
)
def test_an_unknown_model_has_no_price(model):
    assert rates(model, 0) is None


def ms(text):
    return int(datetime.fromisoformat(f"{text}Z").timestamp() * 1000)


def dollars(model, when="2026-12-01T12:00"):
    """A million tokens of input and of output."""
    return tuple(rate / 10**6 for rate in rates(model, ms(when))[:2])


@pytest.mark.parametrize(
    ("when", "flash", "pro"),
    [
        ("2027-01-02T02:00", (0.15, 0.60), (0.66, 1.98)),  # a Saturday
        ("2027-01-03T09:59", (0.15, 0.60), (0.66, 1.98)),
        ("2027-01-04T01:00", (0.30, 1.20), (1.32, 3.96)),
        ("2027-01-08T09:59", (0.30, 1.20), (1.32, 3.96)),
        ("2027-01-08T10:00", (0.15, 0.60), (0.66, 1.98)),
        ("2026-08-14T02:00", (0.14, 0.28), (0.435, 0.87)),  # before there were peak hours
        ("2026-08-22T02:00", (0.44, 1.32), (1.32, 3.96)),  # the last Saturday that had them
        ("2026-09-09T02:00", (0.44, 1.32), (1.32, 3.96)),  # the day before Flash's price fell
    ],
)
def test_deepseek_s_peak_is_charged_only_when_deepseek_charged_it(when, flash, pro):
    assert dollars("deepseek-official/deepseek-v4-flash", when) == flash
    assert dollars("deepseek-official/deepseek-v4-pro", when) == pro


@pytest.mark.parametrize(
    ("name", "same_as"),
    [
        ("openai-compatible/deepseek-v4-pro", "deepseek/deepseek-v4-pro"),
        ("my-gateway/deepseek-ai/DeepSeek-V4-Pro", "deepseek/deepseek-v4-pro"),
        ("siliconflow/deepseek-ai/DeepSeek-V4-Flash", "deepseek/deepseek-v4-flash"),
        ("openai-proxy/claude-sonnet-4-5", "anthropic/claude-sonnet-4-5"),
        ("vercel-ai-gateway/anthropic/claude-sonnet-4.5", "anthropic/claude-sonnet-4-5"),
        ("vercel-ai-gateway/xai/grok-4-fast", "x-ai/grok-4-fast"),
        ("deepseek-official/deepseek-v4-pro~estimated", "deepseek/deepseek-v4-pro"),
        ("ollama-cloud/deepseek-v4-pro", "deepseek/deepseek-v4-pro"),
        ("ollama-proxy/deepseek-v4-pro", "deepseek/deepseek-v4-pro"),
        ("ollama-proxy/claude-opus-5", "anthropic/claude-opus-5"),
        ("ollama/claude-opus-5", "anthropic/claude-opus-5"),
    ],
)
def test_a_model_has_its_price_by_any_route(name, same_as):
    assert dollars(name) == dollars(same_as) != (0, 0)


@pytest.mark.parametrize(
    "name", ["ollama/deepseek-r1:8b", "ollama/qwen3-coder", "ollama/gpt-oss:20b", "lmstudio/own-model"]
)
def test_a_model_on_the_user_s_own_machine_is_free(name):
    assert rates(name, 0) == (0, 0, 0, 0)


def test_cache_reads_with_no_listed_price_cost_a_fifth_of_the_input():
    assert rates("mistral/codestral-latest", ms("2026-12-01T12:00")) == (300_000, 900_000, 60_000, 300_000)


def test_the_tier_is_chosen_by_the_input_alone():
    model, call = "anthropic/claude-sonnet-4-5", (195_000, 8_000, 0, 0)
    report = Report(
        session="a", created_at=0, meter="m", seq=1, clock=0, usage={model: call}, last_call=203_000, last_input=195_000
    )

    found = of_report(report, ms("2026-12-01T12:00"))[model]

    assert sum(count * rate for count, rate in zip(call, found, strict=True)) == 705 * PICOS_PER_USD // 1000


READ_CATALOGUE = """
import fs from 'node:fs'
import path from 'node:path'
export function apply(ctx, { out }) {
  let folder = process.pkg.entrypoint
  const data = () => path.join(folder, 'node_modules/@earendil-works/pi-ai/dist/providers/data')
  while (folder !== '/' && !fs.existsSync(data())) folder = path.dirname(folder)
  const files = fs.readdirSync(data()).filter(name => !name.startsWith('.'))
  fs.writeFileSync(out, `[${files.map(name => fs.readFileSync(path.join(data(), name), 'utf8'))}]`)
}
"""


def test_nearly_every_model_in_the_harness_s_catalogue_has_about_the_price_given_there(tmp_path):
    (tmp_path / "catalogue.mjs").write_text(READ_CATALOGUE)
    out = tmp_path / "catalogue.json"
    with Rig(lambda call: say("ok"), patches=[plugin(tmp_path / "catalogue.mjs", {"out": str(out)})]) as rig:
        rig.wait(out.exists)
    listed = [model for provider in json.loads(out.read_text()) for api in provider.values() for model in api.values()]
    models = [model for model in listed if model["type"] == "chat"]

    found = [(model["cost"], rates(f"{model['provider']}/{model['id']}", ms("2026-12-01T12:00"))) for model in models]

    assert len(models) > 1500 and sum(ours is None for _, ours in found) < 0.06 * len(models)
    ratios = [
        (10 * ours[0] + ours[1]) / 10**6 / (10 * theirs["input"] + theirs["output"])
        for theirs, ours in found
        if ours and theirs["input"] > 0
    ]
    assert sum(0.5 <= ratio <= 2 for ratio in ratios) > 0.95 * len(ratios)

    # An agent's long goal is mostly cache reads. Where the two lists still differ, they give different prices.
    as_an_agent = [
        (5 * ours[0] + ours[1] + 94 * ours[2])
        / 10**6
        / (5 * theirs["input"] + theirs["output"] + 94 * theirs["cacheRead"])
        for theirs, ours in found
        if ours and theirs["cacheRead"] > 0
    ]
    assert sum(ratio > 2 for ratio in as_an_agent) < 0.02 * len(as_an_agent)
    assert sum(ratio < 0.5 for ratio in as_an_agent) < 0.03 * len(as_an_agent)
