"""Table files as numbered records of text cells."""

import csv
import io
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import datetime, time
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import chardet
import pandas as pd

from ctmil.cohort.formulas import unescaped
from ctmil.errors import InputError

MAX_BYTES = 256 * 2**20
MAX_ROWS = 10_000_000
MAX_COLUMNS = 16_384
MAX_CELLS = 50_000_000
SEPARATORS = ",;\t|"

type Record = tuple[int, list[str]]
"""The line or spreadsheet row on which a record starts, and its cells."""

_UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_CODE_PAGES = [f"cp{page}" for page in (*range(1250, 1259), 874, 932, 949)]
_ENCODINGS = [*_UNICODE, *_CODE_PAGES, "gb18030", "big5", "koi8-r", "mac-roman"]
"""What spreadsheets write. With every encoding to choose from, short tables are misjudged."""
_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
_END = "\x00end of table"
_SAVE_AS = "Save the table as CSV (UTF-8) or XLSX."


def check_file(path: Path) -> None:
    """Refuses what is not a table file of a size that can be read."""
    if not path.is_file():
        cause = "is a folder" if path.is_dir() else "no such file"
        raise InputError(f"{path}: {cause}. Give a CSV, TSV or XLSX table.")
    if path.suffix.lower() in {".xls", ".xlsb", ".ods", ".numbers"}:
        raise InputError(f"{path}: {path.suffix} files are not read. {_SAVE_AS}")
    if path.stat().st_size > MAX_BYTES:
        raise too_large(path, f"{MAX_BYTES // 2**20} MiB")


def read_text(path: Path, encoding: str | None = None) -> tuple[str, tuple[str, ...]]:
    """Returns the file's text, and a remark if its code page had to be guessed."""
    data = path.read_bytes()
    used = (
        encoding
        or chardet.detect(
            data, max_bytes=MAX_BYTES, include_encodings=_ENCODINGS, no_match_encoding=None
        )["encoding"]
    )
    try:
        text = data.decode(used or "utf-8").lstrip("\ufeff")
    except LookupError:
        raise InputError(f"--encoding: there is no {used!r}. Give one such as cp1250.") from None
    except UnicodeError:
        text = "\x00"
    if "\x00" in text:
        raise InputError(f"{path}: not text in {encoding or 'a known encoding'}. {_SAVE_AS}")
    if max(text.count("\n"), text.count("\r")) > MAX_ROWS:
        raise too_large(path, f"{MAX_ROWS:,} rows")
    if max(map(text.count, SEPARATORS)) > MAX_CELLS:
        raise too_large(path, f"{MAX_CELLS:,} cells")
    if encoding or str(used).lower().startswith("utf") or text.isascii():
        return text, ()
    # The remark shows letters and not words, since a word may be someone's name.
    letters = [letter for letter in dict.fromkeys(text) if not letter.isascii()]
    return text, (
        f"{path}: read as {used}, with the letters {' '.join(letters[:12])}. If these look "
        "wrong, name the code page with --encoding, or save the table as CSV (UTF-8).",
    )


