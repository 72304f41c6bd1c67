import contextlib
import zipfile
from datetime import datetime

import numpy as np
import openpyxl
import pytest

from ctmil.cohort import files, match_names, read_table
from ctmil.errors import InputError
from tests.cohort.making import scan, write

ROWS = [["scan", "bleed"], ["007", "1"], ["Müller", "0"], ["49", ""]]
CELLS = {"scan": ["007", "Müller", "49"], "bleed": ["1", "0", ""]}


def joined(separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in ROWS)


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("expected", [[], ["scan", "bleed"]])
@pytest.mark.parametrize(
    "text",
    [
        joined(),
        joined(";", "\r\n"),
        joined("\t", "\r"),
        joined("|"),
        joined().replace("ü", "u\u0308"),
        joined(" ,\xa0"),
        joined(end=",,\n\n,,,\n"),
        "sep=;\n" + joined(";"),
        "Bleed\n\n" + joined(),
        "Head CT study;\n;\n" + joined(";"),
        joined().replace("007", '"007" '),
        joined().replace("007", '="007"'),
        joined().replace("49,", "scan,bleed\n49"),
        "".join(f",{line}\n" for line in joined().splitlines()),
    ],
)
def test_text_as_people_save_it(tmp_path, text, expected):
    assert read_table(write(tmp_path, text), expected=expected).cells == CELLS


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(tmp_path, encoding):
    assert read_table(write(tmp_path, joined(), encoding=encoding)).cells == CELLS


@pytest.mark.parametrize("name", ["é", "µm", "Ångström", "Łódź", "脑出血", "é脑°ü", "Иванов", "✓"])
def test_valid_utf8_is_never_taken_for_something_else(tmp_path, name):
    text = f"scan,{name}\n{name},1\n"
    assert read_table(write(tmp_path, text)).cells == {"scan": [name], name: ["1"]}


def test_expected_names_find_the_header_below_other_rows(tmp_path):
    text = "Exported, on Monday\nby;me\n" + joined(";").replace("Müller", "1,5")
    table = read_table(write(tmp_path, text), expected=["SCAN"])
    assert (table["Scan"], table.lines) == (["007", "1,5", "49"], [4, 5, 6])


def test_lines_count_breaks_inside_cells(tmp_path):
    table = read_table(write(tmp_path, 'scan,"Age\n(years)"\na,"3\n4"\n\nb,5\n'))
    assert (table["age (years)"], table.lines) == (["3\n4", "5"], [3, 6])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("DICM\x02\x00\x00", "not text"),
        ("scan,bleed\n", "no rows"),
        ('scan,bleed\na,1\nb,"0\nc,1\n', "line 3: a quote"),
        ("scan,bleed\na,1\nb,c,0\n", "line 3: 3 cells"),
        ("scan,bleed,bleed\na,1,0\n", "several columns"),
        ("scan,Bleed,BLEED\na,1,0\n", "several columns"),
        ("scan,bled\na,1\n", "Did you mean 'bled'"),
    ],
)
def test_refusals(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_table(write(tmp_path, text), expected=["scan"])["bleed"]


def test_what_is_not_a_table(tmp_path):
    for path, message in [
        (tmp_path, "is a folder"),
        (tmp_path / "absent.csv", "no such file"),
        (write(tmp_path, joined(), "old.xls"), "Save the table as"),
        (write(tmp_path, joined(), "renamed.xlsx"), "not an XLSX"),
    ]:
        with pytest.raises(InputError, match=message):
            read_table(path)


def test_workbook_values_become_text(tmp_path):
    rows = [["Study"], [], [None, "Scan ", "bleed"], [None, "007", True], [None, 49.0, 0, "aside"]]
    path = workbook(tmp_path / "t.xlsx", about=[["made by", "me"], ["in", 2020]], data=rows)
    table = read_table(path, expected=["scan"])
    assert table.cells == {"Scan": ["007", "49"], "bleed": ["True", "0"]}
    assert table.lines == [4, 5]


def test_sheets_that_both_fit_need_a_choice(tmp_path):
    path = workbook(tmp_path / "t.xlsx", first=ROWS[:2], second=ROWS)
    with pytest.raises(InputError, match="--sheet"):
        read_table(path, expected=["scan"])
    with pytest.raises(InputError, match="Did you mean 'second'"):
        read_table(path, sheet="secnd")
    assert read_table(path, sheet="Second").cells == CELLS


def test_a_large_file_is_refused_by_its_size(tmp_path):
    with (tmp_path / "t.csv").open("wb") as file:
        file.truncate(files.MAX_BYTES + 1)
    with pytest.raises(InputError, match="256 MiB"):
        read_table(tmp_path / "t.csv")


def test_a_workbook_is_measured_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 2**20)
    path = workbook(tmp_path / "t.xlsx", data=ROWS)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet2.xml", b" " * 2**20)
    with pytest.raises(InputError, match="once unpacked"):
        read_table(path)


