"""The snapshot layout: runs as labelled arrays, in memory or in a NetCDF file."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from latentda.core.domain import Grid
from latentda.core.errors import InputError
from latentda.core.writing import atomic

if TYPE_CHECKING:
    import xarray as xr

    from latentda.core.snapshots import Snapshots

ROLE = "latentda_role"
"""The attribute that tells a parameter from a number: both have one value in each case."""
VALID_NAME = re.compile(r"[\w\x80-\U0010ffff][^/\x00-\x1f\x7f]*(?<! )")
LONGEST_NAME = 255  # bytes


class _Variable(NamedTuple):
    dimensions: tuple[str, ...]
    values: np.ndarray


class _Layout:
    """The dimensions, variables and attributes that hold some runs. Fields are read only on request."""

    def __init__(self, snapshots: Snapshots) -> None:
        self.snapshots = snapshots
        time, self.frames = _time_coordinate(snapshots)
        space = _space_coordinates(snapshots)
        self.coordinates = {"case": _Variable(("case",), np.array(snapshots.cases)), **time, **space}
        self.frame_count = time["time"].values.shape[-1] if time else 1

        self.series_sizes = {"case": len(snapshots)}
        if time:
            self.series_sizes[time["time"].dimensions[-1]] = self.frame_count
        space_dimensions = dict.fromkeys(axis.dimensions[0] for axis in reversed(space.values()))
        self.field_sizes = self.series_sizes | dict(
            zip(space_dimensions, snapshots.domain.shape, strict=True)
        )

        cells = self._cells()
        self._require_distinct_names([*self.coordinates, *cells])
        self.small_variables = cells | self._parameters() | self._named_outputs()
        self.roles = dict.fromkeys(snapshots.parameters, "parameter")
        self.roles |= dict.fromkeys(snapshots.named, "output")

    def _require_distinct_names(self, own_names: Iterable[str]) -> None:
        names = Counter(
            [*{*own_names, *self.field_sizes}, *self.snapshots.parameters, *self.snapshots.outputs]
        )
        for name, count in names.items():
            if count > 1:
                raise InputError(f"'{name}' names more than one parameter, output or axis. Rename one.")

    def _cells(self) -> dict[str, _Variable]:
        domain = self.snapshots.domain
        if isinstance(domain, Grid) or domain.cells is None:
            return {}
        return {"cells": _Variable(("cell", "vertex"), domain.cells)}

    def _parameters(self) -> dict[str, _Variable]:
        columns = self.snapshots.parameters.items()
        return {name: _Variable(("case",), np.asarray(column)) for name, column in columns}

    def _named_outputs(self) -> dict[str, _Variable]:
        snapshots, first_number = self.snapshots, len(self.snapshots.series)
        series = np.full((first_number, len(snapshots), self.frame_count), np.nan)
        numbers = np.empty((len(snapshots.numbers), len(snapshots)))
        for index, frames in enumerate(self.frames):
            values = snapshots.read_named(index)
            series[:, index, frames] = values[:, :first_number].T
            numbers[:, index] = values[0, first_number:]
        dimensions, shape = zip(*self.series_sizes.items(), strict=True)
        variables = [_Variable(dimensions, values.reshape(shape)) for values in series]
        variables += [_Variable(("case",), values) for values in numbers]
        return dict(zip(snapshots.named, variables, strict=True))

    def fields_of(self, index: int) -> dict[str, np.ndarray]:
        """One case's fields over their dimensions after `case`, NaN at the times that it lacks."""
        snapshots = self.snapshots
        run = np.full((self.frame_count, len(snapshots.fields), len(snapshots.domain.points)), np.nan, "f4")
        run[self.frames[index]] = snapshots.read_run(index)
        shape = tuple(self.field_sizes.values())[1:]
        return {name: run[:, column].reshape(shape) for column, name in enumerate(snapshots.fields)}

    def attributes_of(self, name: str) -> dict[str, str]:
        attributes = {"units": self.snapshots.units.get(name), ROLE: self.roles.get(name)}
        return {key: value for key, value in attributes.items() if value is not None}

    def coordinates_along(self, dimensions: Iterable[str]) -> list[str]:
        """Those that are not named after their dimension, and that a file must therefore point to."""
        return [
            name
            for name, coordinate in self.coordinates.items()
            if coordinate.dimensions != (name,) and set(coordinate.dimensions) <= set(dimensions)
        ]


