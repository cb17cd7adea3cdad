"""Runs from NetCDF, HDF5, Zarr or NumPy files, with many runs in a file or one."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from latentda.core.snapshots import Snapshots
from latentda.readers.fields.arrays import label_arrays
from latentda.readers.fields.layout import Layout
from latentda.readers.fields.netcdf import open_dataset
from latentda.readers.fields.npy import open_arrays
from latentda.readers.names import run_names
from latentda.readers.runs import FoundRuns, join
from latentda.readers.settings import DataSettings

RUN_FILE = re.compile(r"(run|case|sim|simulation|sample|member)?[_-]?\d+", re.IGNORECASE)


def read(
    files: Sequence[Path], source: str, settings: DataSettings, has_table: bool, single_run: bool = False
) -> FoundRuns:
    groups = _group(files)
    parts, attributes, stacked, placement = [], [], False, None
    undeclared: dict[str, None] = {}
    for name, (path, members) in zip(run_names(list(groups)), groups.items(), strict=True):
        if members:
            arrays = open_arrays(members)
            if path.suffix == ".npy":
                arrays["field"] = arrays.pop(path.stem)
            dataset, release = label_arrays(arrays, str(path), settings, single_run), lambda: None
        else:
            dataset, release = open_dataset(path, settings)
        try:
            layout = Layout(dataset, str(path), settings, release, like=placement, single_run=single_run)
            part, placement = layout.snapshots(), layout.placement
        finally:
            release()
        if "case" not in layout.roles:
            part = replace(part, cases=(name,))
        elif len(groups) > 1 and layout.roles["case"] not in dataset.variables:  # each file counts from zero
            part = replace(
                part, cases=tuple(name if len(part) == 1 else f"{name}/{case}" for case in part.cases)
            )
        stacked |= bool(layout.case_dims)
        undeclared |= dict.fromkeys(layout.undeclared)
        parts.append(part)
        attributes.append(dataset.attrs)
    if not (has_table or stacked or any(part.parameters for part in parts)):
        parts = _with_attributes(parts, attributes)
    return FoundRuns(join(parts, source), stacked, tuple(undeclared))


def _group(files: Sequence[Path]) -> dict[Path, list[Path]]:
    """Each dataset, with its NumPy files. Those like run_007.npy share the rest of their folder."""
    groups: dict[Path, list[Path]] = {}
    for path in files:
        if path.suffix.lower() == ".npy":
            groups.setdefault(path.parent, []).append(path)
        else:
            groups[path] = [path] if path.suffix.lower() == ".npz" else []
    for folder, members in list(groups.items()):
        if runs := [path for path in members if path.suffix == ".npy" and RUN_FILE.fullmatch(path.stem)]:
            shared = sorted(set(groups.pop(folder)) - set(runs))
            groups |= {run: [run, *shared] for run in runs}
    return groups


def _with_attributes(parts: Sequence[Snapshots], attributes: Sequence[Mapping[str, Any]]) -> list[Snapshots]:
    """Files with no other parameters may give them as attributes: the numbers that differ between files."""
    numbers = [
        {name: v for name, v in one.items() if isinstance(v, int | float | np.number)} for one in attributes
    ]
    varying = [name for name in numbers[0] if len({one.get(name) for one in numbers} - {None}) > 1]
    return [
        replace(part, parameters={name: np.array([one.get(name, np.nan)], float) for name in varying})
        for part, one in zip(parts, numbers, strict=True)
    ]
