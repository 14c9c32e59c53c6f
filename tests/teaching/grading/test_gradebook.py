"""`grade --gradebook`. In place of a kernel, a notebook earns as many marks as its file's name says."""

import csv
import re

import nbformat
import pytest

from course_utils import cli
from course_utils.teaching.grading import command
from course_utils.teaching.grading.gradebook import Gradebook
from course_utils.teaching.grading.marking import Outcome, Verdict
from tools import trial_platforms as platforms
from tools.trial_class import save

LAB, OTHER = (
    nbformat.writes(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(f"lab.check('{name}', f)")]))
    for name in ("views-swap", "keypoints-mirror")
)
PEOPLE = [
    ("राम", "शर्मा"),
    ("สมศักดิ์", "ใจดี"),
    ("İpek", "Işık"),
    ("Na", "Li"),
    ("Na", "Li"),
    ("A", "O'B"),
    ("C", "D"),
]
WORK = {
    0: {"5.ipynb": LAB},
    1: {"2.ipynb": LAB, "4-Copy1.ipynb": LAB},
    2: {"3.ipynb": LAB, "5 other.ipynb": OTHER},
    3: {"1.ipynb": LAB},
    4: {"essay.pdf": "%PDF"},
    5: {"5.ipynb": OTHER},
}
MARKS = {0: 5, 1: 4, 2: 3, 3: 1, 4: 0, 5: 0}


@pytest.fixture(autouse=True)
def no_kernels(monkeypatch, tmp_path):
    def mark(submission, lesson, limits):
        solved = int(re.search(r"(\d)(-Copy1)?\.ipynb$", submission.path.name)[1])
        statuses = ["solved"] * solved + ["open"] * 5
        return Outcome(
            {name: Verdict(status, "") for name, status in zip(lesson.exercises, statuses, strict=False)}
        )

    monkeypatch.setattr(command, "mark", mark)
    monkeypatch.chdir(tmp_path)


def grade(tmp_path, source, export, column, *options, status=0):
    (tmp_path / "export.csv").write_bytes(export)
    arguments = [str(source), "--gradebook=export.csv", f"--column={column}", "--out=out", *options]
    assert cli.main(["grade", *arguments]) == status
    assert (tmp_path / "export.csv").read_bytes() == export
    if status < 2:
        return (tmp_path / "out/gradebook.csv").read_bytes(), (tmp_path / "out/summary.md").read_text("utf-8")


@pytest.mark.parametrize("platform", ["Canvas", "worksheet"])
def test_the_export_comes_back_with_one_column_filled(platform, tmp_path):
    download = platforms.download(platform, PEOPLE, WORK, tmp_path / "in.zip")
    filled, summary = grade(
        tmp_path, download, platforms.gradebook(platform, PEOPLE), platforms.COLUMNS[platform]
    )
    assert filled == platforms.gradebook(platform, PEOPLE, MARKS)
    assert platforms.imported(platform, filled) == MARKS
    assert re.search(r"nothing was found for them: (D, C|C D)\.", summary) and "not scaled" not in summary
    with (tmp_path / "out/marks.csv").open(encoding="utf-8-sig") as file:
        header, *rows = csv.reader(file)
    assert len(rows) == len(WORK) and not [title for title in header if "keypoints" in title]
    assert any("शर्मा" in path.name for path in (tmp_path / "out/feedback").iterdir())


@pytest.mark.parametrize(
    ("people", "words"), [(PEOPLE, "fits Na Li (7003) and Na Li (7004)"), (PEOPLE[:4], "Several")]
)
def test_moodles_gradebook_has_no_id_of_its_download_so_namesakes_are_listed(people, words, tmp_path):
    download = platforms.download("Moodle", PEOPLE, WORK, tmp_path / "in.zip")
    filled, summary = grade(tmp_path, download, platforms.gradebook("Moodle", people), "Lab 2", status=1)
    assert filled == platforms.gradebook("Moodle", people, {n: MARKS[n] for n in MARKS if n not in (3, 4)})
    listed = summary.partition("## Not in the gradebook")[2].partition("##")[0]
    assert listed.count(words) == 2 and "Na Li_503" in listed and "Na Li_504" in listed