def _time_coordinate(snapshots: Snapshots) -> tuple[dict[str, _Variable], list[np.ndarray]]:
    """The time coordinate, if there is one, and where along it each case's frames lie."""
    if snapshots.times is None:
        return {}, [np.arange(1)] * len(snapshots)
    shared, longest = snapshots.all_times(), max(map(len, snapshots.times))
    if len(shared) <= 2 * longest:
        frames = [np.searchsorted(shared, times) for times in snapshots.times]
        return {"time": _Variable(("time",), shared)}, frames

    # Each run has its own steps, so a shared axis would make the size quadratic in the runs.
    padded = np.full((len(snapshots), longest), np.nan)
    for row, times in zip(padded, snapshots.times, strict=True):
        row[: len(times)] = times
    step = "step"
    while step in (*snapshots.parameters, *snapshots.outputs):
        step += "_"
    return {"time": _Variable(("case", step), padded)}, [np.arange(len(times)) for times in snapshots.times]


def _space_coordinates(snapshots: Snapshots) -> dict[str, _Variable]:
    domain = snapshots.domain
    if isinstance(domain, Grid):
        nodes = zip(domain.axes, domain.coordinates, strict=True)
        return {axis: _Variable((axis,), along) for axis, along in nodes}
    return {axis: _Variable(("point",), domain.points[:, n]) for n, axis in enumerate(domain.axes)}


def as_dataset(snapshots: Snapshots) -> xr.Dataset:
    import xarray as xr

    layout = _Layout(snapshots)
    dimensions, shape = zip(*layout.field_sizes.items(), strict=True)
    fields = {name: _Variable(dimensions, np.empty(shape, "f4")) for name in snapshots.fields}
    for index in range(len(snapshots)):
        for name, values in layout.fields_of(index).items():
            fields[name].values[index] = values

    def labelled(variables: Mapping[str, _Variable]) -> dict[str, Any]:
        return {name: (*variable, layout.attributes_of(name)) for name, variable in variables.items()}

    return xr.Dataset(labelled(fields | layout.small_variables), labelled(layout.coordinates))


def write_snapshots(
    snapshots: Snapshots, path: str | Path, attributes: Mapping[str, Mapping[str, Any]] | None = None
) -> None:
    """Write what `Snapshots.to_xarray()` holds, with the fields of one run in memory at a time.

    The runs may be read from the very file being replaced. `attributes` are by variable, with those of
    the file under "/".
    """
    import netCDF4

    require_valid_names([*snapshots.parameters, *snapshots.outputs])
    layout = _Layout(snapshots)
    variables = layout.coordinates | layout.small_variables
    variables["case"] = _Variable(("case",), _case_coordinate(snapshots.cases))
    with atomic(Path(path)) as scratch, netCDF4.Dataset(scratch, "w") as file:

        def declare(name: str, sizes: Mapping[str, int], kind: Any, **options: Any) -> None:
            for dimension in (dimension for dimension in sizes if dimension not in file.dimensions):
                file.createDimension(dimension, sizes[dimension])
            variable = file.createVariable(name, kind, tuple(sizes), **options)
            variable.setncatts(layout.attributes_of(name))
            if name not in layout.coordinates and (coordinates := layout.coordinates_along(sizes)):
                variable.coordinates = " ".join(coordinates)

        # All are declared before any is filled: each switch between the two goes through every variable.
        for name, (dimensions, values) in variables.items():
            sizes = dict(zip(dimensions, values.shape, strict=True))
            declare(name, sizes, str if values.dtype == object else values.dtype)
        for name in snapshots.fields:
            declare(name, layout.field_sizes, "f4", fill_value=np.nan, contiguous=True)
        for name, notes in (attributes or {}).items():
            (file if name == "/" else file[name]).setncatts(notes)

        for name, (_, values) in variables.items():
            file[name][:] = values
        for index in range(len(snapshots) if snapshots.fields else 0):
            for name, values in layout.fields_of(index).items():
                file[name][index] = values


def require_valid_names(names: Iterable[str]) -> None:
    """Refuse a name that NetCDF forbids, or that it would take for a path into a group."""
    for name in names:
        if not VALID_NAME.fullmatch(name) or len(name.encode()) > LONGEST_NAME:
            raise InputError(
                f"NetCDF cannot hold the name {name!r}. Rename it: start with a letter, a digit or _, "
                f"use no slash and no space at the end, and keep within {LONGEST_NAME} bytes."
            )


def _case_coordinate(labels: Sequence[str]) -> np.ndarray:
    """Integers where they read back as the same labels, which "007" would not."""
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", label) for label in labels):
        return np.array([int(label) for label in labels], "i8")
    return np.array(labels, object)
