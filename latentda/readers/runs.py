"""Joining runs that come a file or folder each, and giving runs their parameters."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from latentda.core.errors import InputError, abridged
from latentda.core.snapshots import Snapshots
from latentda.readers.fields.points import same_points
from latentda.readers.names import case_label, require_one_unit
from latentda.readers.tables.parameters import ParameterTable

MAX_RUN_VALUES = 2**30


class FoundRuns(NamedTuple):
    """What a format's reader gives, before the parameters are settled and the runs screened."""

    snapshots: Snapshots
    padded: bool = False
    """Whether the runs share a time axis in one file, so that a frame of NaN is a time that a run lacks."""
    undeclared: tuple[str, ...] = ()
    """Scalars that stand among the parameters although nothing says that they are not results."""


def check_run_size(source: object, shape: Sequence[int]) -> None:
    if math.prod(shape) > MAX_RUN_VALUES:
        raise InputError(
            f"{source}: one run holds {math.prod(shape):,} values, and the limit is {MAX_RUN_VALUES:,}. "
            "Keep fewer fields with data.fields=, or save fewer times or points."
        )


def nothing_usable(source: str, left_out: Mapping[str, str]) -> InputError:
    reasons = "; ".join(f"{case}: {reason}" for case, reason in list(left_out.items())[:3])
    return InputError(
        f"{source} holds no usable run ({reasons or 'it is empty'}). Run the simulations again."
    )


def which_are_parameters(source: str, names: Iterable[str]) -> InputError:
    return InputError(
        f"{source} has the columns {abridged(names, 40)}. Which are parameters? Name them, as in "
        "data.parameter_names='[a,b]', or give data.parameters=, a table of them."
    )


def leave_out(snapshots: Snapshots, reasons: Mapping[int, str]) -> Snapshots:
    """Without the runs at the given indices, each noted with its reason."""
    if not reasons:
        return snapshots
    left_out = {**snapshots.left_out, **{snapshots.cases[index]: reasons[index] for index in sorted(reasons)}}
    if len(reasons) == len(snapshots):
        raise nothing_usable(snapshots.source, left_out)
    kept = snapshots.select([index for index in range(len(snapshots)) if index not in reasons])
    return replace(kept, left_out=left_out)


def keep_frames(snapshots: Snapshots, frames: Sequence[np.ndarray]) -> Snapshots:
    """Each run at some of its times, given as ascending indices."""
    if snapshots.times is None:
        return snapshots

    def read_run(index: int) -> np.ndarray:
        values = snapshots.read_run(index)
        return values if len(values) == len(frames[index]) else values[frames[index]]

    return replace(
        snapshots,
        times=tuple(times[kept] for times, kept in zip(snapshots.times, frames, strict=True)),
        read_run=read_run,
        named_values=[values[kept] for values, kept in zip(snapshots.named_values, frames, strict=False)],
    )


def keep_named(snapshots: Snapshots, series: Sequence[str], numbers: Sequence[str]) -> Snapshots:
    """With only these of its named outputs, in this order."""
    if (tuple(series), tuple(numbers)) == (snapshots.series, snapshots.numbers):
        return snapshots
    column_of = {name: column for column, name in enumerate(snapshots.named)}
    columns = np.array([column_of[name] for name in (*series, *numbers)], int)
    values = [run[:, columns] for run in snapshots.named_values] if len(columns) else []
    return replace(snapshots, series=tuple(series), numbers=tuple(numbers), named_values=values)


def usual_names(names_of_parts: Iterable[Iterable[str]]) -> tuple[str, ...]:
    """The names that at least half of the parts have."""
    parts = list(names_of_parts)
    counts = Counter(name for names in parts for name in names)
    return tuple(name for name, count in counts.items() if 2 * count >= len(parts))


