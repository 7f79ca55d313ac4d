"""The two installers, in Python and in shell, against patch files as people have them."""

import json
import os
import subprocess
from contextlib import nullcontext, suppress

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from goalguard import auth
from goalguard.connector import install, patch, script, survey
from goalguard.errors import UserError
from tests.services import cli

ROWS = "# mine 🚀\n- id: model   # keep\n  config:\n    key: !!js process.env.KEY\n\n# the end\n"
PATCHES = {
    "none": None,
    "empty": b"",
    "comments": b"# nothing yet",
    "block": ROWS.encode(),
    "windows": ROWS.replace("\n", "\r\n").encode("utf-8-sig"),
    "bom on a row": b"\xef\xbb\xbf- id: a",
    "no final newline": b"- id: a\n  disabled: true",
    "indented": b"---\n  - id: a\n  - id: b\n",
    "document end": b"- id: a\n...\n",
    "block text last": b"- id: a\n  config: |\n    text",
    "kept blank lines": b"- id: a\n  config: |+\n    text\n\n",
    "empty list": b"# add rows here\n[]\n",
    "open empty list": b"[ # none\n]",
    "json": json.dumps([{"id": "a", "config": {"b": "]"}}], indent="\t").encode(),
    "flow": b"[{id: a}, {id: b},]  # two\n",
    "anchors": b"- &a {id: a}\n- *a\n",
    "windows-1252": b"# caf\xe9\n- id: a\n",
    "lookalikes": b"# - id: goalguard\n- id: goalguard-extras\n",
}


def by_shell(home, url, token):
    env = os.environ | {"DSH_HOME": str(home)}
    result = subprocess.run(
        ["sh"], input=script.render(url, "host", token, "{}").encode(), env=env, capture_output=True
    )
    if result.returncode:
        raise UserError(result.stderr.decode())


@pytest.fixture(params=[install.install, by_shell], ids=["python", "shell"])
def connect(request):
    return request.param


@pytest.fixture
def home(tmp_path):
    (folder := tmp_path / "it's my $home").mkdir()
    return folder


def load(raw):
    return yaml.load(raw.decode("utf-8-sig", "replace").replace("\t", " "), yaml.BaseLoader) or []


def mounted(url):
    return {"insert": [{"id": "goalguard", "name": "./plugins/goalguard/index.mjs", "config": {"url": url}}]}


@pytest.mark.parametrize("name", PATCHES)
def test_the_rest_of_the_patch_file_stays_as_it_was(name, connect, home):
    file, original = home / install.PATCH, PATCHES[name]
    if original is not None:
        file.write_bytes(original)
    connect(home, "http://old:1", "first")
    connect(home, "http://new:2", "second")

    rows = load(file.read_bytes())
    rows.remove(mounted("http://new:2"))
    assert rows == load(original or b"")
    if name == "json":
        assert len(json.loads(file.read_bytes())) == 2
    if name == "windows":
        assert b"\n" not in file.read_bytes().replace(b"\r\n", b"")

    assert install.uninstall(home)
    assert (file.read_bytes() if file.exists() else None) == original
    assert {path.name for path in home.iterdir()} - {install.PATCH} == {"goalguard"}
    assert not install.uninstall(home)


def test_files_links_and_modes(connect, home, tmp_path):
    (real := tmp_path / "dotfiles.yml").write_text(ROWS)
    real.chmod(0o640)
    (home / install.PATCH).symlink_to(real)
    connect(home, "http://guard", "a'b")
    assert {path.name: path.read_bytes() for path in (home / install.PLUGIN).iterdir()} == install.plugin_files()
    assert (home / install.PLUGIN / "index.mjs").exists()
    assert (install.stored_token(home), (home / install.TOKEN).stat().st_mode & 0o777) == ("a'b", 0o600)
    assert mounted("http://guard") in load(real.read_bytes())
    install.uninstall(home)
    assert ((home / install.PATCH).is_symlink(), real.stat().st_mode & 0o777, real.read_text()) == (True, 0o640, ROWS)


