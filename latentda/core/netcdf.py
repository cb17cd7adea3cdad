"""Writing the snapshot layout as NetCDF, with one run in memory at a time."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from latentda.core.domain import Grid
from latentda.core.snapshots import Snapshots
from latentda.core.writing import atomic


def write_snapshots(
    snapshots: Snapshots, path: str | Path, attributes: Mapping[str, Mapping[str, Any]] | None = None
) -> None:
    """Write what `Snapshots.to_xarray()` holds. The runs may be read from the very file being replaced.

    `attributes` are by variable, with those of the file under "/".
    """
    import netCDF4

    domain, times, steady = snapshots.domain, snapshots.all_times(), snapshots.times is None
    with atomic(Path(path)) as scratch, netCDF4.Dataset(scratch, "w") as file:

        def add(name: str, dimensions: tuple[str, ...], values: np.ndarray) -> None:
            for dimension, size in zip(dimensions, values.shape, strict=True):
                if dimension not in file.dimensions:
                    file.createDimension(dimension, size)
            file.createVariable(name, str if values.dtype == object else values.dtype, dimensions)[:] = values

        add("case", ("case",), _case_coordinate(snapshots.cases))
        if not steady:
            add("time", ("time",), times)
        if isinstance(domain, Grid):
            space = domain.axes[::-1]
            for axis, nodes in zip(domain.axes, domain.coordinates, strict=True):
                add(axis, (axis,), nodes)
        else:
            space = ("point",)
            for axis, along in zip(domain.axes, domain.points.T, strict=True):
                add(axis, space, along)
            if domain.cells is not None:
                add("cells", ("cell", "vertex"), domain.cells)
        for name, column in snapshots.parameters.items():
            add(name, ("case",), np.asarray(column))

        dimensions = ("case", *space) if steady else ("case", "time", *space)
        shape = domain.shape if steady else (len(times), *domain.shape)
        for name in snapshots.fields:
            variable = file.createVariable(name, "f4", dimensions, fill_value=np.nan, contiguous=True)
            if not isinstance(domain, Grid):
                variable.coordinates = " ".join(domain.axes)
        for index in range(len(snapshots)):
            run = np.full((len(times), len(snapshots.fields), len(domain.points)), np.nan, "f4")
            run[np.searchsorted(times, snapshots.times_of(index))] = snapshots.read_run(index)
            for column_index, name in enumerate(snapshots.fields):
                file[name][index] = run[:, column_index].reshape(shape)

        for name, unit in snapshots.units.items():
            if name in file.variables:
                file[name].units = unit
        for name, notes in (attributes or {}).items():
            (file if name == "/" else file[name]).setncatts(notes)


def _case_coordinate(labels: Sequence[str]) -> np.ndarray:
    """Integers where they read back as the same labels, which "007" would not."""
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", label) for label in labels):
        return np.array([int(label) for label in labels], "i8")
    return np.array(labels, object)
