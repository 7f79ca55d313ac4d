import json
import re
from decimal import Decimal
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from goalguard.errors import UserError
from goalguard.policy import advice, files
from goalguard.policy.mistakes import InvalidPolicy
from goalguard_schemas.policy import Budget, Limits, Override, Policy, Price

TEXT = """\
# Zürich's fleet
limits:
  maxTokens: 2M
  maxDeferMs: 45m
  maxOverrunPercent: null
overrides:
  - match: {team: büro}
    limits: {maxUsd: $0.10, dryRun: yes}
budgets:
  - name: team-daily
    per: team
    window: day
    timeZone: Europe/Berlin
    maxUsd: 200
prices:
  acme/m1: {input: 0.000001, output: 4}
"""
POLICY = Policy(
    limits=Limits(max_tokens=2_000_000, max_defer_ms=2_700_000, max_overrun_percent=None),
    overrides=[Override(match={"team": "büro"}, limits=Limits(max_usd=Decimal("0.1"), dry_run=True))],
    budgets=[Budget(name="team-daily", per="team", window="day", time_zone="Europe/Berlin", max_usd=200)],
    prices={"acme/m1": Price(input=Decimal("0.000001"), output=4)},
)
SAVED_AS = {
    "clean": TEXT.encode(),
    "notepad": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "bare carriage returns": TEXT.replace("\n", "\r").encode(),
    "no final newline": TEXT.rstrip().encode(),
    "trailing tabs": TEXT.replace("\n", " \t\n").encode(),
    "pasted from the web": re.sub(r"(?m)(?<=:) |^ +", lambda spaces: "\xa0" * len(spaces[0]), TEXT).encode(),
    "document marks": f"%YAML 1.1\n---\n{TEXT}...\n".encode(),
    "trailing dashes": f"{TEXT}---\n".encode(),
    "indented": "".join(f"    {line}\n" for line in TEXT.splitlines()).encode(),
    "windows-1252 comment": b"# caf\xe9\n" + TEXT.encode(),
    "json with tabs": json.dumps(POLICY.model_dump(mode="json"), indent="\t").encode(),
}


def mistakes(text):
    with pytest.raises(InvalidPolicy) as caught:
        files.parse(text)
    return [f"{mistake.line}: {mistake.message}" for mistake in caught.value.mistakes]


@pytest.mark.parametrize("saved", SAVED_AS)
def test_a_file_reads_the_same_however_it_was_saved(saved, tmp_path):
    (tmp_path / "policy").write_bytes(SAVED_AS[saved])
    policy, text = files.read(tmp_path / "policy")
    assert policy == files.parse(text) == Policy.model_validate_json(policy.to_json()) == POLICY
    assert policy.overrides[0].limits.model_fields_set == {"max_usd", "dry_run"}


def test_a_label_in_another_encoding_is_not_misread(tmp_path):
    (tmp_path / "policy").write_bytes(TEXT.encode("cp1252"))
    with pytest.raises(InvalidPolicy, match=r"line 7: team .* Save the file as UTF-8"):
        files.read(tmp_path / "policy")


