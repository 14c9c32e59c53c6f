"""The static site, as built."""

import json
import re
from html.parser import HTMLParser
from urllib.parse import unquote, urlsplit

import nbformat
import pytest

import course_utils as cu
from course_utils.lab.exercises import judges
from tools import lessons
from tools.site import __main__ as site


class Page(HTMLParser):
    """The text outside and inside <details>, and what the page links to and loads."""

    def __init__(self, path):
        super().__init__()
        self.shown, self.folded, self.depth, self.links, self.loads = "", "", 0, [], []
        self.feed(path.read_text("utf-8"))
        assert self.depth == 0, path

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.depth += tag == "details"
        assert not (tag == "details" and "open" in attributes)
        if target := attributes.get("href") or attributes.get("src"):
            (self.links if tag == "a" else self.loads).append(target)

    def handle_endtag(self, tag):
        self.depth -= tag == "details"

    def handle_data(self, text):
        self.folded += text * bool(self.depth)
        self.shown += text * (not self.depth)


@pytest.mark.lessons
def test_the_site_is_whole_needs_no_network_and_folds_the_answers(tmp_path):
    assert site.main([str(tmp_path)]) == 0
    pages = {path: Page(path) for path in tmp_path.rglob("*.html")}
    for path, page in pages.items():
        assert not [target for target in page.loads if urlsplit(target).netloc], path
        local = [unquote(url.path) for url in map(urlsplit, page.links + page.loads) if not url.scheme]
        assert [target for target in local if not (path.parent / target).exists()] == [], path

    for source in lessons.SOURCES:
        page = pages[tmp_path / f"notebooks/solutions/{source.stem}.html"]
        for answer in lessons.answers(source):
            line = max(map(str.strip, answer.splitlines()), key=len)
            assert line in page.folded and line not in page.shown
        assert page.shown.count(lessons.OPEN) == len(lessons.answers(source))
        assert "Hint 1" not in page.shown
        cells = nbformat.read(lessons.solution_path(source), as_version=4).cells
        kinds = [kind for cell in cells for out in cell.get("outputs", []) for kind in out.get("data", {})]
        assert sum("_images/" in target for target in page.loads) == sum("image/" in kind for kind in kinds)
        (download,) = [target for target in page.links if target.endswith(".ipynb")]
        assert nbformat.read(tmp_path / "notebooks/solutions" / download, 4) == lessons.learner_copy(source)

    for name, module in {"course_utils": cu, "augment": cu.augment, "readers": cu.readers}.items():
        text = (tmp_path / f"api/{name}.html").read_text("utf-8")
        for export in set(module.__all__) - {"augment", "readers"}:
            assert f'id="{module.__name__}.{export}"' in text and getattr(module, export).__doc__, export
    index = json.loads((tmp_path / "searchindex.js").read_text("utf-8").removeprefix("Search.setIndex(")[:-1])
    assert "docs/grading" in index["docnames"] and "sandbox" in index["terms"]


def test_a_warning_fails_the_build_and_keeps_the_last_site(tmp_path, capfd):
    for name, text in {"sources/index.md": "# A\n\n[broken](nowhere.md)", "site/index.html": "old"}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    assert site.build(tmp_path / "sources", tmp_path / "site") != 0
    assert "nowhere.md" in capfd.readouterr().err and (tmp_path / "site/index.html").read_text() == "old"


def test_it_does_not_build_over_other_files(tmp_path):
    (tmp_path / "mine.txt").touch()
    with pytest.raises(SystemExit):
        site.main([str(tmp_path)])
    assert (tmp_path / "mine.txt").exists()


@pytest.mark.parametrize("source", lessons.SOURCES, ids=lambda path: path.stem)
def test_a_lessons_plan_has_its_parts_and_every_exercise(source):
    number = source.name[:2]
    text = (lessons.NOTEBOOKS.parent / f"docs/plans/{number}.md").read_text("utf-8")
    parts = ["Plan", "Cut points", "Run live", "Likely wrong answers", "Discussion"]
    assert re.findall(r"^## (.+)", text, re.MULTILINE) == parts and "estimate" in text
    assert set(re.findall(rf"`({number}-[a-z-]+)`", text)) == set(judges(number))
    minutes = [int(n) for pair in re.findall(r"^\| (\d+)–(\d+) \|", text, re.MULTILINE) for n in pair]
    assert (
        minutes[0] == 0 and minutes[1:-1:2] == minutes[2::2] and minutes[-1] == (10 if number == "00" else 90)
    )
