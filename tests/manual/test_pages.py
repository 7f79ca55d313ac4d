"""The manual is current, short enough to read, and has no dead end."""

import json
import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
README, CHANGELOG = ROOT / "README.md", ROOT / "CHANGELOG.md"
GUIDES = sorted(ROOT.glob("docs/guides/*.md"))
MANUAL = [README, *sorted(ROOT.glob("docs/**/*.md"))]


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def links(page):
    """The file and the anchor of each link within the repository."""
    for target in re.findall(r"\]\((?!https://)([^)]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / (path or page.name)).resolve(), anchor


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def count_words(pages):
    return sum(len(page.read_text("utf-8").split()) for page in pages)


def comparable(path, text):
    """Leaves out of OpenAPI's schemas the three keywords that versions of FastAPI and pydantic write differently."""
    if path.suffix != ".json":
        return text

    def drop_keywords(schema):
        varying = ("description", "pattern", "additionalProperties")
        return {key: value for key, value in schema.items() if key not in varying or isinstance(value, dict)}

    document = json.loads(text)
    return document | {"components": json.loads(json.dumps(document["components"]), object_hook=drop_keywords)}


def test_what_is_generated_is_current():
    expected = runpy.run_path(str(ROOT / "docs/generate.py"))["render"]()
    stale = [
        path.name
        for path, text in expected.items()
        if comparable(path, path.read_text("utf-8")) != comparable(path, text)
    ]
    assert not stale, "Run python docs/generate.py"


@pytest.mark.parametrize("page", [*MANUAL, CHANGELOG], ids=lambda page: page.name)
def test_each_link_has_its_target(page):
    for file, anchor in links(page):
        assert file.exists()
        assert not anchor or anchor in anchors(file), f"{file.name} has no #{anchor}"


def test_the_readme_links_to_every_page():
    assert set(MANUAL) - {file for file, _ in links(README)} == {README}


def test_each_page_that_the_code_names_exists():
    sources = [file for folder in ("streams", "infra") for file in (ROOT / folder).rglob("*") if file.is_file()]
    named = {name.decode() for file in sources for name in re.findall(rb"docs/[\w/-]+\.md", file.read_bytes())}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_manual_stays_short():
    assert count_words([README, *GUIDES]) < 4_000
    assert count_words(MANUAL) < 20_000