def test_every_mistake_is_named_at_once():
    text = """\
limits:
  maxToken: 2M
  max_usd: 5
  maxGoalRounds: 0
  dryRun: nope
budgets:
  - name: a
    windw: day
    timeZone: Berlin
  - {name: a, window: day, maxUsd: 1}
maxTokens: 3
"""
    assert mistakes(text) == [
        "2: Unknown key 'maxToken'. Did you mean maxTokens?",
        "3: Unknown key 'max_usd'. Did you mean maxUsd?",
        "4: maxGoalRounds must be more than 0. To switch it off, write null.",
        "5: dryRun: 'nope' is neither true nor false.",
        "7: A budget needs maxTokens, maxUsd or both.",
        "8: Unknown key 'windw'. Did you mean window?",
        "9: timeZone: 'Berlin' is not a time zone. Did you mean Europe/Berlin?",
        "10: The budget on line 7 is already named a.",
        "11: maxTokens does not belong here. It goes under limits; check the indentation.",
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("limits:\n  maxTokens: 1M\n  maxTokens: 2M", "3: 'maxTokens' is already set on line 2"),
        ("limits: {}\nlimits: {}", "2: 'limits' is already set on line 1"),
        ("limits:\n  maxTokens:\n", "2: maxTokens needs a value. To switch it off, write null"),
        ("limits:\n  maxTokens: no", "2: maxTokens: 'no' is not a whole number.*write null"),
        ("limits:\n  maxGoalRounds: true", "2: maxGoalRounds: 'true' is not a whole number"),
        ("limits:\n  maxGoalRounds: 010", "2: maxGoalRounds: '010' is not"),
        ("limits:\n  maxDeferMs: 1:30", "2: maxDeferMs: '1:30' is not a duration"),
        ("limits:\n  leaseMs: 60", "2: leaseMs must be at least 1000"),
        ("limits:\n  dryRun: null", "2: dryRun needs a value"),
        ("limits:\n  maxUsd: !!js 5", "2: maxUsd has a YAML tag"),
        ("limits:\n  maxTokens:2M", "2: limits takes lines of `key: value`, with a space after the colon"),
        ("limits:\n\tmaxTokens: 2M", "2: This line is indented with a tab"),
        ("limits:\n\u3000maxTokens: 2M", "2: This line is indented with a tab or a special space"),
        ("limits:\n  maxTokens: 2M\n   maxUsd: 5", "3: This is not valid YAML"),
        ("limits:\n  maxTokens: '2M\n  maxUsd: 5\n", "2: This is not valid YAML"),
        ("```yaml\nlimits: {}\n```", "1: This line is Markdown"),
        ("limits: {}\n---\nbudgets: []", "3: A second YAML document"),
        ("limits: {}\n\x00", "2: This is not text"),
        ("limits: &a {<<: *a}", r"1: \*a names no anchor"),
        ("budgets:\n  name: a", "2: budgets is a list"),
        ("budgets:\n  - {name: a, maxUsd: 1}", "2: A budget needs the key window"),
        ("budgets:\n  - {name: a b, window: day, maxUsd: 1}", "2: name: 'a b' is not a budget's name"),
        ("budgets:\n  - {name: a, window: day, maxUsd: 1, timeZone: localtime}", "2: timeZone: .* not a time zone"),
        ("overrides:\n  - match: {team: [a, b]}\n    limits: {}", "2: team takes a single value"),
        ("overrides:\n  - match: {team: “a”}\n    limits: {}", "2: team is in curly quotes"),
        ("overrides:\n  - match:\n    limits: {maxUsd: 9}", "2: match needs at least one label"),
        ("prices:\n  m: {input: 0.0000001, output: 1}", "2: input can have at most 6 decimal places"),
        ("- insert: [{name: '@argszero/cordis-plugin-goal-budget-guard'}]", "1: .*goalguard policy import"),
        ("limits: " + "[" * 100_000, "1: .*nest"),
        ("- " * 50_000, "1: This is nested more than 20 levels"),
    ],
    ids=lambda value: value[:40],
)
def test_one_mistake(text, expected):
    [found] = mistakes(text)
    assert re.match(expected, found)


@pytest.mark.parametrize("value", ["no", "010", "1:30", "1.10", "1e3", "2026-01-01", "0x1F", "'null'"])
def test_a_label_is_the_text_that_was_written(value):
    policy = files.parse(f"overrides:\n  - match:\n      on: {value}\n    limits: {{}}")
    assert policy.overrides[0].match == {"on": value.strip("'")}


def test_anchors_and_merges_work():
    policy = files.parse(
        "limits: &base {maxUsd: 5, maxTokens: 1M}\noverrides: [{match: {a: b}, limits: {<<: *base, maxUsd: 9}}]"
    )
    assert policy.overrides[0].limits == Limits(max_usd=9, max_tokens=1_000_000)


@pytest.mark.parametrize("form", ["[{0}, {0}, {0}, {0}]", "{{<<: [{0}, {0}, {0}, {0}]}}"])
def test_aliases_cannot_blow_up(form):
    text = "a0: &a0 {x: y}\n" + "".join(f"a{n + 1}: &a{n + 1} {form.format(f'*a{n}')}\n" for n in range(40))
    assert "over 20,000 values" in mistakes(text)[0]


def test_a_policy_too_large_for_one_record_is_refused():
    labels = ", ".join(f"l{n}: {'x' * 128}" for n in range(16))
    text = f"overrides:\n- &o {{match: {{{labels}}}, limits: {{}}}}\n" + "- *o\n" * 400
    assert "over 512 KiB" in mistakes(text)[0]


