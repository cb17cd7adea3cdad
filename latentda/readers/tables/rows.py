"""What each row and column of a table of results stands for: which run, time and point, and which output."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from latentda.core.domain import AXES
from latentda.core.errors import require_known
from latentda.readers.names import choose_fields, key, split_unit
from latentda.readers.settings import DataSettings
from latentda.readers.tables.columns import Table
from latentda.readers.tables.identifiers import FAILURE_FLAGS, case_header, find_header_among, value_headers
from latentda.readers.tables.labelled import label_header, spread_by_label
from latentda.readers.tables.parameters import match_parameters

STEP_COUNTERS = ("step", "timestep", "time_step", "cycle", "iteration", "iter", "frame")
"""Beside a time column, these only count the rows."""


@dataclass(frozen=True, eq=False)
class Rows:
    """The numbers of one table. Every array has an entry for each row."""

    cases: tuple[str, ...] | None
    """The runs' labels, if a column gives them."""
    run: np.ndarray
    """The index of each row's run."""
    times: np.ndarray | None
    points: np.ndarray | None
    """(row, axis)."""
    parameters: dict[str, np.ndarray]
    outputs: dict[str, np.ndarray]
    failed: np.ndarray
    lines: np.ndarray
    units: dict[str, str]
    source: str

    @property
    def coordinates(self) -> tuple[str, ...]:
        axes = () if self.points is None else AXES[: self.points.shape[1]]
        return axes if self.times is None else ("time", *axes)

    @property
    def run_count(self) -> int:
        return int(self.run.max()) + 1


def read_rows(table: Table, settings: DataSettings, parameter_names: Sequence[str], own_file: bool) -> Rows:
    """Without a case column, a table is one run if each run has its `own_file`."""
    chosen = [*parameter_names, *(settings.fields or ())]
    roles = _find_roles(table, settings, chosen)
    if own_file and not parameter_names and roles.get("case") == label_header(table):
        roles.pop("case", None)  # in the file of one run, a column of names lists its outputs
    headers = [header for header in value_headers(table, chosen) if header not in roles.values()]
    parameter_headers = match_parameters(table, headers, parameter_names)
    headers = [header for header in headers if header not in parameter_headers.values()]
    parameters = {name: table.floats(header) for name, header in parameter_headers.items()}
    cases, run = _find_runs(table, roles, parameters, own_file)

    time = roles.get("time")
    if time and len(run) == run.max() + 1 > 1:  # with a row per run, it is a result like any other
        headers, time = headers + [time] * (table.cells[time].nunique() > 1), None
    if time:
        headers = [header for header in headers if key(header) not in STEP_COUNTERS or header in chosen]
    axes = [roles[axis] for axis in AXES if axis in roles]
    failed = _failed(table)
    times = _times(table, time, headers, run, failed) if time else None
    if not pd.DataFrame({"run": run, "time": times}).duplicated().any():  # so x and y place nothing
        headers, axes = (
            [header for header in table.headers if header in {*headers, *axes}] if axes else headers,
            [],
        )
    elif not axes and (label := label_header(table)) and label != roles.get("case"):
        table, headers = spread_by_label(table, label, headers, run) or (table, headers)

    outputs = _output_headers(table, headers, settings.fields)
    stated = (
        outputs | parameter_headers | dict(zip(AXES, axes, strict=False)) | ({"time": time} if time else {})
    )
    return Rows(
        cases=cases,
        run=run,
        times=times,
        points=np.stack([table.numbers(axis, required=True) for axis in axes], -1) if axes else None,
        parameters=parameters,
        outputs={name: table.floats(header) for name, header in outputs.items()},
        failed=failed,
        lines=table.lines,
        units={name: unit for name, header in stated.items() if (unit := split_unit(header)[1])},
        source=table.source,
    )


def _find_roles(table: Table, settings: DataSettings, chosen: Sequence[str]) -> dict[str, str]:
    """The headers of the case, the time and the axes. A `chosen` parameter or output is none of them."""
    given = settings.dimensions or {}
    by_name = {split_unit(header)[0]: header for header in table.headers} | {h: h for h in table.headers}
    require_known("dimension", given, ["case", "time", *AXES], "data.dimensions")
    require_known("column", given.values(), by_name, table.source)
    found = {"case": case_header(table, chosen)} | {role: table.role(role) for role in ("time", *AXES)}
    roles = {role: header for role, header in found.items() if header and split_unit(header)[0] not in chosen}
    return roles | {role: by_name[name] for role, name in given.items()}


def _find_runs(
    table: Table, roles: dict[str, str], parameters: dict[str, np.ndarray], own_file: bool
) -> tuple[tuple[str, ...] | None, np.ndarray]:
    """The runs' labels, if the table has any, and each row's run."""
    count = len(table.lines)
    if "case" in roles:
        labels, codes = table.labels(roles["case"])
        return tuple(labels[: codes.max() + 1]), codes
    if own_file:
        return None, np.zeros(count, int)
    if parameters and (roles or label_header(table)):  # a run may have many rows
        frame = pd.DataFrame(parameters)
        run = frame.groupby(list(parameters), sort=False, dropna=False).ngroup().to_numpy()
        if 2 * (run.max() + 1) <= count:  # fewer repeats than that are runs made twice
            return None, run
    if "time" in roles and 1 < table.cells[roles["time"]].nunique() <= count / 2:
        raise table.lacks("case column", "Add one that names the run of each row.")
    return None, np.arange(count)


def _times(
    table: Table, header: str, outputs: Sequence[str], run: np.ndarray, failed: np.ndarray
) -> np.ndarray:
    """A row that holds no value of a series may lack its time, and then joins the first of its run."""
    times = table.numbers(header)
    if not (untimed := np.isnan(times)).any():
        return times
    held = table.cells[list(outputs)].notna().to_numpy()
    table.numbers(header, required=held[:, held[~untimed].any(0)].any(1) & ~failed)
    return np.where(untimed, pd.Series(times).groupby(run).transform("min").fillna(0), times)


def _failed(table: Table) -> np.ndarray:
    if (flag := find_header_among(table, FAILURE_FLAGS)) is None:
        return np.zeros(len(table.lines), bool)
    labels, codes = table.labels(flag, required=False)
    return np.array([label.lower() not in ("", "0", "false", "no") for label in labels])[codes]


def _output_headers(table: Table, headers: Sequence[str], wanted: Sequence[str] | None) -> dict[str, str]:
    """The header of each output. Columns that are not wanted go unread, whatever they hold."""
    if not wanted:
        return {split_unit(header)[0]: header for header in headers if not table.is_text(header)}
    present = {split_unit(header)[0]: header for header in headers}
    by_key = {key(name): header for name, header in present.items()}
    present |= {name: by_key[key(name)] for name in wanted if name not in present and key(name) in by_key}
    return {name: present[name] for name in choose_fields(present, wanted, table.source)}
