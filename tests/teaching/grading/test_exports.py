"""Downloads from Canvas and Moodle, as folders and as zips."""

import html
import io
import re
import tempfile
import zipfile

import nbformat
import pytest
from markdown_it import MarkdownIt

from course_utils import cli
from course_utils.lab import material
from course_utils.teaching.grading import command, listing
from course_utils.teaching.grading.marking import Outcome, Verdict
from tools.trial_class import notebook

# Each holds only the check of one exercise, which is enough to tell its lesson.
A, B = (
    nbformat.writes(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(f"lab.check('{name}', f)")]))
    for name in ("views-swap", "keypoints-mirror")
)


def zipped(files, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def write(files, folder):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


@pytest.fixture(params=["folder", "zip", "zipped folder"])
def find(request, tmp_path):
    def run(files):
        if request.param == "folder":
            return command.find(write(files, tmp_path))
        prefix = "class/" if request.param == "zipped folder" else ""
        write({"class.zip": zipped({prefix + name: content for name, content in files.items()})}, tmp_path)
        return command.find(tmp_path / "class.zip")

    return run


def rows(found):
    """The numbers of each student's lessons."""
    lessons = {each.student: [] for each in found}
    for each in found:
        lessons[each.student] += [material.number_of(each.lesson.name)] if each.lesson else []
    return {student: " ".join(sorted(numbers)) for student, numbers in lessons.items()}


def reasons(skipped):
    return {path.as_posix(): reason for path, reason in skipped.items()}


def test_canvas(find):
    found, skipped = find(
        {
            "doejo_LATE_12345_678990_02_views_and_clones-1.ipynb": A,
            "doejo_12345_678902_06_flipping_keypoints.ipynb": B,
            "doejo_12345_678900_mine.py": "x = 0",
            "doejo_12345_678903_mine-2.py": "x = 1",
            "doejo_54321_678904_my work.zip": zipped({"a/2.ipynb": A, "b/3.ipynb": B}),
            "núñezzoë_late_777_678905_essay.pdf": "%PDF",
            "roeal_888_text.html": "",
        }
    )
    students = {"doejo_12345": "02 06", "doejo_54321": "02 06", "núñezzoë_777": "", "roeal_888": ""}
    assert rows(found) == students
    (again,) = [each for each in found if "-1" in each.path.name]
    assert again.notes == ["Canvas marks it as late."] and again.modules == {"mine.py": b"x = 1"}
    assert reasons(skipped) == {
        "núñezzoë_late_777_678905_essay.pdf": "it is no submission",
        "roeal_888_text.html": "it is no submission",
    }


@pytest.mark.parametrize(
    "name", ["शर्माराम_7", "ใจดีสมศักดิ์_7", "i̇pekişık_7", "李娜_7", "doe--jo_7", "anon_aB3x9"]
)
@pytest.mark.parametrize("late", [False, True])
def test_canvas_names_in_any_script_and_anonymous_ones(name, late, tmp_path):
    start = name if not late else f"LATE_{name}" if "anon" in name else name.replace("_", "_LATE_")
    files = {f"{start}_901_a_1_200_b.ipynb": A, f"{start}_902_b.ipynb": B, "roeal_8_903_a.ipynb": A}
    found, _ = command.find(write(files, tmp_path))
    assert rows(found) == {name: "02 06", "roeal_8": "02"}
    assert all(bool(each.notes) == late for each in found if each.student == name)


JO, AL = "Jo Doe_11_assignsubmission_file_", "Al Roe_12_assignsubmission_file"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {
                f"{JO}/one/a.ipynb": A,
                f"{JO}/two/a.ipynb": B,
                "Jo Doe_11_assignsubmission_onlinetext_/a.html": "",
            },
            {JO: "02 06"},
        ),
        (
            {f"{JO}a.ipynb": A, f"{JO}b.ipynb": B, f"{AL}/all.zip": zipped({"a.ipynb": A})},
            {JO: "02 06", AL: "02"},
        ),
        (
            {
                f"one/{JO}/a.ipynb": A,
                f"one/{AL}/a.ipynb": A,
                "two/Jo Doe_25_assignsubmission_file_/a.ipynb": B,
            },
            {JO: "02", AL: "02", "Jo Doe_25_assignsubmission_file_": "06"},
        ),
        (
            {
                "DL-Lab 2-7.zip": zipped({f"{JO}/a.ipynb": A}),
                "DL-Lab 3-8.zip": zipped({"Jo Doe_25_assignsubmission_file/a.ipynb": B}),
            },
            {JO: "02", "Jo Doe_25_assignsubmission_file": "06"},
        ),
        (
            {f"one/{JO}/a.ipynb": A, "one/Jo Doe_13_assignsubmission_file_/a.ipynb": B},
            {JO: "02", "Jo Doe_13_assignsubmission_file_": "06"},
        ),
        (
            {"a/doejo_11_901_a.ipynb": A, "a/roeal_12_902_a.ipynb": A}
            | {"b/doejo_11_950_a.ipynb": B, "b/poeed_13_951_a.ipynb": B},
            {"doejo_11": "02 06", "roeal_12": "02", "poeed_13": "06"},
        ),
        ({"jo/lab 2/a.ipynb": A, "jo/lab 3/a.ipynb": B}, {"jo": "02 06"}),
        ({"jo/one/a.ipynb": A, "jo/two/more/a.ipynb": B, "al/a.pdf": ""}, {"jo": "02 06", "al": ""}),
        ({"jo.zip": zipped({"jo/a.ipynb": A, "jo/more.zip": zipped({"b.ipynb": B})})}, {"jo": "02 06"}),
        # GitHub Classroom's clones, in one of which a notebook was copied.
        (
            {"lab-jo/a.ipynb": A, "lab-jo/a-Copy1.ipynb": A, "lab-jo/b.ipynb": B, "lab-al/a.ipynb": A},
            {"lab-jo": "02 02 06", "lab-al": "02"},
        ),
        ({"lab1/a.ipynb": A, "lab1/b.ipynb": B, "lab2/a.ipynb": B}, {"lab1": "02 06", "lab2": "06"}),
        # These only look like exports.
        (
            {"dl_2026_101_a.ipynb": A, "dl_2026_102_a.ipynb": A},
            {"dl_2026_101_a": "02", "dl_2026_102_a": "02"},
        ),
        ({"jo/run_5_100_a.ipynb": A}, {"jo": "02"}),
        ({"jo/a.ipynb": A, "jo/img_1_100_a.png": "", "jo/img_2_100_a.png": ""}, {"jo": "02"}),
    ],
)
def test_each_student_gets_one_row_and_no_two_share_one(files, expected, find):
    assert rows(find(files)[0]) == expected


