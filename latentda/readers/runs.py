"""Joining runs that come a file or folder each, and giving runs their parameters."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath

import numpy as np

from latentda.core.errors import InputError
from latentda.core.snapshots import Snapshots
from latentda.readers.fields.points import same_points
from latentda.readers.names import case_label
from latentda.readers.tables.parameters import ParameterTable

MAX_RUN_VALUES = 2**30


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


def join(parts: Sequence[Snapshots], source: str, left_out: Mapping[str, str] | None = None) -> Snapshots:
    """The cases of all `parts`. One that lacks a field which most have is left out."""
    left_out = dict(left_out or {})
    if not parts:
        raise nothing_usable(source, left_out)
    counts = Counter(name for part in parts for name in part.fields)
    fields = tuple(name for name, count in counts.items() if 2 * count >= len(parts))
    complete = []
    for part in parts:
        if missing := [name for name in fields if name not in part.fields]:
            left_out |= dict.fromkeys(part.cases, f"it has no output for {', '.join(missing)}")
        else:
            complete.append(part)
    if not complete or not fields:
        raise InputError(f"{source}: the runs share no set of fields. Choose some with data.fields=.")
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
    for name, unit in other.units.items():
        if first.units.get(name, unit) != unit:
            raise InputError(
                f"{name} is in {first.units[name]} in {first.source} "
                f"but in {unit} in {other.source}. Convert one."
            )


def with_parameters(snapshots: Snapshots, table: ParameterTable) -> Snapshots:
    """Add a table's parameters. A row that has no run is reported as left out."""
    count = len(next(iter(table.values.values())))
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
