"""Tables of parameter values, a row per case, and tables of positions."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from latentda.core.errors import InputError
from latentda.readers.names import key, split_unit
from latentda.readers.tables.columns import Table
from latentda.readers.tables.parsing import TableSource, read_table

RUN_NAMES = ("file", "filename", "file_name", "folder", "path", "name", "id", "sample", "member")
"""Headers that name the cases of a table with no case column."""


@dataclass(frozen=True, eq=False)
class ParameterTable:
    cases: tuple[str, ...] | None
    """None if no column names them."""
    values: dict[str, np.ndarray]
    source: str
    units: Mapping[str, str] = field(default_factory=dict)
    """Where a header gives one, as in 'density [kg/m3]'."""


def read_parameter_table(source: TableSource, wanted: Sequence[str] | None = None) -> ParameterTable:
    """Every column of numbers or, with `wanted`, those of them that are present, spelled as wanted."""
    run_names = [name for name in RUN_NAMES if name not in map(key, wanted or ())]
    table = read_table(source, wanted or (), run_names)
    case = table.role("case") or next(
        (h for name in run_names for h in table.headers if key(h) == name), None
    )
    headers = [header for header in table.headers if header != case and key(header) not in run_names]
    if wanted is None:
        columns = {split_unit(header)[0]: header for header in headers if not table.is_text(header)}
    else:
        columns = _match(table, headers, wanted)
    if not columns:
        what = "column of numbers" if wanted is None else f"column for any of {', '.join(wanted)}"
        raise table.lacks(what, "Give a column per parameter and a row per case.")
    return ParameterTable(
        cases=table.unique_labels(case) if case else None,
        values={name: table.numbers(header, required=True) for name, header in columns.items()},
        source=table.source,
        units={name: unit for name, header in columns.items() if (unit := split_unit(header)[1])},
    )


def read_positions(source: TableSource) -> np.ndarray:
    """The x, y and z columns that a table has, as (sensor, axis)."""
    return positions_in(read_table(source))


def positions_in(table: Table, required: np.ndarray | bool = True) -> np.ndarray:
    if not table.axes():
        raise table.lacks("x column", "Give positions under the headers x, y and, in 3-D, z.")
    return np.stack([table.numbers(header, required) for header in table.axes()], -1)


def _match(table: Table, headers: list[str], wanted: Sequence[str]) -> dict[str, str]:
    columns = {}
    for name in wanted:
        exact = [header for header in headers if name in (header, split_unit(header)[0])]
        found = exact or [h for h in headers if key(h) == key(name) and split_unit(h)[0] not in wanted]
        if len(found) > 1:
            raise InputError(f"{table.source}: '{found[0]}' and '{found[1]}' both give {name}. Remove one.")
        if found:
            columns[name] = found[0]
    spare = {key(header): header for header in headers if header not in columns.values()}
    for name in wanted:
        near = difflib.get_close_matches(key(name), spare, n=1, cutoff=0.75)
        near += [other for other in spare if other.startswith(f"{key(name)}_")]
        if name not in columns and near:
            raise InputError(
                f"{table.source}: column '{spare[near[0]]}' is not a parameter. "
                f"Rename it '{name}' or remove it."
            )
    return columns
