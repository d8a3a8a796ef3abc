"""The pages' links, pictures and version."""

import re
from pathlib import Path

import pytest

import recon

ROOT = Path(__file__).parents[1]
DOCS = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [*sorted(ROOT.glob("[A-Z]*.md")), ROOT / "scenes/README.md", *DOCS]


def prose(page):
    return re.sub(r"^(```|~~~).*?^\1", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each relative link."""
    for target in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        if "://" not in target:
            file, _, anchor = target.partition("#")
            yield (page.parent / file).resolve() if file else page.resolve(), anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_every_link_leads_somewhere(page):
    broken = [
        f"{file.name}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    assert {page.resolve() for page in DOCS} - {file for file, _ in links(ROOT / "README.md")} == set()


def test_every_picture_is_shown():
    pictures = {
        file.resolve() for file in (ROOT / "docs/images").iterdir() if file.suffix in (".jpg", ".png")
    }
    assert pictures - {file for page in PAGES for file, _ in links(page)} == set()


def test_the_changelog_has_this_version():
    assert f"\n## {recon.__version__}\n" in prose(ROOT / "CHANGELOG.md")