def join(parts: Sequence[Snapshots], source: str, left_out: Mapping[str, str] | None = None) -> Snapshots:
    """The cases of all `parts`. One that lacks an output which most have is left out."""
    left_out = dict(left_out or {})
    if not parts:
        raise nothing_usable(source, left_out)
    fields = usual_names(part.fields for part in parts)
    series, numbers = usual_names(part.series for part in parts), usual_names(part.numbers for part in parts)
    complete = []
    for part in parts:
        lacking = {*fields} - {*part.fields} | {*series, *numbers} - {*part.named}
        if lacking:
            left_out |= dict.fromkeys(part.cases, f"it has no output for {abridged(sorted(lacking))}")
        else:
            complete.append(keep_named(part, series, numbers))
    if not complete or (not fields and any(part.fields for part in parts)):
        raise InputError(f"{source}: the runs share no set of outputs. Choose some with data.fields=.")
    first = complete[0]
    for part in complete[1:]:
        _check_alike(first, part)
    runs = [(part, index) for part in complete for index in range(len(part))]
    cases = tuple(part.cases[index] for part, index in runs)
    for case, count in Counter(cases).most_common(1):
        if count > 1:
            places = [part.source for part in complete if case in part.cases]
            raise InputError(f"Case '{case}' is in both {places[0]} and {places[-1]}. Rename or remove one.")

    def read_run(index: int) -> np.ndarray:
        part, within = runs[index]
        values = part.read_run(within)
        return values if part.fields == fields else values[:, [part.fields.index(name) for name in fields]]

    return replace(
        first,
        cases=cases,
        fields=fields,
        parameters={
            name: np.concatenate([part.parameters.get(name, np.full(len(part), np.nan)) for part in complete])
            for name in dict.fromkeys(name for part in complete for name in part.parameters)
        },
        times=None if first.times is None else tuple(part.times_of(index) for part, index in runs),
        read_run=read_run,
        named_values=[values for part in complete for values in part.named_values],
        left_out=left_out,
        source=source,
    )


def _check_alike(first: Snapshots, other: Snapshots) -> None:
    if (first.times is None) != (other.times is None):
        raise InputError(f"Of {first.source} and {other.source}, only one has times. Save all runs alike.")
    if other.domain is not first.domain and not same_points(first.domain.points, other.domain.points):
        raise InputError(
            f"{other.source} is not on the same points as {first.source}. "
            "Sample all runs onto one grid or mesh, with NaN in solid cells."
        )
    require_one_unit(first.units, first.source, other.units, other.source)


def with_parameters(snapshots: Snapshots, table: ParameterTable) -> Snapshots:
    """Add a table's parameters. A row that has no run is reported as left out."""
    count = len(table)
    left_out = dict(snapshots.left_out)
    if table.cases is None:
        if count != len(snapshots) or left_out:
            raise InputError(
                f"{table.source} has {count} rows for {len(snapshots)} complete runs. "
                "Add a case column that names each row's run."
            )
        rows = list(range(count))
    else:
        row_of = _match_rows([*snapshots.cases, *left_out], table.cases)
        if unlisted := [case for case in snapshots.cases if case not in row_of]:
            raise InputError(
                f"{table.source} has no row for run '{unlisted[0]}' of {snapshots.source}. Add one."
            )
        rows = [row_of[case] for case in snapshots.cases]
        for row in sorted(set(range(count)) - set(row_of.values())):
            left_out[table.cases[row]] = f"it is in {table.source} but has no output"
    return replace(
        snapshots,
        parameters={**snapshots.parameters, **{name: column[rows] for name, column in table.values.items()}},
        units={**snapshots.units, **table.units},
        left_out=left_out,
    )


def _match_rows(cases: Sequence[str], labels: Sequence[str]) -> dict[str, int]:
    """Each case's row: by name, by file name, or by the number in the name, as run_007 has the row 7."""

    def number(name: str) -> str:
        return case_label(found[-1]) if (found := re.findall(r"\d+", name)) else name

    def stem(name: str) -> str:
        return case_label(PurePath(name.replace("\\", "/")).stem).casefold()

    best: dict[str, int] = {}
    for of_case, of_label in ((str, str), (str.casefold, str.casefold), (str.casefold, stem), (number, str)):
        rows = {of_label(label): row for row, label in enumerate(labels)}
        found = {case: rows[of_case(case)] for case in cases if of_case(case) in rows}
        if len(rows) == len(labels) and len(set(found.values())) == len(found) > len(best):
            best = found
    return best
