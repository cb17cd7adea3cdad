"""Runs from tables: one table of all runs, or a table for each."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from latentda.core.errors import InputError
from latentda.core.snapshots import Snapshots
from latentda.readers.names import WORKBOOK, natural_order, run_names
from latentda.readers.runs import leave_out, nothing_usable, which_are_parameters, with_parameters
from latentda.readers.settings import DataSettings
from latentda.readers.tables.columns import Table
from latentda.readers.tables.frames import runs_from_rows
from latentda.readers.tables.header import EmptyTableError
from latentda.readers.tables.identifiers import label_headers
from latentda.readers.tables.pairs import read_pairs
from latentda.readers.tables.parameters import ParameterTable
from latentda.readers.tables.parsing import TableSource, read_table
from latentda.readers.tables.rows import Rows, read_rows

SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".tab", ".out", ".xlsx", ".xlsm")
"""Of the tables in a folder. A file that is named, or that matches a pattern, may have any."""


def read_table_of_runs(
    source: Path | pd.DataFrame, settings: DataSettings, design: ParameterTable | None
) -> Snapshots:
    """A row for each run, or for each run and time. The runs keep the table's order."""
    table = _read(source, settings)
    if design is None and not settings.parameter_names:
        raise which_are_parameters(table.source, table.headers)
    rows = read_rows(table, settings, _own_parameters(settings, design), own_file=False)
    cases = rows.cases or _row_labels(table, rows)
    if design is not None:
        cases, design = _pair_with_design(cases, rows, design)
    cases = cases or _counted(rows.run_count)
    return _with_design(runs_from_rows([rows], cases, table.source, single_run=False), [rows], design)


def read_table_per_run(
    files: Sequence[Path], source: str, settings: DataSettings, design: ParameterTable | None
) -> Snapshots:
    """A file is one run, unless a case column says otherwise."""
    tables, left_out = {}, {}
    for name, path in zip(run_names(files), files, strict=True):
        try:
            table = _read_one_run(path, settings)
        except EmptyTableError:
            left_out[name] = f"{path} holds no values"
        else:
            tables[name] = read_rows(table, settings, _own_parameters(settings, design), own_file=True)
    if not tables:
        raise nothing_usable(source, left_out)
    runs = runs_from_rows(list(tables.values()), _cases_of_files(tables), source, single_run=False)
    return _with_design(replace(runs, left_out=left_out), list(tables.values()), design)


def read_one_run(path: Path, settings: DataSettings) -> Snapshots:
    rows = read_rows(_read_one_run(path, settings), settings, (), own_file=True)
    if rows.failed.any():
        raise InputError(f"{path} flags the run as failed.")
    if not rows.outputs:
        raise InputError(f"{path} holds no output. Give a column of numbers for each.")
    return runs_from_rows([rows], _counted(rows.run_count), str(path), single_run=True)


def _read(source: TableSource, settings: DataSettings) -> Table:
    chosen = [*(settings.parameter_names or ()), *(settings.fields or ())]
    return read_table(source, [*chosen, *(settings.dimensions or {}).values()], label_headers(chosen))


def _read_one_run(path: Path, settings: DataSettings) -> Table:
    pairs = None if WORKBOOK.fullmatch(str(path)) else read_pairs(path)
    return pairs or _read(path, settings)


def _own_parameters(settings: DataSettings, design: ParameterTable | None) -> list[str]:
    """The parameters to look for among the results."""
    return [name for name in settings.parameter_names or () if design is None or name not in design.values]


def _counted(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def _row_labels(table: Table, rows: Rows) -> tuple[str, ...] | None:
    """A nameless first column names the runs, unless it only counts the rows."""
    names_runs = len(rows.run) == rows.run_count and table.row_labels != _counted(rows.run_count)
    return table.row_labels if names_runs else None


def _pair_with_design(
    cases: tuple[str, ...] | None, rows: Rows, design: ParameterTable
) -> tuple[tuple[str, ...] | None, ParameterTable]:
    """Labels by which runs and rows of the design match. If either side has none, they match in order."""
    labels = design.cases or design.row_labels
    if cases and labels and (set(cases) <= set(labels) or (rows.cases and design.cases)):
        return cases, replace(design, cases=labels)
    if len(design) != rows.run_count:
        raise InputError(
            f"{design.source} has {len(design)} rows for the {rows.run_count} runs of {rows.source}. "
            "Give both a case column that names each row's run."
        )
    if rows.cases and list(rows.cases) != sorted(rows.cases, key=natural_order):
        raise InputError(
            f"{design.source} has no case column, and the cases of {rows.source} are not in order, so it is "
            "unclear which row is whose. Add one."
        )
    cases = rows.cases or design.cases or _counted(len(design))
    return cases, replace(design, cases=cases)


def _cases_of_files(tables: dict[str, Rows]) -> list[str]:
    """The labels in the case columns or, where those repeat or are absent, the names of the files."""
    labels = [case for name, rows in tables.items() for case in rows.cases or [name]]
    if max(Counter(labels).values()) == 1:
        return labels
    return [
        name if rows.run_count == 1 else f"{name}/{case}"
        for name, rows in tables.items()
        for case in rows.cases or [name]
    ]


def _with_design(runs: Snapshots, tables: Sequence[Rows], design: ParameterTable | None) -> Snapshots:
    """The runs with their parameters, less those that a table flags as failed."""
    if design is not None:
        runs = with_parameters(runs, design)
    failed = np.concatenate([np.bincount(rows.run, rows.failed) > 0 for rows in tables])
    return leave_out(runs, dict.fromkeys(np.flatnonzero(failed).tolist(), "it is flagged as failed"))
