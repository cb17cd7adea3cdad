"""Reading what the user's function returned as one run."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from latentda.core.domain import AXES
from latentda.core.errors import InputError
from latentda.readers.fields.arrays import label_arrays
from latentda.readers.fields.layout import Layout
from latentda.readers.names import find_role, split_unit
from latentda.readers.settings import DataSettings
from latentda.readers.tables.frames import runs_from_rows
from latentda.readers.tables.parsing import read_table
from latentda.readers.tables.rows import read_rows
from latentda.simulation.simulator import CaseError, Run

SOURCE = "the output of flow.function"


def as_run(output: Any) -> Run:
    try:
        if isinstance(output, pd.DataFrame):
            return _from_frame(output)
        if isinstance(output, xr.Dataset):
            return _from_dataset(output)
        if isinstance(output, Mapping):
            return _from_arrays(output)
    except InputError as error:
        raise CaseError(str(error)) from error
    raise CaseError(
        f"flow.function returned {type(output).__name__}. Return a dict of names, as in "
        "{'time': t, 'head': series, 'flow': number}, an xarray Dataset or a pandas DataFrame"
    )


def _from_arrays(arrays: Mapping[str, Any]) -> Run:
    for name, array in arrays.items():
        try:
            np.shape(array)
        except ValueError:
            raise InputError(f"In {SOURCE}, the parts of {name} differ in length. Name each.") from None
    run = _read(label_arrays(arrays, SOURCE, DataSettings(), single_run=True))
    return replace(run, ignored=_not_numbers(arrays))


def _from_dataset(dataset: xr.Dataset) -> Run:
    """A mask or a map beside the fields is no output, and does not fail the case."""
    unread = Layout(dataset, SOURCE, DataSettings()).named.unread
    return replace(_read(dataset.drop_vars(unread)), ignored=(*unread, *_not_numbers(dataset.data_vars)))


def _read(dataset: xr.Dataset) -> Run:
    return Run.first_of(Layout(dataset, SOURCE, DataSettings(), single_run=True).snapshots())


def _not_numbers(arrays: Mapping[Any, Any]) -> tuple[str, ...]:
    return tuple(str(name) for name, array in arrays.items() if np.asarray(array).dtype.kind not in "fium")


def _from_frame(frame: pd.DataFrame) -> Run:
    rows = read_rows(read_table(frame), DataSettings(), (), own_file=True)
    if rows.failed.any():
        raise InputError(f"{SOURCE} flags the run as failed.")
    if rows.run_count > 1 or not rows.outputs:
        raise InputError(f"{SOURCE} must be a table of one run, with a column of numbers for each output.")
    run = Run.first_of(runs_from_rows([rows], ["0"], SOURCE, single_run=True))
    columns = [split_unit(str(header))[0] for header in frame.columns]
    kept = {*run.outputs, *(find_role(role, columns) for role in ("case", "time", *AXES))}
    return replace(run, ignored=tuple(name for name in columns if name not in kept))
