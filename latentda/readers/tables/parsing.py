"""The one reader of tables: CSV, TSV, Excel and data frames, as people and spreadsheets save them."""

import io
import os
import re
import zipfile
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from latentda.core.errors import InputError, require_known
from latentda.readers.files import reading, require_path
from latentda.readers.names import ALIASES, WORKBOOK, case_label, key, split_unit
from latentda.readers.tables.columns import GAPS, Table, is_number, shows_decimal_comma
from latentda.readers.tables.header import EmptyTableError, find_header, header_score, split_line

TableSource: TypeAlias = str | os.PathLike[str] | pd.DataFrame

MAX_BYTES = 2**30
HEAD_LINES = 200
_SYMBOL = r"(?:[kMcmµμun°]?(?:m|s|g|Pa|K|C|N|W|J|V|Hz|l|L|bar|mol|rad)|sec|min|h|deg|1)(?:\^?-?\d|[²³])?"
UNIT = re.compile(rf"[\[(].*[\])]|[-%]?|{_SYMBOL}(?:[ /.*·]{_SYMBOL})*", re.IGNORECASE)


def read_table(source: TableSource, expected: Iterable[str] = (), labels: Iterable[str] = ()) -> Table:
    """`expected` names tell the header from a title. Columns named in `labels` stay text, as cases do."""
    if isinstance(source, pd.DataFrame):
        return _from_frame(source)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"A table is a file's path or a data frame, not a {type(source).__name__}.")
    labels = {*ALIASES["case"], *ALIASES["sensor"], *labels}
    hints = {key(name) for name in expected}.union(labels, *ALIASES.values())
    name = os.fspath(source)
    if workbook := WORKBOOK.fullmatch(name):
        return _parse(_sheet_as_text(Path(workbook[1]).expanduser(), workbook[2], hints), name, hints, labels)
    with reading(name, "a table"):
        return _parse(read_text(Path(name).expanduser()), name, hints, labels)


def read_text(path: Path) -> str:
    require_path(path)
    _check_size(path, path.stat().st_size)
    with reading(path, "a table"):
        try:
            text = path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or as .xlsx.") from error
    if "\0" in text:
        raise InputError(f"{path} is damaged or is not UTF-8 text. Save it as 'CSV UTF-8' or as .xlsx.")
    return text


def _from_frame(given: pd.DataFrame) -> Table:
    if given.empty:
        raise EmptyTableError("The data frame is empty. Give it at least one row of values.")
    in_index = [name for name in given.index.names if name is not None and name not in given.columns]
    frame = (given.reset_index(in_index) if in_index else given).reset_index(drop=True)
    frame.index += 1
    frame = _with_indexed_names(frame.rename(columns=lambda name: str(name).strip()))
    return Table(
        frame, "the data frame", row="row", row_labels=None if in_index else _row_labels(given.index)
    )


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{path} holds over {MAX_BYTES:,} bytes, the limit for a table. Split it, or use NetCDF."
        )


def _sheet_as_text(path: Path, sheet: str | None, hints: Collection[str]) -> str:
    require_path(path)
    with reading(path, "an Excel workbook"):
        with zipfile.ZipFile(path) as archive:
            _check_size(path, sum(member.file_size for member in archive.infolist()))
        sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, keep_default_na=False)
    if sheet is None:
        heads = {name: cells.head(HEAD_LINES).map(str).to_numpy().tolist() for name, cells in sheets.items()}
        scores = {
            name: max((header_score(row, hints)[0] for row in rows), default=-1)
            for name, rows in heads.items()
        }
        sheet, *rivals = (name for name, score in scores.items() if score == max(scores.values()))
        if rivals:
            raise InputError(
                f"{path}: sheets '{sheet}' and '{rivals[0]}' could both be meant. Write {path}:{sheet}"
            )
    require_known("sheet", [sheet], sheets, str(path))
    return sheets[sheet].to_csv(sep="\t", header=False, index=False, lineterminator="\n")


def _parse(text: str, source: str, hints: Collection[str], labels: Collection[str]) -> Table:
    head = [line.rstrip("\n") for _, line in zip(range(HEAD_LINES), io.StringIO(text[: 2**20]), strict=False)]
    delimiter, start, rows = find_header(head or [""], source, hints)
    header, start = rows[start], start + 1
    if start < len(rows) and not any(map(is_number, rows[start])) and all(map(UNIT.fullmatch, rows[start])):
        start += 1
    comma = any(shows_decimal_comma(cell) for row in rows[start:] for cell in row)

    body = "".join(text.split("\n", start)[start:])
    if "#" in body or "```" in body:
        body = re.sub(r"(?m)^(?:#(?: .*)?|```)$", "", body)
    last = body[body.rfind("\n") + 1 :]
    if (
        last.strip()
        and len(split_line(last, delimiter)) < len(header)
        and re.match(r"[^A-Za-z]*$|.*\d$", last)
    ):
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
        raise EmptyTableError(f"{source} has no rows below its header. Add at least one.")
    row_labels = None if header[0] else _row_labels(frame.iloc[:, 0])
    return Table(_with_indexed_names(frame.loc[:, frame.columns != ""]), source, comma, row_labels=row_labels)


def _row_labels(column: pd.Series | pd.Index) -> tuple[str, ...] | None:
    return tuple(map(case_label, column)) if column.is_unique else None


def _with_indexed_names(frame: pd.DataFrame) -> pd.DataFrame:
    """k(1) beside k(2) as k_1 and k_2, since those brackets hold no unit."""
    parts = [split_unit(header) for header in frame.columns]
    counts = Counter(name for name, inside in parts if inside.isdecimal())
    headers = [
        f"{name}_{inside}" if counts[name] > 1 and inside.isdecimal() else header
        for header, (name, inside) in zip(frame.columns, parts, strict=True)
    ]
    return frame.set_axis(headers, axis=1)
