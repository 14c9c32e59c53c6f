import itertools
import re
import tomllib

import pytest
from support import ROOT

import course_utils as cu
from course_utils.diagnose.auditing._report import CODES
from course_utils.lab import material
from course_utils.lab.checkup import PACKAGES
from course_utils.teaching.homework.key import bug_definitions
from tools import lessons

PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "data/README.md",
    *sorted((ROOT / "docs").rglob("*.md")),
]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.relative_to(ROOT).as_posix())
def test_examples_run_and_links_lead_somewhere(page):
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for example in re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        exec(example, names)
    links = re.findall(r"\]\((?!http)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_every_lesson_and_public_name_is_documented():
    text = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
    for source in lessons.SOURCES:
        assert (
            f"(notebooks/{source.stem}.ipynb)" in text
            and f"(notebooks/solutions/{source.stem}.ipynb)" in text
        )
    assert [name for name in cu.__all__ + cu.augment.__all__ if not re.search(rf"\b{name}\b", text)] == []


def test_the_readme_repeats_the_measured_speed():
    readme = " ".join((ROOT / "README.md").read_text("utf-8").split())
    measured = (ROOT / "docs/performance.md").read_text("utf-8")

    def ratios(way):
        """Without workers and with two, from the first table."""
        row = re.search(rf"^\| `collate`, {way} \|.*", measured, re.MULTILINE)[0]
        return [float(ratio) for ratio in re.findall(r"([\d.]+)×", row)]

    alone, with_workers = ratios("with `open_image`")
    assert f"is {alone:.1f} times as fast" in readme and f"two workers {with_workers:.1f} times" in readme
    assert f"over {int(min(ratios('from the cache')))} times as fast" in readme


def test_pip_conda_and_the_doctor_ask_for_the_same_versions():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    course = project["dependencies"] + extras["show"] + extras["audit"][1:] + extras["lessons"][1:]
    starts_the_doctor = {"lazy-loader>=0.4"}
    assert {f"{name}>={version}" for name, version in PACKAGES.values()} | starts_the_doctor == set(course)
    conda = (ROOT / "environment.yml").read_text().replace("pytorch", "torch").replace("-base", "")
    conda = conda.replace("python-xxhash", "xxhash")
    wanted = {*course, *extras["course"][1:], *extras["dev"][1:], "python" + project["requires-python"]}
    implied = {"kornia-rs>=0.1.9"}  # pip reads this from kornia, and conda must be told
    assert set(re.findall(r"- (\S+>=\S+)", conda)) == wanted | implied
    assert project["version"] == cu.__version__


def test_the_files_in_order_are_the_course():
    stems = [source.stem for source in lessons.SOURCES]
    assert list(material.LESSONS.values()) == stems
    for source, following in itertools.pairwise(lessons.SOURCES):
        cells = lessons.solution(source).cells
        assert re.findall(r"Next: \[.*?\]\((.*?)\.ipynb\)", cells[-1].source) == [following.stem], source.name
    readme = (ROOT / "README.md").read_text("utf-8")
    assert re.findall(r"\]\(notebooks/solutions/(.*?)\.ipynb\)", readme) == stems
    guide = (ROOT / "docs/teaching.md").read_text("utf-8")
    assert re.findall(r"\]\(plans/(\d\d)\.md\)", guide) == [stem[:2] for stem in stems]


def test_every_table_of_symptoms_links_to_its_lessons():
    text = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
    tables = re.findall(r"^\| Symptom .* Lesson \|\n.*\n((?:\|.*\n)+)", text, re.MULTILINE)
    assert tables
    for row in "".join(tables).splitlines():
        for link in row.removesuffix(" |").rpartition("| ")[2].split(", "):
            assert re.fullmatch(r"\[(\d\d)\]\([./a-z]+/\1_\w+\.ipynb\)", link), row


def test_findings_and_homework_bugs_name_todays_lessons():
    titles = {f"{material.number_of(name)} {material.contents_of(name).title}" for name in material.LESSONS}
    assert {lesson for _, lesson in CODES.values()} <= titles
    manual = (ROOT / "docs/diagnose.md").read_text("utf-8")
    for code, (_, lesson) in CODES.items():
        assert re.search(rf"^\|.*`{code}`.*\|[^|]*\[{lesson[:2]}\][^|]*\|$", manual, re.MULTILINE), code
    assert {entry["lesson"] for entry in bug_definitions().values()} <= material.LESSONS.keys()