def test_a_students_link_is_not_followed(tmp_path):
    write({"class/jo/a.ipynb": A, "class/al/b.ipynb": B, "key.json": "{}"}, tmp_path)
    (tmp_path / "class/al/a.ipynb").symlink_to("../jo/a.ipynb")
    (tmp_path / "class/al/key.py").symlink_to("../../key.json")
    found, skipped = command.find(tmp_path / "class")
    assert rows(found) == {"jo": "02", "al": "06"} and not found[0].modules and len(skipped) == 2


def test_names_in_a_zip_from_a_mac_keep_their_accents(tmp_path):
    content = zipped({"ZoXX.ipynb": A}).replace(b"ZoXX", "Zoë".encode())
    assert rows(command.find(write({"a.zip": content}, tmp_path) / "a.zip")[0]) == {"Zoë": "02"}


def test_a_zip_is_unpacked_only_in_the_scratch_folder_which_is_then_removed(tmp_path, monkeypatch):
    scratch = tmp_path / "deep/scratch"
    scratch.mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    link = zipfile.ZipInfo("link")
    link.external_attr = 0o120777 << 16
    names = ["../../up.ipynb", "..\\..\\back.ipynb", f"{tmp_path}/absolute.ipynb", "link/through.ipynb"]
    write({"a.zip": zipped({link: str(tmp_path)} | dict.fromkeys(names, A))}, tmp_path)
    before = sorted(tmp_path.rglob("*"))
    found, skipped = command.find(tmp_path / "a.zip")
    assert sorted(tmp_path.rglob("*")) == before
    assert sorted(each.path.name for each in found) == ["absolute.ipynb", "through.ipynb"]
    assert reasons(skipped)[".."] == "its path leads out of the zip"