@pytest.mark.parametrize("content", [b"id: a\n", b"just text", "- id: a\n".encode("utf-16")])
def test_a_file_that_is_no_patch_is_refused_untouched(content, connect, home):
    (home / install.PATCH).write_bytes(content)
    with pytest.raises(UserError, match=r"cordis\.patch\.yml is not .* Nothing was changed"):
        connect(home, "http://guard", "token")
    assert {path.name: path.read_bytes() for path in home.iterdir()} == {install.PATCH: content}


@pytest.mark.parametrize(
    ("text", "cause"),
    [("- id: a\n- [b\n", "line 3"), ("- a\n---\n- b\n", "line 2"), ("- " * 50_000, "nested")],
    ids=str.__len__,
)
def test_broken_yaml_is_named(text, cause):
    for edit in (lambda: patch.add(text, {"url": "u"}), lambda: patch.remove(text)):
        with pytest.raises(patch.NotUnderstood, match=cause):
            edit()


def test_the_script_does_not_send_one_instances_usage_as_anothers(home):
    host, other = (auth.issue("s" * 32, role="instance", name=name) for name in ("host", "other"))
    install.install(home, "http://guard", host)
    (home / install.STATE / "outbox").mkdir()
    (home / install.STATE / "outbox/1-a.jsonl").write_text("{}")
    by_shell(home, "http://guard", host)

    install.install(home, "http://guard", other)
    with pytest.raises(UserError, match="unsent usage of another instance"):
        by_shell(home, "http://guard", host)
    assert install.stored_token(home) == other


def test_a_script_cut_short_does_nothing(home):
    text = script.render("http://guard", "host", "token", "{}")
    for length in (len(text) // 2, text.rindex("main")):
        subprocess.run(["sh"], input=text[:length].encode(), env=os.environ | {"DSH_HOME": str(home)})
    assert not list(home.iterdir())


def test_a_row_that_the_user_rewrote_is_still_found():
    other = "- insert:\n    - id: other\n      name: ./other.mjs\n"
    ours = "    - id: goalguard\n      name: ./plugins/goalguard/index.mjs\n      config:\n        url: {}  # work\n"
    text = f"{other}{ours.format('http://old')}# next\n- id: b\n"
    assert patch.add(text, {"url": "http://new"}) == text.replace("http://old", '"http://new"')
    assert patch.remove(text) == f"{other}# next\n- id: b\n"
    assert json.loads(patch.remove(json.dumps([{"id": "a"}, mounted("u")], indent=2))) == [{"id": "a"}]


def test_rows_added_since_are_kept_and_a_list_is_always_left(home):
    file = home / install.PATCH
    install.install(home, "http://guard", "token")
    file.write_text(file.read_text() + "- id: later\n")
    install.uninstall(home)
    assert file.read_text() == "- id: later\n"

    install.install(home, "http://guard", "token")
    file.write_text("#" + file.read_text())
    install.uninstall(home)
    assert file.read_text() == "#- id: later\n[]\n"  # the harness does not start on comments alone


PIECES = [
    *"-:#[]{},'\"|>\n\r\t é🚀\x85\u2028",
    "\r\n",
    "- ",
    "\n  ",
    "&a ",
    "*a",
    "!!js ",
    "---\n",
    "...\n",
    "id: a",
    "|+\n",
]


@settings(derandomize=True, deadline=None, max_examples=500)
@given(
    st.sampled_from([raw.decode("utf-8", "surrogateescape") for raw in PATCHES.values() if raw is not None]),
    st.lists(st.tuples(st.integers(0, 60), st.sampled_from(PIECES)), max_size=4),
)
def test_any_file_is_refused_or_comes_back_byte_for_byte(text, edits):
    for at, piece in edits:
        text = text[:at] + piece + text[at:]
    added = None
    with suppress(patch.NotUnderstood):
        added = patch.add(text, {"url": "http://guard"})
    assert added is None or patch.remove(added) == text


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("0.2.1-rc.2", None),
        ("0.1.5-rc.2", None),
        ("0.10.0", None),
        ("", "no version"),
    ],
)
def test_the_harness_version_is_judged(version, expected, home, monkeypatch):
    (home / "dsh").write_text(f"#!/bin/sh\necho {version}\n")
    (home / "dsh").chmod(0o755)
    monkeypatch.setenv("PATH", str(home))
    found = survey.warnings(home, survey.harness_version(home))
    assert [expected in warning for warning in found] == ([True] if expected else [])