def text_records(path: Path, text: str, separator: str) -> Iterator[Record]:
    """The records that hold something."""
    # The csv module's strict mode also rejects a space after a closing quote, so an unclosed
    # quote is instead caught swallowing a last line.
    lines = chain(io.StringIO(text, newline=""), ["\n", _END])
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for raw in reader:
            if raw == [_END]:
                return
            if raw and raw[-1].endswith(_END):
                break
            if any(cells := [_tidy(cell) for cell in raw]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Look for an unclosed quote.") from error
    raise InputError(f"{path}, line {line}: a quote is opened and never closed. Remove it.")


@contextmanager
def open_sheets(path: Path) -> Iterator[dict[str, Any]]:
    """A workbook's sheets by name, for `sheet_records`."""
    import openpyxl

    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and extensions, which hold no values
        try:
            # zipfile never unpacks more than the directory declares.
            if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > MAX_BYTES:
                raise too_large(path, f"{MAX_BYTES // 2**20} MiB once unpacked")
            with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
                yield {sheet.title: sheet for sheet in book.worksheets}
        except InputError, MemoryError:
            raise
        except Exception as error:  # openpyxl passes on whatever its parsers raise, lazily
            raise InputError(
                f"{path}: damaged, protected by a password or not an XLSX workbook. {_SAVE_AS}"
            ) from error


def sheet_records(path: Path, sheet: Any, header_row: int = MAX_ROWS) -> Iterator[Record]:
    """The rows that hold something. A merged cell counts in every row that it covers.

    Below `header_row` it also counts in every column, unless it is all that its row holds.
    """
    sheet.reset_dimensions()  # some programs declare a size that would cut rows off
    rows: Iterable[tuple[object, ...]] = sheet.iter_rows(values_only=True)
    starting, seen = _merged_cells(sheet), 0
    running: list[tuple[_Merged, str]] = []
    for number, values in enumerate(rows, start=1):
        if number > MAX_ROWS:
            raise too_large(path, f"{MAX_ROWS:,} rows")
        cells = ["" if value is None else _tidy(_shown(value)) for value in values]
        running = [(area, cell) for area, cell in running if area.last_row >= number]
        running += [(a, cells[a.first]) for a in starting.get(number, ()) if a.first < len(cells)]
        if filled := sum(map(bool, cells)):
            for area, cell in running:
                across = number > header_row and filled + len(running) > 2
                end = area.end if across else area.first + 1
                cells += [""] * (end - len(cells))
                cells[area.first : end] = [cell] * (end - area.first)
                seen += end - area.first
        check_cells(path, seen := seen + len(cells) + len(running))
        if filled:
            yield number, cells


def frame_records(frame: Any) -> Iterator[Record]:
    """Numbers a DataFrame's rows as its CSV file would. An index with a name is a column."""
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"A table is a file's path or a DataFrame, not a {type(frame).__name__}.")
    check_cells(Path("the DataFrame"), frame.size)
    if named := [name for name in frame.index.names if name is not None and name not in frame]:
        frame = frame.reset_index(named)
    rows = frame.astype(object).where(frame.notna(), "").itertuples(index=False, name=None)
    for line, values in enumerate(chain([frame.columns], rows), start=1):
        if any(cells := [_tidy(_shown(value)) for value in values]):
            yield line, cells


class _Merged(NamedTuple):
    """A merged cell. Its columns count from 0, and `end` lies one past the last."""

    first: int
    end: int
    last_row: int


def _merged_cells(sheet: Any) -> dict[int, list[_Merged]]:
    """Lists the merged cells by their first row."""
    from openpyxl.utils.cell import range_boundaries

    # A streamed sheet has no public list of these, and a loaded one needs far more memory.
    with sheet._get_source() as source:
        areas = _MERGED.findall(source.read())
    starting: dict[int, list[_Merged]] = {}
    for area in areas:
        left, top, right, bottom = range_boundaries(area.decode())
        starting.setdefault(top, []).append(_Merged(left - 1, right, bottom))
    return starting


def check_cells(path: Path, count: int) -> None:
    if count > MAX_CELLS:
        raise too_large(path, f"{MAX_CELLS:,} cells")


def _shown(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return str(value)


def _tidy(cell: str) -> str:
    cell = cell.strip()
    if not cell.isascii():
        cell = re.sub("[\u200b\u200e\u200f\u2060\ufeff]", "", cell).replace("\xa0", " ").strip()
        cell = unicodedata.normalize("NFC", cell)
    # ="007" is how exports keep spreadsheets from dropping the zeros.
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else unescaped(cell)


def too_large(path: Path, limit: str) -> InputError:
    return InputError(
        f"{path}: larger than the limit for a table, {limit}. "
        "Keep only the rows and columns that are needed."
    )
