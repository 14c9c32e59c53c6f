"""The command `assign`: class lists, the notebooks, the key, and running it again."""

import json
import re
import sys
import zipfile

import nbformat
import pytest

from course_utils import cli
from course_utils.teaching.class_list import ClassList
from course_utils.teaching.homework import key

CANVAS = """\
Student,ID,SIS User ID,SIS Login ID,Section,Lab 1 (77),Current Score
,,,,,Manual Posting,
    Points Possible,,,,,10.00,(read only)
"Núñez, Zoë",11,0071,zn1,A,9.00,90
"Li, Na",12,0072,nl2,A,,
"Student, Test",99,,5f3a,A,,
"""
NAMES = ["Zoë Núñez", "Na Li"]


def read(content, tmp_path, encoding=None):
    path = tmp_path / "class.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    listed = ClassList(path, encoding)
    return listed.students, listed.remarks


@pytest.mark.parametrize(
    "content",
    [
        "name\nZoë Núñez\nNa Li",
        "Zoë Núñez\n\nNa Li\n",
        "Name\nZoe\u0308  Nu\u0301n\u0303ez\u00a0\n---\nNAME\nNa Li\nTotal: 2",
        "Name;Group\r\nZoë Núñez;1\r\n;\r\nNa Li;2\r\n".encode("cp1252"),
        "sep=;\nGroup;Student name\n1;Zoë Núñez\n2;Na Li".encode("utf-8-sig"),
        "Deep learning, spring\t\n\t\nFull Name\tNo\nZoë Núñez\t1\nNa Li\t2".encode("utf-16"),
        '"First name",Surname,"ID number","Email address",Groups\nZoë,Núñez,,z@example.org,\nNa,Li,,,',
        'Identifier,"Full name",Status\n"Participant 5","Zoë Núñez",\n"Participant 6","Na Li",',
        "Name;Vorname;Matrikelnummer\nNúñez;Zoë;1,23457E+11\nLi;Na;1,23457E+11",
        "Student,Name\n1001,Zoë Núñez\n1002,Na Li",
        "Student #,Student Name\nzn,Zoë Núñez\nnl,Na Li",
        "ID,Vollständiger Name,Status\nTeilnehmer/in5,Zoë Núñez,Abgegeben\nTeilnehmer/in6,Na Li,",
        "Идентификатор,Полное имя,Статус\nУчастник 5,Zoë Núñez,\nУчастник 6,Na Li,",
        "Jméno,Příjmení,Identifikátor,Úkol: A (Skutečná hodnota)\nZoë,Núñez,1,-\nNa,Li,2,-",
    ],
)
def test_a_class_list_gives_the_same_names_however_it_was_saved(content, tmp_path):
    assert [student.name for student in read(content, tmp_path)[0]] == NAMES


@pytest.mark.parametrize(("name", "encoding"), [("Łukasz Dvořák", "cp1250"), ("Zoë Núñez", "mac_roman")])
def test_a_list_that_is_not_unicode_says_how_it_was_read(name, encoding, tmp_path):
    content = f"Name\n{name}".encode(encoding)
    (student,), (remark,) = read(content, tmp_path)
    assert "Windows-1252" in remark and student.name in remark and f"--encoding {encoding}" in remark
    (student,), remarks = read(content, tmp_path, encoding)
    assert (student.name, remarks) == (name, [])


@pytest.mark.parametrize(
    "cell", ["12000", "'12000", '"12,000"', "12.000", "12 000", '"12,000.00"', "12000.0"]
)
def test_an_id_is_the_same_in_any_format_of_numbers(cell, tmp_path):
    assert read(f"Name,ID\nA,{cell}", tmp_path)[0][0].ids == {"id": "12000"}


def test_what_students_share_is_no_id(tmp_path):
    students, _ = read("Team,Name,Tutor\nTeam 1,A,t@example.org\nTeam 2,B,t@example.org", tmp_path)
    assert [student.ids for student in students] == [{}, {}]


def test_a_list_is_not_read_past_the_rows_that_a_class_can_have(tmp_path):
    with pytest.raises(ValueError, match="repeats its rows"):  # and not of the open quote at its end
        read("Name,ID\n" + "A,1\n" * 6000 + '"', tmp_path)


