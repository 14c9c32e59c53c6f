"""The static site, as built."""

import html
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from html.parser import HTMLParser
from urllib.parse import unquote, urlsplit

import nbformat
import PIL.Image
import pytest

import course_utils as cu
from course_utils.lab.exercises import judges
from tools import lessons
from tools.site import __main__ as site
from tools.site import getting
from tools.site import pages as site_pages

ADDRESS = "https://github.com/OWNER/NAME"
COLAB = "https://colab.research.google.com/github/OWNER/NAME/blob/gh-pages/"
CHROMIUM = shutil.which("chromium")
# Opens and closes its figure, and leaves what it saw in its title. It takes Escape, as Sphinx does.
FIGURE_PAGE = """<!doctype html>
<link rel="stylesheet" href="STATIC/style.css"><script src="STATIC/enlarge.js"></script>
<style>img { max-width: 100% }</style>
<article><img src="figure.png" alt="A figure"></article>
<script>
document.addEventListener("keydown", (event) => event.preventDefault());
addEventListener("load", () => {
  const button = document.querySelector("article button");
  button.focus();
  button.click();
  const large = document.querySelector("dialog[open] img");
  const escape = new KeyboardEvent("keydown", { key: "Escape", bubbles: true, cancelable: true });
  const escapeIsFree = document.activeElement.dispatchEvent(escape);
  const seen = { width: large.width, alt: large.alt, escapeIsFree };
  document.querySelector("dialog button").click();
  seen.closed = !document.querySelector("dialog").open;
  seen.focus = document.activeElement.className;
  document.title = JSON.stringify(seen);
});
</script>
"""


class Page(HTMLParser):
    """The text outside and inside <details>, and what the page links to and loads."""

    def __init__(self, path):
        super().__init__()
        self.shown, self.folded, self.depth, self.links, self.loads = "", "", 0, [], []
        self.ids, self.alts = [], []
        self.feed(path.read_text("utf-8"))
        assert self.depth == 0, path

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.depth += tag == "details"
        assert not (tag == "details" and "open" in attributes)
        if "id" in attributes:
            self.ids.append(attributes["id"])
        if tag == "img":
            self.alts.append(attributes["alt"])
        if target := attributes.get("href") or attributes.get("src"):
            (self.links if tag == "a" else self.loads).append(target)

    def handle_endtag(self, tag):
        self.depth -= tag == "details"

    def handle_data(self, text):
        self.folded += text * bool(self.depth)
        self.shown += text * (not self.depth)


@pytest.mark.lessons
def test_the_site_is_whole_needs_no_network_and_folds_the_answers(tmp_path):
    """One test, because the build is slow."""
    folder = tmp_path / "site"
    assert site.main([str(folder), "--repository", f"{ADDRESS}.git"]) == 0
    pages = {path: Page(path) for path in folder.rglob("*.html")}
    check_links(pages)
    for source in lessons.SOURCES:
        check_lesson(source, folder, pages[folder / f"notebooks/solutions/{source.stem}.html"])
    check_first_page(folder, pages[folder / "index.html"])
    check_the_zip_writes_the_lessons(folder, tmp_path)
    check_api(folder)
    check_search_and_titles(folder)
    if CHROMIUM:
        check_the_cheat_sheet_is_one_page(folder, tmp_path)


def check_links(pages):
    for path, page in pages.items():
        assert not [target for target in page.loads if urlsplit(target).netloc], path
        local = [unquote(url.path) for url in map(urlsplit, page.links + page.loads) if not url.scheme]
        assert [target for target in local if not (path.parent / target).exists()] == [], path
        for url in map(urlsplit, page.links):
            target = (path.parent / url.path).resolve() if url.path else path
            if url.fragment and not url.scheme and target.name in ("glossary.html", "cheat-sheet.html"):
                assert pages[target].ids.count(url.fragment) == 1, (path, url.fragment)


def descriptions(source):
    """The text of each picture in turn. A figure's is in the source, and an audit's report brings its own."""
    from_source = iter(lessons.alt_texts(source))
    found = []
    for cell in nbformat.read(lessons.NOTEBOOKS / f"solutions/{source.stem}.ipynb", 4).cells:
        for data in (output.get("data", {}) for output in cell.get("outputs", [])):
            if any(kind.startswith("image/") for kind in data):
                found.append(next(from_source))
            else:
                found += map(html.unescape, re.findall(r'<img [^>]*alt="([^"]+)"', data.get("text/html", "")))
    return found + list(from_source)


