import pytest

from goalguard.errors import UserError
from goalguard.policy import files
from goalguard.policy.mounts import Mounts
from goalguard_schemas.policy import Limits


def mount(plugin, config):
    name = f"@argszero/cordis-plugin-goal-{plugin}-guard"
    return f"- insert:\n    - id: my-{plugin}\n      name: '{name}'\n      config: {config}\n"


def imported(*texts):
    mounts = Mounts()
    for text in texts:
        mounts.read(text, "patch.yml")
    return files.parse(mounts.policy()).limits.model_dump(by_alias=False)


def effective(*texts):
    return dict(Limits(**imported(*texts)))


def test_all_three_plugins_among_other_rows():
    patch = (
        "- id: model\n  config: {key: !!js process.env.KEY}\n"
        + mount("budget", "{maxGoalRounds: 12, maxUnattendedRounds: 4, maxTokens: 1234567}")
        + mount("progress", "{deferWhileJobsPending: false, maxBarrenRounds: 2, maxDeferMs: 90500}")
        + "- insert: [{id: gate, name: dsh-goal-quiescence}]\n"
    )
    assert imported(patch) == {
        "max_goal_rounds": 12,
        "max_unattended_rounds": 4,
        "max_tokens": 1_234_567,
        "defer_while_jobs_pending": False,
        "defer_while_subagents_pending": True,
        "max_barren_rounds": 2,
        "max_defer_ms": 90_500,
        "require_quiescence": True,
    }


def test_the_progress_guard_keeps_its_unbounded_wait():
    assert effective(mount("progress", ""))["max_defer_ms"] is None
    assert effective(mount("budget", ""))["max_defer_ms"] == 1_800_000


def test_a_dry_run_stays_one():
    assert imported(mount("budget", "{maxTokens: 5000, dryRun: true}")) == {"max_tokens": 5000, "dry_run": True}


def test_one_plugins_dry_run_neither_goes_live_nor_disables_the_other():
    limits = effective(mount("budget", "{maxTokens: 5000}"), mount("progress", "{maxBarrenRounds: 2, dryRun: true}"))
    assert (limits["max_tokens"], limits["dry_run"]) == (5000, False)
    assert (limits["max_barren_rounds"], limits["defer_while_jobs_pending"]) == (None, False)


def test_later_rows_and_files_change_earlier_ones():
    first = mount("budget", "{maxTokens: 5000}") + mount("progress", "{maxBarrenRounds: 2}")
    later = "- {id: my-budget, config: {maxTokens: 7000}}\n- {id: my-progress, disabled: true}"
    assert imported(first, later) == {"max_tokens": 7000}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (mount("budget", "{maxToken: 5}"), "line 4: .* Did you mean maxTokens"),
        (mount("budget", "{maxTokens: !!js process.env.CAP}"), "line 4: maxTokens has a YAML tag"),
        (mount("budget", "!!js loadConfig()"), "line 4: config takes lines"),
        ("- insert: [{id: other, name: ./other.mjs}]", "no enabled row"),
    ],
)
def test_what_cannot_be_converted_is_named(text, cause):
    with pytest.raises(UserError, match=cause):
        imported(text)
