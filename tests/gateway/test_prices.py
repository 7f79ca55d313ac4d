"""List prices agree with genai-prices' own calculation, to the picodollar."""

from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price

from goalguard.list_prices import rates
from goalguard_schemas.amounts import PICOS_PER_USD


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
        ("openrouter", "openrouter", "deepseek/deepseek-chat"),
    ],
)
def test_a_call_costs_what_the_library_says(route, provider, model, buckets, hour):
    when = datetime(2026, 12, 1, hour, 59, 59, tzinfo=UTC)
    uncached, output, read, written = buckets
    usage = Usage(
        input_tokens=uncached + read + written, output_tokens=output, cache_read_tokens=read, cache_write_tokens=written
    )
    expected = calc_price(usage, model, provider_id=provider, genai_request_timestamp=when).total_price
    found = rates(f"{route}/{model}", int(when.timestamp() * 1000), sum(buckets))
    assert sum(count * rate for count, rate in zip(buckets, found, strict=True)) == expected * PICOS_PER_USD


@pytest.mark.parametrize("model", ["own/our-finetune", "deepseek-official/not-a-model", "unknown", "/", "openai/"])
def test_an_unknown_model_has_no_price(model):
    assert rates(model, 0) is None