def check_lesson(source, folder, page):
    for answer in lessons.answers(source):
        line = max(map(str.strip, answer.splitlines()), key=len)
        assert line in page.folded and line not in page.shown
    assert page.shown.count(lessons.OPEN) == len(lessons.answers(source))
    assert "Hint 1" not in page.shown
    for exercise in judges(lessons.short_name(source)):
        assert f"✓ {exercise}: " in page.folded and f"✓ {exercise}" not in page.shown
    assert not re.search(r"^lab\.(summary|overview)\(|^Solved \d", page.shown, re.MULTILINE)
    assert "a cell here lists the lesson" in page.shown
    assert "If no slider shows" not in page.shown and "a slider here changes" in page.shown

    assert page.alts == descriptions(source)
    assert any("enlarge.js" in target for target in page.loads)
    to_the_glossary = re.findall(r"glossary\.md(#[\w-]+)", source.read_text("utf-8"))
    assert {f"../../docs/glossary.html{anchor}" for anchor in to_the_glossary} <= set(page.links)
    colab, download = [target for target in page.links if target.endswith(".ipynb")]
    assert colab == f"{COLAB}colab/{source.stem}.ipynb"
    notebook = nbformat.read(folder / colab.removeprefix(COLAB), 4)
    assert nbformat.read(folder / "notebooks/solutions" / download, 4) == notebook
    nbformat.validate(notebook)
    install, *code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert f'"course-utils[lessons] @ git+{ADDRESS}.git"' in install.source and install == notebook.cells[0]
    assert code == [cell for cell in lessons.learner_copy(source).cells if cell.cell_type == "code"]
    assert not re.search(r"\]\((?!https:)\S+\.(md|ipynb)", "\n".join(cell.source for cell in notebook.cells))


def check_first_page(folder, page):
    opening = page.shown[page.shown.index("The shapes fit") : page.shown.index("Take them in order")]
    assert "Start lesson 00" in opening and f"git clone {ADDRESS}.git\ncd NAME\n" in opening
    assert {f"{COLAB}colab/{source.stem}.ipynb" for source in lessons.SOURCES} <= set(page.links)
    assert getting.ZIP in page.links
    symptoms = (folder / "docs/diagnose.html").read_text("utf-8")
    assert re.search(r'<td>.*href="../notebooks/solutions/04_who_gets_seen.html"', symptoms)


def check_the_zip_writes_the_lessons(folder, scratch):
    with zipfile.ZipFile(folder / getting.ZIP) as archive:
        archive.extractall(scratch / "unpacked")
    (root,) = (scratch / "unpacked").iterdir()
    assert (root / "run.py").exists() and not list(root.rglob("*.pyc"))
    init = [sys.executable, "-m", "course_utils", "init", "course", "--solutions", "--answers-from=notebooks"]
    printed = subprocess.check_output(init, cwd=root, text=True)
    assert "Your work" not in printed and len(list(root.glob("course/*.ipynb"))) == len(lessons.SOURCES)
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=root, check=True)


def check_api(folder):
    for name, module in {"course_utils": cu, "augment": cu.augment, "readers": cu.readers}.items():
        text = (folder / f"api/{name}.html").read_text("utf-8")
        for export in set(module.__all__) - {"augment", "readers"}:
            assert f'id="{module.__name__}.{export}"' in text and getattr(module, export).__doc__, export


def check_search_and_titles(folder):
    index = json.loads((folder / "searchindex.js").read_text("utf-8").removeprefix("Search.setIndex(")[:-1])
    assert "sandbox" in index["terms"]
    titles = dict(zip(index["docnames"], index["titles"], strict=True))
    assert {"docs/grading", "docs/glossary", "docs/cheat-sheet"} <= titles.keys()
    assert len(set(titles.values())) == len(titles)
    sidebar = Page(folder / "docs/setup.html").shown
    for number in (source.name[:2] for source in lessons.SOURCES):
        title = titles[f"docs/plans/{number}"]
        assert title.startswith(f"Plan for lesson {number}: ") and title in sidebar


def check_the_cheat_sheet_is_one_page(folder, scratch):
    text = (folder / "docs/cheat-sheet.html").read_text("utf-8")
    for paper in ("A4", "letter"):
        page = folder / f"docs/{paper}.html"
        page.write_text(text.replace("</head>", f"<style>@page {{ size: {paper} }}</style></head>"), "utf-8")
        chromium(page, scratch, f"--print-to-pdf={scratch / 'sheet.pdf'}")
        assert len(re.findall(rb"/Type /Page\b", (scratch / "sheet.pdf").read_bytes())) == 1, paper


