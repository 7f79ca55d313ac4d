"""Bundles that were damaged, or copied by other tools."""

import json
import random

import pytest

from goalguard.errors import UserError
from goalguard.replay.bundle import MAX_LINE_BYTES
from tests.replay.recording import lines, replay, rewrite, what_if


def damage(outcome):
    return "\n".join(outcome.result.findings.damage)


def test_a_damaged_line_is_named_and_the_rest_is_read(bundle, original):
    rows = (bundle / "events.jsonl").read_bytes().splitlines(keepends=True)
    junk = [b'{"type":"report","rec\n', b"\xff\xfe\x00\n", b"x" * (2 * MAX_LINE_BYTES) + b"\n", b'{"type":"tick"}\n']
    (bundle / "events.jsonl").write_bytes(b"".join(rows[:99] + junk + rows[99:]))

    outcome, decisions = replay(bundle, verify=True)

    for note in ("line 100: not JSON", "line 101: not JSON", "line 102: longer than 4 MB", "line 103: tick.received"):
        assert f"events.jsonl, {note}" in damage(outcome)
    assert decisions == replay(original)[1]
    assert outcome.status == 1 and "damaged" in outcome.result.verdict


def test_a_change_that_alters_no_output_still_fails_the_checksum(bundle):
    path = bundle / "control.jsonl"
    path.write_text(path.read_text().replace('"who":"test"', '"who":"else"'))

    outcome, _ = replay(bundle, verify=True)

    assert outcome.status == 1 and "control.jsonl: its checksum is not the manifest's" in damage(outcome)


@pytest.mark.parametrize("name", ["manifest.json", "decisions.jsonl"])
def test_a_missing_file_is_named_and_the_decisions_are_still_made(bundle, original, name):
    (bundle / name).unlink()

    outcome, decisions = replay(bundle, verify=True)

    assert outcome.status == 1 and f"{name}: cannot be read" in damage(outcome)
    assert decisions == replay(original)[1]


def test_a_copy_with_windows_line_ends_still_verifies(bundle):
    for path in bundle.iterdir():
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")

    assert replay(bundle / "manifest.json", verify=True)[0].status == 0


def test_a_newer_format_is_refused(bundle):
    manifest = json.loads((bundle / "manifest.json").read_text())
    (bundle / "manifest.json").write_text(json.dumps(manifest | {"version": 2}))

    with pytest.raises(UserError, match="format 2 is newer"):
        replay(bundle)


def test_no_spoilt_file_crashes_the_replay_or_passes(bundle, tmp_path, spoil):
    for stream in ("events", "ledger", "decisions"):
        rewrite(bundle, stream, lines(bundle, stream)[:60])
    chance, paths = random.Random(1), sorted(bundle.iterdir())
    for path in chance.choices([*paths, bundle / "events.jsonl"], k=40):
        whole = path.read_bytes()
        path.write_bytes(spoil(chance, whole))
        try:
            outcome, _ = replay(bundle, verify=True, html=tmp_path / "report.html")
            what_if(bundle, "budgets: [{name: b, window: day, maxUsd: 1}]", tmp_path, html=tmp_path / "report.html")
        except UserError as error:
            assert path.name in str(error)
        else:
            assert path.name in damage(outcome) or path.name == "manifest.json" or path.read_bytes() == whole
        path.write_bytes(whole)
