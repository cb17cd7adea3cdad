"""From the rows of tables to runs: each column becomes a field, a series or a number, by how it varies."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from latentda.core.domain import NOWHERE, Domain
from latentda.core.errors import InputError
from latentda.core.snapshots import Snapshots
from latentda.readers.fields.points import place_points, varying_axes
from latentda.readers.names import require_one_unit
from latentda.readers.runs import check_run_size, usual_names
from latentda.readers.tables.rows import Rows


@dataclass(frozen=True, eq=False)
class _Sorted:
    """The rows of all tables, by run and time. A frame is the rows of one run at one time."""

    run: np.ndarray
    times: np.ndarray
    order: np.ndarray
    """The place of each row among those of the tables, end to end."""
    starts: np.ndarray
    """The first row of each frame."""
    tables: Sequence[Rows]

    def gather(self, columns_of_tables: Sequence[dict[str, np.ndarray]], names: Sequence[str]) -> np.ndarray:
        """(row, name), NaN where a table lacks the column."""
        values = np.full((len(names), len(self.order)), np.nan)
        ends = np.cumsum([len(rows.run) for rows in self.tables])
        for columns, end in zip(columns_of_tables, ends, strict=True):
            for index, name in enumerate(names):
                if name in columns:
                    values[index, end - len(columns[name]) : end] = columns[name]
        return values.T[self.order]

    def place_of(self, row: int | np.integer) -> str:
        """The file and line of a row, for a message."""
        index = int(self.order[row])
        for rows in self.tables:
            if index < len(rows.run):
                break
            index -= len(rows.run)
        return f"{rows.source}, line {rows.lines[index]}"


def runs_from_rows(tables: Sequence[Rows], cases: Sequence[str], source: str, single_run: bool) -> Snapshots:
    """A `single_run` cannot show that a column never varies, so there each is of the fullest kind."""
    rows, first = _sort(tables), tables[0]
    names = np.array(usual_names(table.outputs for table in tables), object)
    values = rows.gather([table.outputs for table in tables], list(names))
    frames, is_field = _collapse(values, rows.starts)
    if first.points is None and is_field.any():
        raise _repeat_error(rows, values[:, is_field.argmax()], names[is_field.argmax()])
    is_field |= single_run and first.points is not None

    run_starts = np.flatnonzero(np.diff(rows.run[rows.starts], prepend=-1))
    constants, is_series = _collapse(frames, run_starts)
    is_series = (is_series | (single_run and first.times is not None)) & ~is_field
    is_number = ~is_series & ~is_field
    named = np.concatenate([frames[:, is_series], constants[:, is_number][rows.run[rows.starts]]], 1)
    domain, fields = _place_fields(rows, values[:, is_field])
    cuts = run_starts[1:]
    steady = first.times is None or is_number.all()
    if steady:
        named, fields, cuts = named[run_starts], fields[run_starts], np.arange(1, len(cases))
    return Snapshots(
        cases=tuple(cases),
        fields=tuple(names[is_field]),
        domain=domain,
        parameters=_parameters(rows, run_starts, cases),
        times=None if steady else tuple(np.split(rows.times[rows.starts], cuts)),
        read_run=np.split(fields, cuts).__getitem__,
        units={name: unit for table in tables for name, unit in table.units.items()},
        source=source,
        series=tuple(names[is_series]),
        numbers=tuple(names[is_number]),
        named_values=np.split(named, cuts) if named.size else (),
    )


def _sort(tables: Sequence[Rows]) -> _Sorted:
    first = tables[0]
    for other in tables[1:]:
        if first.coordinates != other.coordinates:
            raise InputError(
                f"{first.source} and {other.source} differ in their columns of time or position. "
                "Save all runs alike."
            )
        require_one_unit(first.units, first.source, other.units, other.source)
    offsets = np.cumsum([0, *(table.run_count for table in tables)])
    run = np.concatenate([table.run + offset for table, offset in zip(tables, offsets, strict=False)])
    times = np.concatenate([np.zeros(len(t.run)) if t.times is None else t.times for t in tables])
    order = np.lexsort([times, run])
    run, times = run[order], times[order]
    starts = np.flatnonzero((np.diff(run, prepend=-1) != 0) | (np.diff(times, prepend=np.nan) != 0))
    return _Sorted(run, times, order, starts, tables)


def _collapse(values: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A value for each group of rows, gaps aside, and whether each column varies within some group."""
    if len(starts) == len(values):
        return values, np.zeros(values.shape[1], bool)
    low, high = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
    return high, np.asarray((low < high).any(0))


def _first_conflict(values: np.ndarray, starts: np.ndarray) -> np.integer:
    """The first row whose value is not that of all rows in its group."""
    lows = np.repeat(np.fmin.reduceat(values, starts), np.diff(starts, append=len(values)))
    return (values > lows).argmax()


def _repeat_error(rows: _Sorted, values: np.ndarray, name: str) -> InputError:
    row = _first_conflict(values, rows.starts)
    if rows.tables[0].times is None:
        return InputError(
            f"{rows.place_of(row)}: this run has another row with another {name}, and no time or x tells "
            "them apart. Name that column, as in data.dimensions='{time:day}', or add a case column."
        )
    return InputError(
        f"{rows.place_of(row)}: this run has two values of {name} at time {rows.times[row]:g}. Remove one, "
        "as after a restart, or add a case column that tells the runs apart."
    )


def _parameters(rows: _Sorted, run_starts: np.ndarray, cases: Sequence[str]) -> dict[str, np.ndarray]:
    names = usual_names(table.parameters for table in rows.tables)
    values, starts = rows.gather([table.parameters for table in rows.tables], names), rows.starts[run_starts]
    constants, varies = _collapse(values, starts)
    if varies.any():
        row = _first_conflict(values[:, varies.argmax()], starts)
        raise InputError(
            f"{rows.place_of(row)}: parameter {names[varies.argmax()]} changes within run "
            f"'{cases[rows.run[row]]}'. Give it one value in each run."
        )
    return dict(zip(names, constants.T.copy(), strict=True))


def _place_fields(rows: _Sorted, values: np.ndarray) -> tuple[Domain, np.ndarray]:
    """The domain, and the fields as (frame, field, point)."""
    if not values.size:
        return NOWHERE, np.zeros((len(rows.starts), 0, 0), "f4")
    places = np.concatenate([table.points for table in rows.tables if table.points is not None])[rows.order]
    points, point = np.unique(places, axis=0, return_inverse=True)
    sizes = np.diff(rows.starts, append=len(values))
    frame = np.repeat(np.arange(len(sizes)), sizes)
    distinct = np.bincount(np.unique(frame * len(points) + point) // len(points))
    if (faulty := (sizes != len(points)) | (distinct != len(points))).any():
        first = faulty.argmax()
        raise InputError(
            f"{rows.place_of(rows.starts[first])}: this run and time has {sizes[first]} rows at "
            f"{distinct[first]} of the {len(points)} points. Give every run and time one row for each "
            "point, with NaN in solid cells."
        )
    check_run_size(rows.tables[0].source, [np.bincount(rows.run).max(), values.shape[1]])
    placement = place_points(points[:, varying_axes(points)])
    fields = np.empty((len(sizes), values.shape[1], len(points)), "f4")
    with np.errstate(over="ignore"):
        fields[frame, :, point] = values
    return placement.domain, placement.arrange(fields)