def chromium(page, scratch, *options):
    flags = ["--headless", "--disable-gpu", "--no-first-run", f"--user-data-dir={scratch / 'profile'}"]
    flags += ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")  # or it refuses to start as root
    command = [CHROMIUM, *flags, *options, page.as_uri()]
    return subprocess.run(command, check=True, capture_output=True, encoding="utf-8", timeout=120).stdout


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
@pytest.mark.parametrize("window", ["1300,900", "500,800"])
def test_a_figure_opens_larger_and_gives_the_focus_back(window, tmp_path):
    PIL.Image.new("RGB", (700, 300)).save(tmp_path / "figure.png")
    static = site_pages.ROOT / "tools/site/static"
    (tmp_path / "page.html").write_text(FIGURE_PAGE.replace("STATIC", static.as_uri()))
    dom = chromium(tmp_path / "page.html", tmp_path, "--dump-dom", f"--window-size={window}")
    seen = json.loads(re.search(r"<title>(.+)</title>", dom)[1])
    assert seen.pop("width") >= (1200 if window == "1300,900" else 700)
    assert seen == {"alt": "A figure", "escapeIsFree": True, "closed": True, "focus": "enlarge"}


def test_a_lessons_page_keeps_each_output_in_its_place(tmp_path, monkeypatch):
    new_output = nbformat.v4.new_output
    source = lessons.SOURCES[0]
    solved = lessons.solution(source)
    check = next(cell for cell in solved.cells if "lab.check(" in cell.source and cell.cell_type == "code")
    check.outputs = [
        new_output("stream", text="✓ start-channels-last: Praise.\nA remark.\n"),
        new_output("display_data", {"image/png": ""}, metadata={"alt": "First"}),
        new_output("display_data", {"text/plain": "If no slider shows, change the default of `angle`."}),
        new_output("display_data", {"image/jpeg": ""}, metadata={"alt": "Second"}),
    ]
    nbformat.write(solved, tmp_path / "solved.ipynb")
    monkeypatch.setattr(lessons, "solution_path", lambda _: tmp_path / "solved.ipynb")
    answer, first, second = [cell for cell in site_pages.lesson(source).cells if cell.get("outputs")]
    assert answer.metadata.tags == ["hide-cell"]
    assert [output.text for output in answer.outputs] == ["✓ start-channels-last: Praise.\n"]
    remark, _, slider = first.outputs
    assert remark.text == "A remark.\n" and "a slider here changes `angle`" in slider.data["text/markdown"]
    assert [cell.metadata.mystnb.image.alt for cell in (first, second)] == ["First", "Second"]
    assert first.source == second.source == check.source and second.metadata.tags == ["remove-input"]


def test_the_site_names_only_the_address_that_it_is_given():
    source = lessons.SOURCES[0]
    without = site_pages.first_page(None)
    assert "Start lesson 00" in without and getting.ZIP in without
    assert "https:" not in without + site_pages.lesson(source).cells[0].source
    assert getting.notebook(source, None) == lessons.learner_copy(source)

    elsewhere = getting.Repository.parse("https://git.example.org/group/team/course/")
    page = site_pages.first_page(elsewhere)
    assert "git clone https://git.example.org/group/team/course.git\ncd course\n" in page
    assert "colab.research" not in page
    assert "git+https://git.example.org/" in "".join(getting.notebook(source, elsewhere).cells[0].source)


@pytest.mark.parametrize(
    "address",
    ["OWNER/NAME", "git@github.com:OWNER/NAME.git", f"{ADDRESS}/tree/main", "https://me:word@HOST/a"],
)
def test_an_address_that_not_everyone_can_clone_is_refused(address, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("COURSE_UTILS_REPOSITORY", address)
    with pytest.raises(SystemExit):
        site.main([str(tmp_path)])
    assert "anyone can clone" in capsys.readouterr().err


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
    assert text.startswith(f"# Plan for lesson {number}: ")
    parts = ["Plan", "Cut points", "Run live", "Likely wrong answers", "Discussion"]
    assert re.findall(r"^## (.+)", text, re.MULTILINE) == parts and "estimate" in text
    name = lessons.short_name(source)
    assert set(re.findall(rf"`({name}-[a-z-]+)`", text)) == set(judges(name))
    minutes = [int(n) for pair in re.findall(r"^\| (\d+)–(\d+) \|", text, re.MULTILINE) for n in pair]
    assert (
        minutes[0] == 0 and minutes[1:-1:2] == minutes[2::2] and minutes[-1] == (15 if number == "00" else 90)
    )