@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_COLUMNS", "MAX_CELLS"])
def test_other_limits(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(files, limit, 1)
    with pytest.raises(InputError, match="larger than the limit"):
        read_table(write(tmp_path, joined()))


def test_a_damaged_workbook_is_right_or_refused(tmp_path):
    whole = workbook(tmp_path / "t.xlsx", data=ROWS).read_bytes()
    random = np.random.default_rng(0)
    for attempt, at in enumerate(random.integers(len(whole), size=60)):
        changed = whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :]
        (tmp_path / "t.xlsx").write_bytes(changed if attempt % 4 else whole[:at])
        with contextlib.suppress(InputError):
            assert read_table(tmp_path / "t.xlsx").cells == CELLS


def merged(path, rows, *areas):
    book = openpyxl.load_workbook(workbook(path, data=rows))
    for area in areas:
        book["data"].merge_cells(area)
    book.save(path)
    return read_table(path, expected=["patient", "scan"]).cells


def test_a_merged_cell_counts_wherever_it_lies(tmp_path):
    rows = [["Title"], ["patient", "scan", "a", "b"], ["p", 1, 1, 0], [None, 2], ["q", 3, 0], ["*"]]
    assert merged(tmp_path / "t.xlsx", rows, "A1:D1", "A3:A4", "C3:C4", "C5:D5", "A6:D6") == {
        "patient": ["p", "p", "q", "*"],
        "scan": ["1", "2", "3", ""],
        "a": ["1", "1", "0", ""],
        "b": ["0", "", "0", ""],
    }


def test_a_header_of_two_rows(tmp_path):
    rows = [["patient", "scan", "Findings"], [None, None, "a", "b"], ["p", 1, 1], ["q", 2, None, 1]]
    cells = merged(tmp_path / "t.xlsx", rows, "A1:A2", "B1:B2", "C1:D1")
    assert cells == {"patient": ["p", "q"], "scan": ["1", "2"], "a": ["1", ""], "b": ["", "1"]}


@pytest.mark.parametrize("name", ["2020-03-10", "2020_03_10", "10.03.2020", "3-10-2020"])
def test_a_name_that_a_workbook_made_a_date_of(tmp_path, name):
    path = workbook(tmp_path / "t.xlsx", data=[["scan", "y"], [datetime(2020, 3, 10), 1]])
    sources = [scan(name).source, scan("2020-03-11").source, scan("03.10.2020").source]
    assert list(match_names(read_table(path)["scan"], sources).values()) == [[0]]


@pytest.mark.parametrize(
    ("encoding", "classes"),
    [
        ("cp1251", "здоров ушиб гематома"),
        ("cp1250", "prawidłowy złamanie krwotok"),
        ("cp1253", "φυσιολογικό αιμορραγία κάταγμα"),
        ("cp1254", "sağlıklı kanama kırık"),
        ("gbk", "正常 出血 骨折"),
        ("cp949", "정상 출혈 골절"),
    ],
)
def test_other_code_pages(tmp_path, encoding, classes):
    cells = classes.split() * 4
    text = "scan,y\n" + "".join(f"s{n},{cell}\n" for n, cell in enumerate(cells))
    table = read_table(write(tmp_path, text, encoding=encoding))
    assert table["y"] == cells and "--encoding" in table.notes[0]


def test_a_named_code_page_is_obeyed(tmp_path):
    path = write(tmp_path, "scan,y\na,Ödem\n", encoding="cp850")
    assert read_table(path, encoding="cp850")["y"] == ["Ödem"]
    for encoding, message in [("utf-8", "not text in utf-8"), ("latin99", "there is no")]:
        with pytest.raises(InputError, match=message):
            read_table(path, encoding=encoding)
