"""Simulation runs from any format: find the files, read them, add parameters, and screen the runs."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, TypeAlias

import pandas as pd
import xarray as xr

from latentda.core.errors import InputError, require_known
from latentda.core.snapshots import Snapshots
from latentda.readers.fields import cfdbench, datasets, openfoam, vtk
from latentda.readers.fields.arrays import label_arrays
from latentda.readers.fields.layout import Layout
from latentda.readers.files import expand_pattern
from latentda.readers.formats import find_runs, parameter_table_near
from latentda.readers.runs import FoundRuns, with_parameters
from latentda.readers.scalars import settle_parameters
from latentda.readers.screening.runs import screen
from latentda.readers.settings import DataSettings
from latentda.readers.single_run import combine_files
from latentda.readers.tables import runs as tables
from latentda.readers.tables.parameters import ParameterTable, read_parameter_table
from latentda.readers.tables.parsing import TableSource

SnapshotSource: TypeAlias = str | os.PathLike[str] | pd.DataFrame | xr.Dataset | Mapping[str, Any]

FIELD_READERS = {"cfdbench": cfdbench.read, "openfoam": openfoam.read, "vtk": vtk.read}


def read_snapshots(source: SnapshotSource | None = None, **overrides: Any) -> Snapshots:
    """Read runs from a file, folder or pattern, a data frame, an xarray dataset, or arrays by name.

    `overrides` are the fields of `DataSettings`; `parameters` may also be a data frame.
    """
    require_known("setting", overrides, [field.name for field in fields(DataSettings)], "read_snapshots")
    settings = DataSettings(**overrides)
    source = settings.path if source is None else source
    if source is None:
        raise InputError("No simulation runs were given. Set data.path= to a file, a folder or a pattern.")
    if isinstance(source, str | os.PathLike):
        found = _read_files(os.fspath(source), settings)
    elif isinstance(source, pd.DataFrame):
        found = FoundRuns(tables.read_table_of_runs(source, settings, _design(settings.parameters, settings)))
    elif isinstance(source, Mapping):
        found = _with_design(_read_arrays(source, settings), _design(settings.parameters, settings))
    else:
        raise InputError(
            "Give arrays by name, as in {'snapshots': fields, 'params': values, 'coords': points}."
        )
    return screen(settle_parameters(found.snapshots, found.undeclared, settings), settings, found.padded)


def read_single_run(path: str | os.PathLike[str], fields: Sequence[str] | None = None) -> Snapshots:
    """What a program left for one run, in a file or in those that match a pattern, as one unscreened case.

    Every scalar is a number, and there are no parameters. `fields` chooses among the outputs.
    """
    source, settings = os.fspath(path), DataSettings(fields=list(fields) if fields else None)
    kind, files = find_runs(expand_pattern(source), source)
    each = settings if len(files) == 1 else DataSettings()  # no one file need hold all that is wanted
    if kind in FIELD_READERS:
        parts = [FIELD_READERS[kind](files, source, settings)]
    elif kind == "table":
        parts = [tables.read_one_run(file, each) for file in files]
    else:
        groups = [files] if files[0].suffix.lower() == ".npy" else [[file] for file in files]
        parts = [datasets.read(group, source, each, True, single_run=True).snapshots for group in groups]
    for part in parts:
        if len(part) > 1:
            raise InputError(f"{source} holds {len(part)} runs, but must be the output of one.")
    run = combine_files(parts, [file.stem for file in files], None if len(parts) == 1 else settings.fields)
    return replace(run, cases=("0",), parameters={}, source=source)


def _read_files(source: str, settings: DataSettings) -> FoundRuns:
    paths = expand_pattern(source)
    given, nearby = settings.parameters, parameter_table_near(paths)
    table = nearby if given is None else given
    kind, files = find_runs(paths, source, table)
    if kind == "table" and len(files) > 1:
        return FoundRuns(tables.read_table_per_run(files, source, settings, _design(table, settings)))
    if kind == "table":
        # Beside a file that has its own parameters, a table is more likely about something else.
        table = given if settings.parameter_names or nearby == str(files[0]) else table
        return FoundRuns(tables.read_table_of_runs(files[0], settings, _design(table, settings)))
    if kind in FIELD_READERS:
        found = FoundRuns(FIELD_READERS[kind](files, source, settings))
    else:
        found = datasets.read(files, source, settings, table is not None)
    has_its_own = found.padded and found.snapshots.parameters and found.snapshots.outputs
    return _with_design(found, _design(given if has_its_own else table, settings))


def _read_arrays(source: xr.Dataset | Mapping[str, Any], settings: DataSettings) -> FoundRuns:
    name = "the dataset" if isinstance(source, xr.Dataset) else "the arrays"
    dataset = source if isinstance(source, xr.Dataset) else label_arrays(source, name, settings)
    layout = Layout(dataset, name, settings)
    return FoundRuns(layout.snapshots(), padded=True, undeclared=layout.undeclared)


def _design(table: TableSource | None, settings: DataSettings) -> ParameterTable | None:
    return None if table is None else read_parameter_table(table, settings.parameter_names)


def _with_design(found: FoundRuns, design: ParameterTable | None) -> FoundRuns:
    if design is None:
        return found
    undeclared = tuple(name for name in found.undeclared if name not in design.values)
    return FoundRuns(with_parameters(found.snapshots, design), found.padded, undeclared)
