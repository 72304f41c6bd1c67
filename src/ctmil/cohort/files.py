"""Table files as numbered records of text cells."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from ctmil.errors import InputError

MAX_BYTES = 256 * 2**20
MAX_ROWS = 10_000_000
MAX_COLUMNS = 16_384
MAX_CELLS = 50_000_000
SEPARATORS = ",;\t|"

Record = tuple[int, list[str]]
"""The line or spreadsheet row on which a record starts, and its cells."""

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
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


def read_text(path: Path) -> str:
    # A one-byte sample turns off the judging by language, which garbles valid UTF-8 in tables.
    decoded = from_bytes(path.read_bytes(), steps=1, chunk_size=1, cp_isolation=_ENCODINGS).best()
    if decoded is None or "\x00" in str(decoded):
        raise InputError(f"{path}: not text in a known encoding. {_SAVE_AS}")
    text = str(decoded).lstrip("\ufeff")
    if max(text.count("\n"), text.count("\r")) > MAX_ROWS:
        raise too_large(path, f"{MAX_ROWS:,} rows")
    if max(map(text.count, SEPARATORS)) > MAX_CELLS:
        raise too_large(path, f"{MAX_CELLS:,} cells")
    return text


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
        except (InputError, MemoryError):
            raise
        except Exception as error:  # openpyxl passes on whatever its parsers raise, lazily
            raise InputError(
                f"{path}: damaged, protected by a password or not an XLSX workbook. {_SAVE_AS}"
            ) from error


def sheet_records(path: Path, sheet: Any) -> Iterator[Record]:
    """The rows that hold something."""
    sheet.reset_dimensions()  # some programs declare a size that would cut rows off
    rows: Iterable[tuple[object, ...]] = sheet.iter_rows(values_only=True)
    seen = 0
    for number, values in enumerate(rows, start=1):
        seen += len(values)
        if number > MAX_ROWS:
            raise too_large(path, f"{MAX_ROWS:,} rows")
        check_cells(path, seen)
        if any(cells := ["" if value is None else _tidy(_shown(value)) for value in values]):
            yield number, cells


def check_cells(path: Path, count: int) -> None:
    if count > MAX_CELLS:
        raise too_large(path, f"{MAX_CELLS:,} cells")


def _shown(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def _tidy(cell: str) -> str:
    cell = cell.strip()
    if not cell.isascii():
        cell = re.sub("[\u200b\u200e\u200f\u2060\ufeff]", "", cell).replace("\xa0", " ").strip()
    # ="007" is how exports keep spreadsheets from dropping the zeros.
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell


def too_large(path: Path, limit: str) -> InputError:
    return InputError(
        f"{path}: larger than the limit for a table, {limit}. "
        "Keep only the rows and columns that are needed."
    )