def test_files_that_cannot_be_read(tmp_path):
    (tmp_path / "large").write_text("#" * (files.MAX_FILE_BYTES + 1))
    for name, cause in {"missing": "No such file", ".": "Is a directory", "large": "over 128 KiB"}.items():
        with pytest.raises(UserError, match=cause):
            files.read(tmp_path / name)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "limits:\n  # maxUsd: 5\nbudgets:\n",
        "limits: {maxUsd: null}",
        "limits: {maxUsd: 5, dryRun: true}",
        "limits: {dryRun: true}\noverrides: [{match: {a: b}, limits: {maxUsd: 5}}]",
        "budgets: [{name: a, window: day, maxUsd: 1, dryRun: true}]",
    ],
)
def test_a_policy_that_enforces_nothing_says_so(text):
    assert "enforces nothing" in next(advice.warnings(files.parse(text)))


@pytest.mark.parametrize(
    "text",
    [
        "overrides: [{match: {a: b}, limits: {maxUsd: 5}}]",
        "limits: {maxUsd: 5, dryRun: true}\noverrides: [{match: {a: b}, limits: {dryRun: false}}]",
        "limits: {dryRun: true}\nbudgets: [{name: a, window: day, maxUsd: 1}]",
    ],
)
def test_one_live_limit_or_budget_is_enforcement(text):
    assert advice.enforces(files.parse(text))


def test_likely_slips_get_a_warning():
    text = "limits: {maxUsd: 5, maxDeferMs: 30}\noverrides: [{match: {team: 'pay*'}, limits: {}}]"
    text += "\nbudgets: [{name: a, per: Instance, window: day, maxUsd: 1}]"
    steps, minutes, case, wildcard = advice.warnings(files.parse(text))
    assert "maxRepeatedSteps is not set" in steps
    assert not list(advice.warnings(files.parse("limits: {maxUsd: 5, maxRepeatedSteps: null}")))
    assert "not the same label as instance" in case
    assert "write 30m" in minutes
    assert "not a wildcard" in wildcard


def test_the_starter_is_sound_with_and_without_its_examples():
    starter = files.parse(files.STARTER)
    assert not list(advice.warnings(starter))
    opened = files.parse(re.sub(r"(?m)^( *)# (?= *(- )?[a-z]\w+:)", r"\1", files.STARTER))
    assert opened.budgets and opened.overrides
    stated = ("defer_while_jobs_pending", "defer_while_subagents_pending", "max_defer_ms", "require_quiescence")
    assert all(getattr(opened.limits, name) == getattr(Limits(), name) for name in stated)
    assert opened.limits.model_fields_set >= set(stated)


def test_the_reference_has_every_key_and_a_valid_example():
    page = (Path(__file__).parents[2] / "docs/policy.md").read_text()
    for model in (Policy, Limits, Override, Budget, Price):
        assert not [field.alias for field in model.model_fields.values() if f"`{field.alias}`" not in page]
    assert files.parse(re.search(r"```yaml\n(.*?)```", page, re.S)[1]).budgets


PIECES = [
    *":-#&*!|>'\"[]{},?%\n\t \x00\x85\u2028\ufeff",
    "<<: ",
    "&a ",
    "*a",
    "null",
    "---\n",
    "\n  ",
    "1e99",
    "\ud800",
]
WORDS = st.sampled_from(sorted({*re.findall(r"[\w$/.]+", TEXT), "fallbackPrice", "leaseMs", "0", ""}))


def assert_policy_or_mistakes(text):
    try:
        policy = files.parse(text)
    except InvalidPolicy as error:
        assert error.mistakes
        assert all(1 <= mistake.line <= len(text.splitlines()) + 1 for mistake in error.mistakes)
    else:
        assert Policy.model_validate_json(policy.to_json()) == policy


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.lists(st.tuples(st.integers(0, len(TEXT)), st.integers(0, 9), st.sampled_from(PIECES) | WORDS), max_size=4))
def test_a_damaged_file_gives_a_policy_or_mistakes(edits):
    text = TEXT
    for at, length, piece in edits:
        text = text[:at] + piece + text[at + length :]
    assert_policy_or_mistakes(text)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.sampled_from(["limits", "overrides", "budgets", "prices", "fallbackPrice"]),
    st.recursive(WORDS | st.none(), lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner), max_leaves=10),
)
def test_any_shape_gives_a_policy_or_mistakes(section, value):
    assert_policy_or_mistakes(yaml.safe_dump({section: value}))


def test_three_places_are_refused_in_a_limit_and_read_in_a_price():
    with pytest.raises(UserError, match=r"'1\.200' could be thousands or a fraction"):
        files.parse("limits: {maxUsd: 1.200}")
    assert files.parse("prices: {m: {input: 3.125, output: 1}}").prices["m"].input == Decimal("3.125")
