"""Finding a table's delimiter and its header among its first lines."""

import csv
import re
from collections.abc import Collection
from statistics import mode

from latentda.core.errors import InputError
from latentda.readers.names import key
from latentda.readers.tables.columns import is_number

MAX_COLUMNS = 20_000
DELIMITERS = ("\t", ";", "|", ",", " ")
_COMMENT = re.compile(r"^\s*[#%]+ *")
_WORD = re.compile(r'"([^"]*)"|([^\s\[(]*\w\s*[\[(][^\[\]()]*[\])](?!\S)|\S+)')
"""A cell among spaces. A unit in brackets belongs to the name before it."""


class EmptyTableError(InputError):
    """A table without values, as a run leaves that crashed at its start."""


def split_line(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        return [quoted or bare for quoted, bare in _WORD.findall(line)]
    if '"' in line and delimiter in line:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    return [cell.strip().strip('"') for cell in line.split(delimiter)] if line else []


def header_score(row: list[str], hints: Collection[str]) -> tuple[int, int]:
    """The header has the most expected names or, failing any, the most text."""
    words = [cell for cell in row if cell and not is_number(cell)]
    matches = len({key(word) for word in words}.intersection(hints))
    return matches, sum(map(bool, row)) if matches else len(words)


def find_header(head: list[str], source: str, hints: Collection[str]) -> tuple[str, int, list[list[str]]]:
    """The delimiter, the header's index, and `head` as cells."""
    commented = [_COMMENT.match(line) is not None for line in head]
    head = [_COMMENT.sub("", line) for line in head]
    splits = {delimiter: [split_line(line, delimiter) for line in head] for delimiter in DELIMITERS}
    if max(len(row) for rows in splits.values() for row in rows) > MAX_COLUMNS:
        raise InputError(f"{source} has over {MAX_COLUMNS:,} columns, the limit. Give a row per reading.")
    delimiter = _choose_delimiter(splits, source, hints)
    rows = splits[delimiter]
    data = [
        row for row, comment in zip(rows, commented, strict=True) if not comment and any(map(is_number, row))
    ]
    width = mode(map(len, data[::-1])) if data else 0
    if delimiter in " \t" and width > 1:
        rows = [_as_names(line, row, width) for line, row in zip(head, rows, strict=True)]

    def rank(index: int) -> tuple[int, bool, int]:
        matches, text = header_score(rows[index], hints)
        # Spaces part a title into more words than the header has.
        return matches, delimiter == " " and text == len(rows[index]) == width, text

    start = max(range(len(rows)), key=rank)
    if header_score(rows[start], hints) == (0, 0):
        raise InputError(f"{source} has no header. Add a first line that names the columns.")
    if "=" in rows[start]:
        raise InputError(
            f"{source} is neither a table nor lines of name = number. Give one value on each line."
        )
    if len(rows[start]) == 1:  # any comma in a lone column is a decimal comma
        return "\t", start, splits["\t"]
    return delimiter, start, rows


def _choose_delimiter(splits: dict[str, list[list[str]]], source: str, hints: Collection[str]) -> str:
    counts = {d: [sum(map(is_number, row)) for row in rows] for d, rows in splits.items()}
    if not any(map(any, counts.values())):
        raise EmptyTableError(f"{source} holds no numbers. It needs a header and at least one row of values.")

    def rank(delimiter: str) -> tuple[bool, int, int]:
        rows = splits[delimiter]
        named, width = max(header_score(row, hints) for row in rows)
        parts_numbers = any(
            count and len(row) > 1 for count, row in zip(counts[delimiter], rows, strict=True)
        )
        # Spaces also part the words of a title and the thousands of a number, so they come last.
        return parts_numbers and width > 1 and delimiter != " ", sum(counts[delimiter]), named

    return max(DELIMITERS, key=rank)


def _as_names(line: str, row: list[str], width: int) -> list[str]:
    """A header written as a list, with commas, above rows that blanks part."""
    names = split_line(line, ",")
    return names if len(names) == width and not any(map(is_number, [*row, *names])) else row
