"""Tables of parameter values, a row per case, and tables of positions."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from latentda.core.errors import InputError
from latentda.readers.names import key, split_unit
from latentda.readers.tables.columns import Table
from latentda.readers.tables.identifiers import case_header, label_headers, value_headers
from latentda.readers.tables.parsing import TableSource, read_table


@dataclass(frozen=True, eq=False)
class ParameterTable:
    cases: tuple[str, ...] | None
    """None if no column names them."""
    values: dict[str, np.ndarray]
    source: str
    units: Mapping[str, str] = field(default_factory=dict)
    """Where a header gives one, as in 'density [kg/m3]'."""
    row_labels: tuple[str, ...] | None = None
    """As in `Table`. They may name the cases, or only count the rows."""

    def __len__(self) -> int:
        return len(next(iter(self.values.values())))


def read_parameter_table(source: TableSource, wanted: Sequence[str] | None = None) -> ParameterTable:
    """Every column of numbers or, with `wanted`, those of them that are present, spelled as wanted."""
    table = read_table(source, wanted or (), label_headers(wanted or ()))
    case = case_header(table, wanted or ())
    headers = value_headers(table, wanted or ())
    if wanted is None:
        columns = {split_unit(header)[0]: header for header in headers if table.has_numbers(header)}
    else:
        columns = match_parameters(table, headers, wanted)
    if not columns:
        what = "column of numbers" if wanted is None else f"column for any of {', '.join(wanted)}"
        raise table.lacks(what, "Give a column per parameter and a row per case.")
    return ParameterTable(
        cases=table.unique_labels(case) if case else None,
        values={name: table.numbers(header, required=True) for name, header in columns.items()},
        source=table.source,
        units={name: unit for name, header in columns.items() if (unit := split_unit(header)[1])},
        row_labels=table.row_labels,
    )


def read_positions(source: TableSource) -> np.ndarray:
    """The x, y and z columns that a table has, as (sensor, axis)."""
    return positions_in(read_table(source))


def positions_in(table: Table, required: np.ndarray | bool = True) -> np.ndarray:
    if not table.axes():
        raise table.lacks("x column", "Give positions under the headers x, y and, in 3-D, z.")
    return np.stack([table.numbers(header, required) for header in table.axes()], -1)


def match_parameters(table: Table, headers: list[str], wanted: Sequence[str]) -> dict[str, str]:
    """The header of each `wanted` name that has one. A near miss is refused."""
    columns = {}
    for name in wanted:
        exact = [header for header in headers if name in (header, split_unit(header)[0])]
        found = exact or [h for h in headers if key(h) == key(name) and split_unit(h)[0] not in wanted]
        if len(found) > 1:
            raise InputError(f"{table.source}: '{found[0]}' and '{found[1]}' both give {name}. Remove one.")
        if found:
            columns[name] = found[0]
    spare = {key(header): header for header in headers if header not in columns.values()}
    for name in (name for name in wanted if name not in columns):
        near = difflib.get_close_matches(key(name), spare, n=1, cutoff=0.75)
        near += [other for other in spare if other.startswith(f"{key(name)}_")]
        if near:
            raise InputError(
                f"{table.source}: column '{spare[near[0]]}' is not a parameter. "
                f"Rename it '{name}' or remove it."
            )
    return columns
