"""The one reader of tables: CSV, TSV, Excel and data frames, as people and spreadsheets save them."""

import csv
import io
import os
import re
import zipfile
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from latentda.core.errors import InputError, require_known
from latentda.readers.files import reading, require_path
from latentda.readers.names import ALIASES, key
from latentda.readers.tables.columns import GAPS, Table, is_number, shows_decimal_comma

TableSource: TypeAlias = str | os.PathLike[str] | pd.DataFrame

MAX_BYTES = 2**30
MAX_COLUMNS = 20_000
HEAD_LINES = 200
DELIMITERS = ("\t", ";", "|", ",", " ")
_SYMBOL = r"(?:[kMcmµμun°]?(?:m|s|g|Pa|K|C|N|W|J|V|Hz|l|L|bar|mol|rad)|sec|min|h|deg|1)(?:\^?-?\d|[²³])?"
UNIT = re.compile(rf"[\[(].*[\])]|[-%]?|{_SYMBOL}(?:[ /.*·]{_SYMBOL})*", re.IGNORECASE)


def read_table(source: TableSource, expected: Iterable[str] = (), labels: Iterable[str] = ()) -> Table:
    """`expected` names tell the header from a title. Columns named in `labels` stay text, as cases do."""
    if isinstance(source, pd.DataFrame):
        frame = source.reset_index(drop=not any(source.index.names))
        frame.index += 1
        return Table(frame.rename(columns=lambda name: str(name).strip()), "the data frame", row="row")

    if not isinstance(source, str | os.PathLike):
        raise InputError(f"A table is a file's path or a data frame, not a {type(source).__name__}.")
    labels = {*ALIASES["case"], *ALIASES["sensor"], *labels}
    hints = {key(name) for name in expected}.union(labels, *ALIASES.values())
    name = os.fspath(source)
    workbook = re.fullmatch(r"(.*\.xls[xm])(?::(.+))?", name, re.IGNORECASE)
    path = Path(workbook[1] if workbook else name).expanduser()
    require_path(path)
    _check_size(path, path.stat().st_size)
    if workbook:
        return _parse(_sheet_as_text(path, workbook[2], hints), name, hints, labels)
    with reading(name, "a table"):
        try:
            text = path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or as .xlsx.") from error
    if "\0" in text:
        raise InputError(f"{path} is damaged or is not UTF-8 text. Save it as 'CSV UTF-8' or as .xlsx.")
    with reading(name, "a table"):
        return _parse(text, name, hints, labels)


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{path} holds over {MAX_BYTES:,} bytes, the limit for a table. Split it, or use NetCDF."
        )


def _sheet_as_text(path: Path, sheet: str | None, hints: Collection[str]) -> str:
    with reading(path, "an Excel workbook"):
        with zipfile.ZipFile(path) as archive:
            _check_size(path, sum(member.file_size for member in archive.infolist()))
        sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, keep_default_na=False)
    if sheet is None:
        heads = {name: cells.head(HEAD_LINES).map(str).to_numpy().tolist() for name, cells in sheets.items()}
        scores = {
            name: max((_header_score(row, hints)[0] for row in rows), default=-1)
            for name, rows in heads.items()
        }
        sheet, *rivals = (name for name, score in scores.items() if score == max(scores.values()))
        if rivals:
            raise InputError(
                f"{path}: sheets '{sheet}' and '{rivals[0]}' could both be meant. Write {path}:{sheet}"
            )
    require_known("sheet", [sheet], sheets, str(path))
    return sheets[sheet].to_csv(sep="\t", header=False, index=False, lineterminator="\n")


def _split(line: str, delimiter: str) -> list[str]:
    line = line.strip() if delimiter == " " else line
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def _header_score(row: list[str], hints: Collection[str]) -> tuple[int, int]:
    """The header has the most expected names or, failing any, the most text."""
    matches = len({key(cell) for cell in row}.intersection(hints))
    return matches, sum(bool(cell) and (matches > 0 or not is_number(cell)) for cell in row)


