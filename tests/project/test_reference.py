"""The glossary, and the links between the manual and the lessons. `test_site` has the site's."""

import re

import nbformat
import pytest
from support import ROOT

from course_utils import cli
from tools import lessons

GLOSSARY = (ROOT / "docs/glossary.md").read_text(encoding="utf-8")


def markdown(path):
    if path.suffix == ".md":
        return path.read_text(encoding="utf-8")
    return "\n".join(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "markdown")


def anchors(path):
    """A page's anchors. The glossary's must work in JupyterLab too, which keeps a heading's capitals."""
    text = markdown(path)
    if path.name != "glossary.md":
        text = re.sub(r"[^\w\s#-]", "", text.lower())  # as on GitHub and on the site
    headings = re.findall(r"^#+ ([a-z0-9_ -]+)$", text, re.MULTILINE)
    return [heading.replace(" ", "-") for heading in headings] + re.findall(r'<a id="(.+?)">', text)


def broken_links(pages, root):
    broken = []
    for page in pages:
        for link in re.findall(r"\]\((?!http)([^)]+)\)", re.sub(r"`[^`]*`", "", markdown(page))):
            name, _, anchor = link.partition("#")
            target = (page.parent / name).resolve() if name else page
            found = target.is_file() and target.is_relative_to(root.resolve())
            if not found or (anchor and target.suffix == ".md" and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(root)}: {link}")
    return broken


def test_the_search_for_broken_links_finds_them(tmp_path):
    page = tmp_path / "glossary.md"
    page.write_text("## one\n## Two\n[a](#one) [b](#two) [c](glossary.md#three) [d](b.md)")
    broken = [link.removeprefix("glossary.md: ") for link in broken_links([page], tmp_path)]
    assert broken == ["#two", "glossary.md#three", "b.md"]


def test_every_link_leads_somewhere_in_the_repository():
    notebooks = [*map(lessons.learner_path, lessons.SOURCES), *map(lessons.solution_path, lessons.SOURCES)]
    pages = [ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").rglob("*.md")]
    assert broken_links(notebooks + pages, ROOT) == []


@pytest.mark.parametrize("options", [[], ["--solutions"]], ids=["plain", "with solutions"])
def test_every_link_leads_somewhere_in_a_handout(options, tmp_path):
    assert cli.main(["init", str(tmp_path), *options]) == 0
    notebooks = list(tmp_path.rglob("*.ipynb"))
    assert any("docs/glossary.md#" in markdown(path) for path in notebooks)
    assert not any("in the course's repository" in markdown(path) for path in notebooks)
    assert broken_links([*notebooks, *tmp_path.rglob("*.md")], tmp_path) == []


def test_the_terms_are_in_order_and_each_has_an_anchor_and_a_lesson():
    entries = re.split(r"^## ", GLOSSARY, flags=re.MULTILINE)[1:]
    terms = [entry.splitlines()[0].lower() for entry in entries]
    assert terms == sorted(set(terms))
    assert sorted(anchors(ROOT / "docs/glossary.md")) == sorted(term.replace(" ", "-") for term in terms)
    assert [entry for entry in entries if "](../notebooks/" not in entry] == []