@pytest.mark.parametrize(
    ("platform", "names", "marks", "listed"),
    [
        (
            "Moodle",
            ["7000/1.ipynb", "S1@example.org/2.ipynb", "s2/3.ipynb", "s2/4.ipynb"],
            {0: 1, 1: 2, 2: 4},
            [],
        ),
        ("Canvas", ["s0/1.ipynb", "100/2.ipynb", "102/3.ipynb", "D, C/4.ipynb"], {0: 2}, ["102", "D, C"]),
        ("Canvas", ["renamed_LATE_101_900_3.ipynb"], {1: 3}, []),
        (
            "Canvas",
            ["dc_999_900_3.ipynb", "anon_aB3x9_901_3.ipynb", "x_100_902_1.ipynb"],
            {0: 1},
            ["anon", "dc"],
        ),
        ("Canvas", ["s0/1.ipynb", "s0/run_101_900_2.ipynb", "s0/run_102_901_3.ipynb"], {0: 3}, []),
        ("worksheet", ["Teilnehmer_in_502_assignsubmission_file_/2.ipynb"], {2: 2}, []),
        ("worksheet", ["C D_77_assignsubmission_file/2.ipynb"], {}, ["C D"]),
    ],
)
def test_only_an_id_that_one_student_has_is_a_match(platform, names, marks, listed, tmp_path):
    for name in names:
        save(LAB, tmp_path / "in" / name)
    (tmp_path / "in/s6").mkdir()  # an empty folder is no hand-in
    export = platforms.gradebook(platform, PEOPLE)
    filled, summary = grade(tmp_path, "in", export, platforms.COLUMNS[platform], status=int(bool(listed)))
    assert filled == platforms.gradebook(platform, PEOPLE, marks)
    assert re.findall(r"^- ([^_/]+).*: In the gradebook it fits", summary, re.MULTILINE) == listed


TABLE = (
    'Student;ID;Section;Note;Lab 2 (7)\r\n"Zoë ""Z""";1; A ;"a;\r\nb";{}\r\n;;;;\r\n\r\nB;2;"A";;{}\r\nC;3{}'
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252", "mac_roman"])
@pytest.mark.parametrize("ending", ["\r\n", "\n", "\r"])
def test_every_other_byte_stays(encoding, ending, tmp_path):
    table = TABLE.replace("\r\n", ending)
    (tmp_path / "a.csv").write_bytes(table.format('"1,5"', "EX", "").encode(encoding))
    book = Gradebook(tmp_path / "a.csv", "lab 2")
    first, _, third = (student.line for student in book.students)
    assert book.filled({first: 4, third: 0}) == table.format(4, "EX", ";;;0").encode(encoding)


def test_a_mark_that_is_replaced_and_another_maximum_are_pointed_out(tmp_path):
    save(LAB, tmp_path / "in/b_1_900_3.ipynb")
    export = (
        b"LastName,FirstName,ID,Section,Lab 2 (7)\n    Points Possible,,,,10.00\nB,A,1,S,EX\nD,C,2,S,EX\n"
    )
    filled, summary = grade(tmp_path, "in", export, "Lab 2")
    assert filled == export.replace(b"1,S,EX", b"1,S,3")
    assert "A B had 'EX' there, and now has 3" in summary and "out of '10.00'" in summary


@pytest.mark.parametrize(
    ("column", "words"),
    [
        ("Lab 3", "Choose from ['Section', 'Lab 2 (7)', 'Lab 2 (8)']"),
        ("Lab 2", "Choose from ['Lab 2 (7)', 'Lab 2 (8)']"),
        ("ID", "must name one column"),
        ("", "Give both"),
        ("Lab 2 (8)", "holds lesson 02, lesson 06. Say with --lesson"),
    ],
)
def test_a_column_or_a_lesson_in_doubt_is_refused_before_anything_runs(column, words, tmp_path, capsys):
    save(LAB, tmp_path / "in/1/1.ipynb")
    save(OTHER, tmp_path / "in/1/2.ipynb")
    grade(tmp_path, "in", b"Student,ID,Section,Lab 2 (7),Lab 2 (8)\nA,1,S,,\n", column, status=2)
    assert words in capsys.readouterr().err and not (tmp_path / "out").exists()
