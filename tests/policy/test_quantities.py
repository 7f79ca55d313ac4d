from contextlib import suppress
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from goalguard.errors import UserError
from goalguard.formats.quantities import correction, count, dollars, duration, price, show_count, show_duration


@pytest.mark.parametrize(
    "text", ["2M", "2m", "2 M", "2000k", "0.002B", "2_000_000", "2,000,000", "2\u202f000\u202f000", "2e6", "2000000.0"]
)
def test_two_million(text):
    assert count(text) == 2_000_000


@pytest.mark.parametrize("text", ["", "-1", "1.5", "010", "0x10", "1:30", "true", "2MB", "2,00", "1e999", "9" * 5000])
def test_not_a_count(text):
    with pytest.raises(UserError, match="not a whole number"):
        count(text)


@pytest.mark.parametrize(
    ("parse", "text"),
    [(count, text) for text in ("2.000", "+2.000", "2.000.000", "1,500M", "1.500M", "1.500 k")]
    + [
        (dollars, text)
        for text in ("1,200", "+1,200", "1.200", "$1.200", "1.200 USD", "1.200.000", "1.200,50", "1.200k")
    ]
    + [(price, "1,200"), (correction, "1.200"), (duration, "60.000ms"), (duration, "1h 1.800s")],
)
def test_what_differs_by_country_is_not_guessed(parse, text):
    with pytest.raises(UserError, match="thousands or a fraction"):
        parse(text)


@pytest.mark.parametrize(
    ("text", "exact"),
    [
        ("$200", "200"),
        ("200 USD", "200"),
        ("$1,200.50", "1200.5"),
        ("$1,200", "1200"),
        ("$2k", "2000"),
        (".1", "0.1"),
        ("0.125", "0.125"),
        ("1.1250", "1.125"),
        ("1200.125", "1200.125"),
        ("123456789.123456789012", "123456789.123456789012"),
    ],
)
def test_dollars_are_exact(text, exact):
    assert dollars(text).as_tuple() == Decimal(exact).as_tuple()


def test_a_price_or_a_correction_may_have_three_places():
    assert price("3.125") == correction("3.125") == Decimal("3.125")


@pytest.mark.parametrize("text", ["€200", "0,125", "12,50", "-5", "nan", ".inf", "$", "$5$"])
def test_not_dollars(text):
    with pytest.raises(UserError, match="not an amount of dollars"):
        dollars(text)


@pytest.mark.parametrize("text", ["90m", "1h30m", "1h 30m", "1.5h", "5400s", "90 min", "90 minutes", "5400000ms"])
def test_ninety_minutes(text):
    assert duration(text) == 5_400_000


@pytest.mark.parametrize("text", ["30", "30M", "1:30", "1h30", "0.5ms", "-1s", "1 month", "m"])
def test_not_a_duration(text):
    with pytest.raises(UserError, match="not a duration"):
        duration(text)


def test_a_key_that_names_its_unit_takes_a_bare_number():
    assert duration("1_800_000", bare_is_ms=True) == duration("30m", bare_is_ms=True) == 1_800_000


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 10**12))
def test_what_is_shown_reads_back(number):
    assert count(show_count(number)) == duration(show_duration(number)) == number


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.text("0123456789.,_ '$+-ekKmMbhsd\u212a\u0663\n", max_size=30), st.sampled_from([count, dollars, duration]))
def test_any_text_is_a_quantity_or_a_clear_error(text, parse):
    with suppress(UserError):
        assert parse(text) >= 0
