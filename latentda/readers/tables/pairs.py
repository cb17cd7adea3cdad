"""A file of results with one name and one value on each line."""

import re
from dataclasses import replace
from pathlib import Path

import pandas as pd

from latentda.core.errors import InputError
from latentda.readers.names import split_unit
from latentda.readers.tables.columns import Table, is_number, shows_decimal_comma
from latentda.readers.tables.parsing import read_text

_PAIR = re.compile(r'"?([^\W\d][^=:,;\t"]*?)"?(?:\s*[=:,;\t]\s*|\s+)"?([^\s=:;"]*?)"?[,;]?')
_WITH_UNIT = re.compile(r"([^\W\d][^=:]*?)\s*[=:]\s*(\S*\d\.?)\s+[\[(]?([^\s\d=:][^=:]*?)[\])]?")
_NUMERAL = re.compile(r'(?:^|[\s=:,;|"])\W*\d')
"""A word that starts as a number does, so that a mistyped value is not taken for a remark."""
_FAILED = re.compile(r"[-+]?(?:nan|inf|infinity)|\*+", re.IGNORECASE)


def read_pairs(path: Path) -> Table | None:
    """Lines of `name value`, `name = value` or `name,value` as one row, or None for any other file."""
    lines = (line.partition("#")[0].strip() for line in read_text(path).splitlines())
    pairs: list[tuple[str, str]] = []
    remarks = []
    for line in filter(None, lines):
        stated = _WITH_UNIT.fullmatch(line)
        match = _PAIR.fullmatch(f"{stated[1]} [{stated[3]}] = {stated[2]}" if stated else line)
        if match and _is_value(match[2]) and not any(map(is_number, split_unit(match[1])[0].split())):
            pairs.append((match[1].strip(), match[2]))
        elif _NUMERAL.search(line):
            return None
        else:
            remarks.append(line)
    # Under a header such as status,peak, the line ok,3.2 is a row.
    if not pairs or (len(pairs) == 1 and remarks and not remarks[0].lower().endswith("value")):
        return None
    names, values = zip(*pairs, strict=True)
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise InputError(f"{path} gives '{twice}' twice. Keep one, or write a table with a time column.")
    cells = pd.DataFrame([values], columns=list(names), index=[1], dtype=object)
    text = Table(cells, str(path), any(map(shows_decimal_comma, values)), row="row")
    return replace(text, cells=pd.DataFrame({name: text.floats(name) for name in names}, index=[1]))


def _is_value(cell: str) -> bool:
    return is_number(cell) or _FAILED.fullmatch(cell) is not None
