"""A table's columns as numbers or labels, with messages that point at the cell at fault."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from latentda.core.domain import AXES
from latentda.core.errors import InputError, abridged
from latentda.readers.names import case_label, find_role, key, split_unit

_GAP_WORDS = ("", "NaN", "-NaN", "NA", "N/A", "#N/A", "n.a.", "null", "None", "missing", "-", "--", "–", "—")
_GAP_ERRORS = ("#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?")
GAPS = sorted(
    {spelling for word in _GAP_WORDS + _GAP_ERRORS for spelling in (word, word.lower(), word.upper())}
)

_NUMBER = re.compile(r"[-+−]?(?:\d+(?:[.,'’ \xa0\u202f]\d{3})*(?:[.,]\d*)?|[.,]\d+)(?:[eEdD][-+−]?\d+)?")
_NOT_FINITE = re.compile(r"[-+]?(?:inf|infinity|nan(?:\(\w*\))?)|\*{3,}", re.IGNORECASE)
"""As C prints them, and the stars of a Fortran number that overflows its format."""
_GROUPED = r"[-+]?[1-9]\d{0,2}"


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def shows_decimal_comma(cell: str) -> bool:
    """True for 0,5 and 1.234,5, but not for 1,234."""
    return (
        is_number(cell)
        and cell.rfind(",") > cell.rfind(".")
        and not re.fullmatch(rf"{_GROUPED}(,\d{{3}})+", cell)
    )


@dataclass(frozen=True, eq=False)
class Table:
    cells: pd.DataFrame
    """Under the headers as written, indexed by line."""
    source: str
    decimal_comma: bool = False
    row: str = "line"
    row_labels: tuple[str, ...] | None = None
    """A first column without a header, as pandas writes its index, if it tells the rows apart."""

    @property
    def headers(self) -> list[str]:
        return list(dict.fromkeys(self.cells.columns))

    @property
    def lines(self) -> np.ndarray:
        return self.cells.index.to_numpy()

    def role(self, role: str) -> str | None:
        """The header of the case, time, x, y, z or sensor column."""
        header = find_role(role, self.headers)
        rivals = [
            name for name in self.headers if header and key(name) == key(header) and find_role(role, [name])
        ]
        if len(rivals) > 1:
            raise InputError(f"{self.source}: '{rivals[0]}' and '{rivals[1]}' both give {role}. Remove one.")
        return header

    def axes(self) -> list[str]:
        return [header for axis in AXES if (header := self.role(axis))]

    def error(self, index: int | np.integer, header: str, problem: str) -> InputError:
        return InputError(f"{self.source}, {self.row} {self.lines[index]}, column '{header}': {problem}")

    def lacks(self, what: str, mend: str) -> InputError:
        return InputError(f"{self.source} has no {what}; its columns are {abridged(self.headers)}. {mend}")

    def is_text(self, header: str) -> bool:
        """Whether a column holds words and no number at all, as one of notes does."""
        column = self._column(header)
        return column.dtype.kind not in "fiu" and not any(
            re.match(r"\W*\d", cell) and not re.match(r"\d+[-/:]\d+[-/:.]?\d", cell)
            for cell in map(str, column.dropna().unique())
        )

    def has_numbers(self, header: str) -> bool:
        return not self.is_text(header) and bool(self._column(header).notna().any())

    def floats(self, header: str) -> np.ndarray:
        """The column as a program wrote it, with its gaps and infinities."""
        column = self._column(header)
        return column.to_numpy(float, na_value=np.nan) if column.dtype.kind in "fiu" else self._parse(header)

    def numbers(self, header: str, required: np.ndarray | bool = False) -> np.ndarray:
        """The column as floats, NaN in its gaps. The `required` rows must have none."""
        values = self.floats(header)
        if np.isinf(values).any():
            raise self.error(np.isinf(values).argmax(), header, "infinite. Give a number or leave it empty.")
        if (gaps := np.isnan(values) & required).any():
            raise self.error(gaps.argmax(), header, "the value is missing. Fill it in or remove the row.")
        return values

    def labels(self, header: str, required: np.ndarray | bool = True) -> tuple[np.ndarray, np.ndarray]:
        """The distinct labels in order of appearance, and each row's index among them."""
        codes, spellings = pd.factorize(self._column(header))
        # A gap's code is -1, which picks the empty label at the end.
        merged, labels = pd.factorize(np.array([*map(case_label, spellings), ""], object))
        codes = merged[codes]
        if (gaps := (codes == merged[-1]) & required).any():
            raise self.error(gaps.argmax(), header, "the name is missing. Fill it in on every row.")
        return labels, codes

    def unique_labels(self, header: str) -> tuple[str, ...]:
        labels, codes = self.labels(header)
        if (repeats := pd.Series(codes).duplicated().to_numpy()).any():
            code = codes[repeats.argmax()]
            first = f"{self.row} {self.lines[(codes == code).argmax()]}"
            raise self.error(
                repeats.argmax(), header, f"'{labels[code]}' is also on {first}. Keep one of them."
            )
        return tuple(labels[codes])

    @cached_property
    def _name_counts(self) -> Counter[str]:
        return Counter(split_unit(header)[0] for header in self.cells.columns)

    def _column(self, header: str) -> pd.Series:
        if self._name_counts[split_unit(header)[0]] > 1:
            raise InputError(f"{self.source} has two columns named '{header}'. Rename or remove one.")
        return self.cells[header]

    def _parse(self, header: str) -> np.ndarray:
        """The slow way, for a column in which pandas met something other than plain numbers."""
        codes, cells = pd.factorize(self.cells[header])
        values = np.full(len(cells) + 1, np.nan)
        for code, cell in enumerate(cells):
            try:
                values[code] = cell if isinstance(cell, float) else self._number(str(cell).strip())
            except ValueError as error:
                raise self.error((codes == code).argmax(), header, f"'{str(cell)[:40]}' {error}") from None
        return values[codes]

    def _number(self, cell: str) -> float:
        if cell.lower() in GAPS:
            return np.nan
        if _NOT_FINITE.fullmatch(cell):
            return np.nan if "nan" in cell.lower() else np.inf
        cell = cell.removeprefix("'")  # a spreadsheet's mark for text
        if is_number(cell):
            cell = re.sub(r"['’\s]", "", cell).replace("−", "-").lower().replace("d", "e")
            if re.fullmatch(rf"{_GROUPED}[{'.' if self.decimal_comma else ','}]\d{{3}}", cell):
                raise ValueError(
                    "could hold a decimal mark or a thousands separator. Write it as 1234 or 1.2340."
                )
            if grouped := re.fullmatch(
                rf"{_GROUPED}([.,])\d{{3}}(?:\1\d{{3}})*(?:\1\d{{3}}|(?!\1)[.,]\d*)", cell
            ):
                cell = cell.replace(grouped[1], "")
            if cell.count(",") + cell.count(".") < 2:
                return float(cell.replace(",", "."))
        raise ValueError(
            "is not a number. Give a plain number in the simulation's units, or leave a gap empty."
        )