@pytest.mark.parametrize("version", ["0.0.1", "0.1.0-rc.8", "0.1.1-rc.2", "0.1.1rc1", "0.1.2-rc.1", "0.1.10"])
def test_a_harness_that_would_not_start_with_the_connector_is_left_alone(version, home, tmp_path, monkeypatch):
    (tmp_path / "dsh").write_text(f"#!/bin/sh\necho {version}\n")
    (tmp_path / "dsh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    loads = version in ("0.1.2-rc.1", "0.1.10")
    for check in (
        lambda: survey.refuse_if_harmful(survey.harness_version(home)),
        lambda: by_shell(home, "http://g", "t"),
    ):
        with nullcontext() if loads else pytest.raises(UserError, match="would not start"):
            check()
    assert any(home.iterdir()) == loads


def test_a_harness_that_npx_runs_is_known_by_its_link_in_the_home(home, monkeypatch):
    (manifest := home / "profiles/node_modules/@deepseek-ai/dsh/package.json").parent.mkdir(parents=True)
    manifest.write_text(json.dumps({"name": "@deepseek-ai/dsh", "version": "0.1.1-rc.2"}, indent=2))
    folders = [folder for folder in os.get_exec_path() if not os.path.exists(f"{folder}/dsh")]
    monkeypatch.setenv("PATH", os.pathsep.join(folders))
    assert survey.harness_version(home) == "0.1.1-rc.2"
    with pytest.raises(UserError, match=r"0\.1\.1-rc\.2 cannot load"):
        by_shell(home, "http://guard", "token")


def test_disconnect_says_how_to_remove_a_bundle(home):
    (profile := home / "profiles/web").mkdir(parents=True)
    (profile / "package.json").write_text('{"dependencies": {"dsh-goalguard": "file:g.tgz"}}')
    said = " ".join(cli("disconnect", "--dsh-home", home).stdout.split())
    assert "dsh plugin --profile web remove dsh-goalguard" in said
    assert "not connected" not in said


def test_connect_looks_at_the_harness_before_it_changes_anything(home, tmp_path):
    (tmp_path / "dsh").write_text("#!/bin/sh\necho 0.1.1-rc.2\n")
    (tmp_path / "dsh").chmod(0o755)
    result = cli("connect", "--dsh-home", home, env=os.environ | {"PATH": str(tmp_path)}, check=False)
    assert (result.returncode, list(home.iterdir())) == (1, [])
    assert "would not start" in " ".join(result.stderr.split())


def test_with_no_harness_it_says_how_to_get_one(home):
    [warning] = survey.warnings(home, None)
    assert "npx @deepseek-ai/dsh web" in warning


def test_old_plugins_and_a_disabled_row_are_reported(home):
    (profile := home / "profiles/web").mkdir(parents=True)
    (profile / "package.json").write_text('{"dependencies": {"dsh-goal-quiescence": "file:q.tgz"}}')
    (profile / install.PATCH).write_text("- insert: [{id: p, name: '@argszero/cordis-plugin-goal-progress-guard'}]")
    (home / install.PATCH).write_text(
        f"- {patch.row({'url': 'u'})}\n- {{id: goalguard, disabled: true}}\n"
        "- insert: [{id: b, name: '@argszero/cordis-plugin-goal-budget-guard', disabled: true}]\n"
    )
    disabled, progress, quiescence = survey.warnings(home, "0.2.1rc2")
    assert "disables the goalguard row" in disabled
    assert "goal-progress-guard" in progress and "policy import" in progress
    assert "dsh plugin --profile web remove dsh-goal-quiescence" in quiescence