def test_the_rows_of_canvas_that_are_nobody_are_named_and_left_out(assign, tmp_path, capsys):
    assign(CANVAS + '"Li, Na",12,0072,nl2,B,,\n')
    students = key.load(tmp_path / "hw-key.json").assignments
    assert [(each.name, each.ids["id"]) for each in students] == [("Núñez, Zoë", "11"), ("Li, Na", "12")]
    assert re.findall(r"row (\d)", capsys.readouterr().out) == list("2367")


def test_names_that_look_like_missing_values_or_hold_commas_are_names(tmp_path):
    assert [each.name for each in read("Name\nNa\nNull\nLi, Na", tmp_path)[0]] == ["Na", "Null", "Li, Na"]


def test_a_list_without_names_says_that_its_ids_are_used(tmp_path):
    students, (remark,) = read("Who,ID\nZoë,11", tmp_path)
    assert students[0].name == "11" and "called by their ids" in remark


@pytest.fixture
def assign(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(text, *options, out="hw"):
        (tmp_path / "class.csv").write_text(text, encoding="utf-8")
        return cli.main(["assign", "class.csv", "--out", out, *options])

    return run


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".csv"}


def test_forty_students_get_forty_different_notebooks_that_give_nothing_away(assign, tmp_path):
    assert assign("Name\n" + "\n".join(f"Student {number}" for number in range(40))) == 0
    stored = key.load(tmp_path / "hw-key.json")
    assignments = stored.assignments
    assert len({frozenset(bug.name for bug in each.bugs) for each in assignments}) == 40
    assert len({(each.sizes.height, each.sizes.width) for each in assignments}) == 40
    assert sorted(path.name for path in (tmp_path / "hw").iterdir()) == sorted(
        each.file for each in assignments
    )
    everything_but_text = set()
    prose = set()
    for each in assignments:
        text = (tmp_path / "hw" / each.file).read_text("utf-8")
        notebook = nbformat.reads(text, as_version=4)
        nbformat.validate(notebook)
        hidden = [stored.secret, *key.bug_definitions(), *(bug.what for bug in each.bugs)]
        assert [word for word in hidden if word in text] == [] and "$" not in text
        sources = [(cell.cell_type, cell.pop("source")) for cell in notebook.cells]
        code = "\n".join(source for kind, source in sources if kind == "code")
        compile(code, each.file, "exec")
        words = [source for kind, source in sources if kind == "markdown"] + re.findall("#.*", code)
        prose.add(re.sub(r"[\d.]+", "0", "".join(words)))
        everything_but_text.add(json.dumps(notebook))
    assert len(everything_but_text) == len(prose) == 1
    plain = json.loads((tmp_path / "hw-key.json").read_text("utf-8"))
    assert plain["format"] == 1 and plain["assignments"][0]["bugs"][0]["where"].endswith(".")


def test_the_choice_follows_from_the_secret(assign, tmp_path):
    assign(CANVAS)
    first = key.load(tmp_path / "hw-key.json")
    key.save(key.Key("hw", first.secret, 4, []), tmp_path / "same/hw-key.json")
    assign(CANVAS, out="same/hw")
    assign(CANVAS, out="other/hw")
    assert key.load(tmp_path / "same/hw-key.json") == first
    assert key.load(tmp_path / "other/hw-key.json").assignments[0].sizes != first.assignments[0].sizes


def test_any_name_gets_a_file_of_its_own_inside_the_folder(assign, tmp_path):
    names = ["../up", "C:\\a", "CON", "=1+1", "ann", "Ann", "Ann", "𠮷" * 200, "a`` <b>$seed", "a\nb"]
    # In a list of one column, a name on two lines could as well be two students between stray quotes.
    assert assign("Name\n" + "\n".join(f'"{name}"' for name in names)) == 2
    assert assign("Name,Group\n" + "\n".join(f'"{name}",A' for name in names)) == 0
    assignments = key.load(tmp_path / "hw-key.json").assignments
    assert len({each.student.casefold() for each in assignments}) == len(names)
    assert len({path.name.casefold() for path in (tmp_path / "hw").iterdir()}) == len(names)
    assert len(files(tmp_path)) == len(names) + 1
    assert "`` a'' <b>$seed ``" in (tmp_path / "hw" / assignments[-2].file).read_text("utf-8")


