"""Downloads and gradebooks as Canvas and Moodle write them, and the marks that they would import."""

import csv
import io
import re
import unicodedata
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

# The title to give with --column, for Canvas's export, Moodle's worksheet and Moodle's gradebook.
COLUMNS = {"Canvas": "Lab 2", "worksheet": "Bewertung", "Moodle": "Lab 2"}
Person = tuple[str, str]  # the first and the last name. A student's number is their place in the class.


def download(
    platform: str, people: Sequence[Person], work: Mapping[int, Mapping[str, str]], path: Path
) -> Path:
    """Write the zip of an assignment. `work` holds the text of each file that a student handed in."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for number, files in work.items():
            first, last = people[number]
            sortable = "".join(
                each for each in last + first if unicodedata.category(each)[0] in "LMN"
            ).lower()
            for upload, (name, text) in enumerate(files.items(), 70_000 + 10 * number):
                if platform == "Canvas":
                    archive.writestr(f"{sortable}_{100 + number}_{upload}_{name}", text)
                else:
                    archive.writestr(f"{first} {last}_{500 + number}_assignsubmission_file/{name}", text)
    return path


def gradebook(platform: str, people: Sequence[Person], marks: Mapping[int, int] | None = None) -> bytes:
    """Return Canvas's export, Moodle's worksheet in German or its gradebook in Japanese, with these marks."""
    rows = []
    for number, (first, last) in enumerate(people):
        mark = (marks or {}).get(number, "-" if platform == "Moodle" else "")
        address = f"s{number}@example.org"
        # The SIS id is a classmate's Canvas id, which must not be taken for it.
        rows.append(
            {
                "Canvas": f'"{last}, {first}",{100 + number},{101 + number},s{number},A,"4,50",{mark},90.00',
                "worksheet": f'Teilnehmer/in{500 + number},"{first} {last}",{address},Abgegeben,'
                f'{mark},"5,00",Ja,-,-,"Gut, ""fast""\nfertig"',
                "Moodle": f'"{first}","{last}",{7000 + number},,情報,{address},4.50,{mark},4.50,1798700000',
            }[platform]
        )
    header = {
        "Canvas": "\ufeffStudent,ID,SIS User ID,SIS Login ID,Section,Lab 1 (76),Lab 2 (77),Current Score\n"
        ",,,,,Manual Posting,,\n    Points Possible,,,,,5.00,5.00,(read only)",
        "worksheet": '\ufeffID,"Vollständiger Name",E-Mail-Adresse,Status,Bewertung,Bestwertung,'
        '"Bewertung kann geändert werden","Zuletzt geändert (Abgabe)","Zuletzt geändert (Bewertung)",'
        "Kommentar",
        "Moodle": '名,姓,IDナンバ,所属組織,部署,メールアドレス,"課題:Lab 1 (実データ)",'
        '"課題:Lab 2 (実データ)","コース合計 (実データ)",このコースからの最新ダウンロード',
    }[platform]
    return "".join(f"{line}\n" for line in [header, *rows]).encode()


def imported(platform: str, content: bytes) -> dict[int, int]:
    """Read a gradebook as its platform does, by the id and the column's title. Returns the marks."""
    rows = list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))
    id_title, first_id, title = {
        "Canvas": ("ID", 100, "Lab 2 (77)"),
        "worksheet": ("ID", 500, "Bewertung"),
        "Moodle": ("IDナンバ", 7000, "課題:Lab 2 (実データ)"),
    }[platform]
    marked = [row for row in rows if row[id_title] and row[title] not in ("", "-")]
    return {int(re.sub(r"^\D*", "", row[id_title])) - first_id: int(row[title]) for row in marked}