def _find_header(head: list[str], source: str, hints: Collection[str]) -> tuple[str, int, list[list[str]]]:
    """The delimiter, the header's index, and `head` as cells."""
    head = [re.sub(r"^\s*[#%]+ *", "", line) for line in head]
    splits = {delimiter: [_split(line, delimiter) for line in head] for delimiter in DELIMITERS}
    if max(len(row) for rows in splits.values() for row in rows) > MAX_COLUMNS:
        raise InputError(f"{source} has over {MAX_COLUMNS:,} columns, the limit. Give a row per reading.")
    numbers = {d: sum(is_number(cell) for row in rows for cell in row) for d, rows in splits.items()}
    if not any(numbers.values()):
        raise InputError(f"{source} holds no numbers. It needs a header and at least one row of values.")

    def rank(delimiter: str) -> tuple[bool, int, int]:
        named, width = max(_header_score(row, hints) for row in splits[delimiter])
        # Spaces also part the words of a title and the thousands of a number, so they come last.
        return numbers[delimiter] > 0 and width > 1 and delimiter != " ", numbers[delimiter], named

    delimiter = max(DELIMITERS, key=rank)
    rows = splits[delimiter]
    start = max(range(len(rows)), key=lambda index: _header_score(rows[index], hints))
    if _header_score(rows[start], hints) == (0, 0):
        raise InputError(f"{source} has no header. Add a first line that names the columns.")
    if len(rows[start]) == 1:  # any comma in a lone column is a decimal comma
        delimiter = "\t"
    return delimiter, start, splits[delimiter]


def _parse(text: str, source: str, hints: Collection[str], labels: Collection[str]) -> Table:
    head = [line.rstrip("\n") for _, line in zip(range(HEAD_LINES), io.StringIO(text[: 2**20]), strict=False)]
    delimiter, start, rows = _find_header(head or [""], source, hints)
    header, start = rows[start], start + 1
    if start < len(rows) and not any(map(is_number, rows[start])) and all(map(UNIT.fullmatch, rows[start])):
        start += 1
    comma = any(shows_decimal_comma(cell) for row in rows[start:] for cell in row)

    body = "".join(text.split("\n", start)[start:])
    if "#" in body:
        body = re.sub(r"(?m)^#(?: .*)?$", "", body)
    last = body[body.rfind("\n") + 1 :]
    if last.strip() and len(_split(last, delimiter)) < len(header) and re.match(r"[^A-Za-z]*$|.*\d$", last):
        line = text.count("\n") + 1
        raise InputError(f"{source}, line {line}: the file ends in mid-row. Complete or remove that line.")

    # An empty first row fixes the width, so that pandas takes no longer row's first cell for an index.
    width = max(map(len, [header, *rows[start:]])) + 1
    frame = pd.read_csv(
        io.BytesIO(("\n" * start + body).encode()),
        sep=r"\s+" if delimiter == " " else delimiter,
        decimal="," if comma and delimiter != "," else ".",
        names=range(width),
        dtype={index: str for index, name in enumerate(header) if key(name) in labels},
        na_values={
            i: [""] if key(name) in labels else GAPS
            for i, name in enumerate([*header, *[""] * width][:width])
        },
        keep_default_na=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        low_memory=False,
    ).dropna(how="all")
    frame.index += 1
    if (excess := frame.iloc[:, len(header) :].notna().any(axis=1)).any():
        raise InputError(
            f"{source}, line {excess.idxmax()}: more cells than the header's {len(header)}. "
            "Name every column and, with decimal commas, part the columns with semicolons."
        )
    frame = frame.iloc[:, : len(header)].set_axis(header, axis=1)
    if delimiter == " ":
        for line, cells in enumerate(body.split("\n"), start + 1):
            if 0 < len(cells.split()) < len(header):
                raise InputError(f"{source}, line {line}: a cell is missing. Write NaN in its place.")
    if not any(dtype.kind in "fi" for dtype in frame.dtypes):  # joined files repeat their header
        frame = frame[~(frame.astype(str) == np.array(header)).all(axis=1)]
    if len(frame) > 1 and any(
        str(cell).strip(" :").lower() in ("total", "sum") for cell in frame.iloc[-1, :2]
    ):
        frame = frame.iloc[:-1]
    if frame.empty:
        raise InputError(f"{source} has no rows below its header. Add at least one.")
    return Table(frame.loc[:, frame.columns != ""], source, comma)