def with_password(content):
    position = content.index(b"PK\x01\x02") + 8  # the flags in the zip's directory
    return content[:position] + b"\x01" + content[position + 1 :]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (zipped({"a.ipynb": A})[:-30], "damaged or no zip"),
        (zipped({"a.ipynb": A}, zipfile.ZIP_STORED).replace(b"swap", b"swop"), "could not be unpacked"),
        (with_password(zipped({"a.ipynb": A})), "needs a password"),
        (zipped({"a.ipynb": A}, zipfile.ZIP_BZIP2), "another method"),
        (zipped({"a.ipynb": A + " " * 100_000}), "over 0.1 MB"),
        (zipped({f"{number}.ipynb": " " * 90_000 for number in range(3)}), "over 100 times its size"),
        (zipped({f"{number}.ipynb": " " * 90_000 for number in range(5)}, zipfile.ZIP_STORED), "GB in all"),
        (zipped({"a/" * 600 + "a.ipynb": A}), "longer than 1000"),
        (zipped({f"{number}.png": "" for number in range(11)}), "more than 10 files"),
        (
            zipped({"b.zip": zipped({"c.zip": zipped({"d.zip": zipped({"a.ipynb": A})})})}),
            "inside 3 other zips",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_zip_is_named_and_costs_no_classmate_anything(content, words, tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "MAX_FILE_BYTES", 100_000)
    monkeypatch.setattr(listing, "MAX_TOTAL_BYTES", 400_000)
    monkeypatch.setattr(listing, "MAX_ENTRIES", 10)
    found, skipped = command.find(write({"al.zip": content, "jo.zip": zipped({"a.ipynb": A})}, tmp_path))
    (reason,) = skipped.values()
    assert rows(found) == {"al": "", "jo": "02"} and words in reason and words in found[0].notes[0]


def test_the_best_notebook_of_a_lesson_counts_and_the_summary_names_all_the_rest(tmp_path, monkeypatch):
    def mark(submission, lesson, limits):
        status = "solved" if submission.path.stem == "final" else "open"
        return Outcome(dict.fromkeys(lesson.exercises, Verdict(status, "")))

    monkeypatch.setattr(command, "mark", mark)
    files = {f"{JO}/{name}.ipynb": nbformat.writes(notebook("00")) for name in ("draft", "final", "old")}
    others = [f"{JO}/notes.rar", f"{JO}/solutions/a.ipynb", f"{JO}/.hidden.ipynb", f"{JO}/three.ipynb"]
    write({"download.zip": zipped(files | dict.fromkeys(others, B))}, tmp_path)
    assert cli.main(["grade", str(tmp_path / "download.zip"), "--lesson=00"]) == 0
    (row,) = (tmp_path / "download-grades/marks.csv").read_text("utf-8").splitlines()[1:]
    assert row.startswith(f'"{JO}",1,1,0,')
    summary = (tmp_path / "download-grades/summary.md").read_text("utf-8")
    for name in ("draft.ipynb", "old.ipynb", "notes.rar", "solutions", ".hidden.ipynb", "three.ipynb"):
        assert f"- {JO}/{name}: Passed over, since " in summary


@pytest.mark.parametrize(
    "text",
    [
        "![a](b) [c](d) <http://e> <script>f</script> &lt; \\<i> a_b_ *c*",
        "``<b>`` </title> ` [a]: b",
        "# a\n\n<div>",
        "1. a",
        "> a | b",
    ],
)
def test_a_students_words_stay_text_in_the_pages(text, tmp_path, monkeypatch):
    wrong = {"views-swap": Verdict("wrong", text)}
    monkeypatch.setattr(command, "mark", lambda *_: Outcome(wrong, notes=[text], attempts=[text]))
    write({"download.zip": zipped({"<img src=x>.ipynb": A})}, tmp_path)
    cli.main(["grade", str(tmp_path / "download.zip")])
    pages = [page for page in (tmp_path / "download-grades").rglob("*.*") if page.suffix != ".csv"]
    assert sorted(page.suffix for page in pages) == [".html", ".html", ".md", ".md"]
    layout = "html head meta title style body h1 h2 h3 p ul li blockquote br code table thead tbody tr th td"
    for page in pages:
        content = page.read_text("utf-8")
        if page.suffix == ".md":
            content = MarkdownIt().disable("emphasis").render(content)
        assert set(re.findall(r"<(\w+)", content)) <= set(layout.split()) and content.count("<h1>") == 1
        shown = " ".join(html.unescape(re.sub("<.*?>", "", content)).split())
        assert "<img src=x>.ipynb" in shown and shown.count(" ".join(text.split())) >= 2


def test_a_download_that_cannot_be_read_is_refused(tmp_path, capsys):
    assert cli.main(["grade", str(write({"a.zip": "<html>"}, tmp_path) / "a.zip")]) == 2
    assert "damaged or no zip" in capsys.readouterr().err and len(list(tmp_path.iterdir())) == 1
