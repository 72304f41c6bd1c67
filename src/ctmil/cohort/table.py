"""CSV, TSV and XLSX files as named columns of text, wherever the header lies."""

import re
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from os import PathLike
from pathlib import Path

import pandas as pd

from ctmil.cohort import files
from ctmil.cohort.files import Record
from ctmil.errors import InputError, nearest
from ctmil.wording import quoted

type TableLike = str | Path | pd.DataFrame

_HEAD_RECORDS = 60
_HEAD_CHARACTERS = 2**20


def column_key(name: str) -> str:
    """A column name without the letter case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


@dataclass(frozen=True)
class TextTable:
    """Cells without their surrounding spaces, by column. An empty cell is ""."""

    path: Path
    cells: Mapping[str, Sequence[str]]
    lines: Sequence[int]
    """Each row's line in the file, or its row in the spreadsheet."""
    repeated: frozenset[str] = frozenset()
    """Names that head several columns with different contents. `cells` has the first."""
    notes: tuple[str, ...] = ()

    def find(self, *names: str) -> str | None:
        """The table's spelling of the first of these columns that it has."""
        for name in names:
            alike = [column for column in self.cells if column_key(column) == column_key(name)]
            if name in alike:
                alike = [name]
            if len(alike) > 1 or self.repeated.intersection(alike):
                raise InputError(f"{self.path}: several columns are named {name!r}. Rename one.")
            if alike:
                return alike[0]
        return None

    def require(self, name: str, option: str | None = None) -> str:
        """Like `find`, but a missing column is refused with the nearest name."""
        if (column := self.find(name)) is None:
            wanted = f"{name!r} ({option})" if option else repr(name)
            raise InputError(f"{self.path}: no column {wanted}. {nearest(name, self.cells)}")
        return column

    def __getitem__(self, name: str) -> Sequence[str]:
        return self.cells[self.require(name)]

    def __len__(self) -> int:
        return len(self.lines)


def read_table(
    path: TableLike,
    *,
    sheet: str | None = None,
    encoding: str | None = None,
    expected: Iterable[str] = (),
    sheet_option: str = "--sheet",
) -> TextTable:
    """Reads a table. Column names that are `expected` point out its header, separator and sheet.

    None of them has to be present: ask the result with `find` or `require`.
    """
    if not isinstance(path, str | PathLike):
        return _collect(Path("the DataFrame"), files.frame_records(path), None)
    path, keys = Path(path), {column_key(name) for name in expected}
    try:
        files.check_file(path)
        if path.suffix.lower() in {".xlsx", ".xlsm"} or zipfile.is_zipfile(path):
            return _read_workbook(path, sheet, keys, sheet_option)
        if sheet is not None:
            raise InputError(f"{path}: only an XLSX workbook has sheets. Leave out {sheet_option}.")
        text, notes = files.read_text(path, encoding)
        return replace(_read_delimited(path, text, keys), notes=notes)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check that it can be opened.") from error


@dataclass(frozen=True, order=True)
class _Header:
    """The likeliest header among some records. A better one compares greater."""

    matches: int
    rows_alike: int
    width: int
    index: int


def _find_header(head: Sequence[Record], keys: set[str]) -> _Header:
    if not head:
        return _Header(0, 0, 0, 0)
    matches = [len(keys.intersection(map(column_key, cells))) for _, cells in head]
    filled = [sum(map(bool, cells)) for _, cells in head]
    usual = Counter(filled).most_common(1)[0][0]
    # A title has fewer cells than the rows below it, even where it holds a column's name.
    index = max(range(len(head)), key=lambda i: (filled[i] > 1, matches[i], filled[i] >= usual, -i))
    # Under a row of group headings, merged cells repeat the other headings in a fuller row.
    below = index + 1
    if below < len(head) and matches[below] == matches[index] > 0 and filled[below] > filled[index]:
        index = below
    width = len(head[index][1])
    alike = sum(len(cells) == width for _, cells in head[index:]) if width > 1 else 0
    return _Header(matches[index], alike, width, index)


def _read_delimited(path: Path, text: str, keys: set[str]) -> TextTable:
    headers = {}
    for separator in files.SEPARATORS:
        head: list[Record] = []
        with suppress(InputError):  # a wrong separator, or the cut, can leave a quote open
            records = files.text_records(path, text[:_HEAD_CHARACTERS], separator)
            head.extend(islice(records, _HEAD_RECORDS))
        headers[separator] = _find_header(head, keys)
    separator = max(headers, key=headers.__getitem__)
    records = files.text_records(path, text, separator)
    return _collect(path, islice(records, headers[separator].index, None), separator)


def _read_workbook(path: Path, name: str | None, keys: set[str], option: str) -> TextTable:
    with files.open_sheets(path) as sheets:
        if name is None:
            titles = [title for title in sheets if sheets[title].sheet_state == "visible"]
        elif not (titles := [title for title in sheets if column_key(title) == column_key(name)]):
            raise InputError(f"{path}: no sheet {name!r} ({option}). {nearest(name, sheets)}")
        elif name in titles:
            titles = [name]
        heads = {
            title: list(islice(files.sheet_records(path, sheets[title]), _HEAD_RECORDS))
            for title in titles
        }
        headers = {title: _find_header(head, keys) for title, head in heads.items() if head}
        fit = {title: (header.matches, header.width > 1) for title, header in headers.items()}
        best = [title for title in fit if fit[title] == max(fit.values())]
        if not best:
            raise _empty(path)
        if len(best) > 1:
            raise InputError(
                f"{path}: the table could be on any of the sheets {quoted(best)}. "
                f"Choose one with {option}."
            )
        index = headers[best[0]].index
        records = files.sheet_records(path, sheets[best[0]], header_row=heads[best[0]][index][0])
        return _collect(path, islice(records, index, None), None)


def _collect(path: Path, records: Iterator[Record], separator: str | None) -> TextTable:
    """The columns under the first record."""
    _, header = next(records, (0, []))
    if len(header) > files.MAX_COLUMNS:
        raise files.too_large(path, f"{files.MAX_COLUMNS:,} columns")
    named = [(index, " ".join(name.split())) for index, name in enumerate(header) if name]
    columns: list[list[str]] = [[] for _ in named]
    lines: list[int] = []
    for line, cells in records:
        if cells == header:  # tables pasted one below another
            continue
        if separator is not None and any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {line}: {len(cells)} cells under a header of {len(header)}. "
                f"Name every column, and put quotes around a cell that holds {separator!r}."
            )
        cells += [""] * (len(header) - len(cells))
        for column, (index, _) in zip(columns, named, strict=True):
            column.append(cells[index])
        lines.append(line)
        files.check_cells(path, len(lines) * len(header))
    if not lines:
        raise _empty(path)
    by_name: dict[str, list[str]] = {}
    repeated = set()
    for column, (_, name) in zip(columns, named, strict=True):
        if by_name.setdefault(name, column) != column:
            repeated.add(name)
    return TextTable(path, by_name, lines, frozenset(repeated))


def _empty(path: Path) -> InputError:
    return InputError(f"{path}: no rows under a header. A table needs a row of column names first.")