def test_latecomers_and_a_second_homework_overwrite_nothing(assign, tmp_path, capsys):
    assign(CANVAS)
    first = key.load(tmp_path / "hw-key.json").assignments
    (tmp_path / "hw" / first[0].file).write_text("edited")
    before = files(tmp_path / "hw")
    (tmp_path / "hw" / first[1].file).unlink()
    # A namesake joins above her, one has a new name, and a spreadsheet has dropped the leading zeros.
    assert assign('Student,SIS User ID\n"Li, Na",73\n"Li, Na",72\n"Ortiz, Zoë",71') == 0
    *kept, late = key.load(tmp_path / "hw-key.json").assignments
    assert kept == first and (late.student, late.file) == ("Li, Na (73)", "Li_Na_73_hw.ipynb")
    assert files(tmp_path / "hw").items() > before.items()
    assert "'Ortiz, Zoë' has the id of 'Núñez, Zoë'" in capsys.readouterr().out

    before = files(tmp_path)
    assert assign("Name\nZoë Núñez") == 0 and files(tmp_path) == before
    assert "'Li, Na' is not in it, and stays in the key" in capsys.readouterr().out
    assert assign(CANVAS, "--bugs=2", out="hw2") == 0 and files(tmp_path).items() > before.items()
    assert [len(each.bugs) for each in key.load(tmp_path / "hw2-key.json").assignments] == [2, 2]


@pytest.mark.parametrize("start", ["deep-learning-homework-", "ж" * 60])
def test_homeworks_whose_names_start_alike_get_files_of_their_own(start, assign, tmp_path):
    for number in "12":
        assert assign("Name\n" + "𠮷" * 99, out=start + number) == 0
    assert len({path.name for path in tmp_path.rglob("*.ipynb")}) == 2


def test_a_key_whose_name_was_cut_short_by_version_0_2_0_is_still_its_folders(assign, tmp_path):
    key.save(key.Key("deep-learning-ho", "secret", 4, []), tmp_path / "deep-learning-homework-key.json")
    assert assign("Name\nA", out="deep-learning-homework") == 0
    assert (tmp_path / "deep-learning-homework/A_deep-learning-ho.ipynb").exists()


def test_a_notebook_can_install_the_course(assign, tmp_path):
    assign("Name\nA", "--install-from=https://example.org/course.whl")
    assert "example.org/course.whl" in nbformat.read(tmp_path / "hw/A_hw.ipynb", 4).cells[0].source


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("", [], "lists no students"),
        ("Who,Group\nA,1", [], "Title their column 'Name'"),
        ("Name,ID\nLi, Na,12", [], "row 2: it has 3 cells"),
        ('Name\n"A\nB', [], "a quote is left open"),
        ("Name\n" + "A\n" * 5200, [], "more than 5000 students"),
        ("Name\nB", ["--key=hw/key.json"], "could be handed out"),
        ("Name\nB", ["--key=lost.json"], "A_hw.ipynb is not in the key"),
        ("Name\nB", ["--key=class.csv"], "is not a homework's key"),
        ("Name\nB", ["--key=hw-key.json", "--out=hw2"], "needs a key of its own"),
        ("Name\nB", ["--bugs=3"], "gives each student 4 bugs"),
        ("Name\nB", ["--bugs=9"], "at most 8"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_is_named_and_nothing_is_written(text, options, words, assign, tmp_path, capsys):
    assign("Name\nA")
    before = files(tmp_path)
    assert assign(text, *options) == 2
    assert words in capsys.readouterr().err and files(tmp_path) == before


def test_a_workbook_is_told_from_a_list(tmp_path):
    with zipfile.ZipFile(tmp_path / "class.xlsx", "w") as workbook:
        workbook.writestr("sheet", "")
    with pytest.raises(ValueError, match="Save it as plain CSV"):
        ClassList(tmp_path / "class.xlsx")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"format": 1', '"format": 2', "has the format 2"),
        ('"height": ', '"tall": ', r"key.assignments\[0\].sizes.height is missing"),
        ('"bugs_each": 4', '"bugs_each": 3', "does not have 3 bugs"),
        (
            '"bugs": [\n        {\n          "name": "',
            '"bugs": [{"name": "new-',
            "this version of the course lacks",
        ),
    ],
)
def test_a_key_that_cannot_be_used_says_why(old, new, words, assign, tmp_path):
    assign("Name\nA")
    path = tmp_path / "hw-key.json"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ValueError, match=words):
        key.load(path)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such permissions")
def test_only_its_owner_can_read_the_key(tmp_path):
    key.save(key.Key("hw", "secret", 4, []), tmp_path / "key.json")
    assert (tmp_path / "key.json").stat().st_mode & 0o077 == 0
