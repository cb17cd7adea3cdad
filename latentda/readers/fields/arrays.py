"""Arrays that do not name their axes: NumPy files, plain HDF5 and arrays in memory."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from latentda.core.domain import AXES
from latentda.core.errors import InputError, require_known
from latentda.readers.fields.named import UNPLACED
from latentda.readers.names import CELLS, case_label, find_role, key
from latentda.readers.settings import DataSettings

POINTS = ("coords", "coordinates", "points", "nodes", "vertices")
PARAMETERS = ("params", "parameters", "mu")


def label_arrays(
    given: Mapping[str, Any], source: str, settings: DataSettings, single_run: bool = False
) -> xr.Dataset:
    """Name the axes from the arrays' names and shapes, as (case, time, z, y, x) or (case, time, point).

    A `single_run` has no parameters, so there an array called mu is a result.
    """
    arrays = {str(name): _variable(array) for name, array in given.items()}
    shapes = ", ".join(f"{name} {array.shape}" for name, array in list(arrays.items())[:12])
    require_known("array", (settings.dimensions or {}).values(), arrays, source)
    try:
        return _Labeller(arrays, source, settings, single_run).dataset()
    except InputError:
        raise
    except ValueError as error:  # no order fits, or xarray found sizes that conflict
        raise InputError(
            f"{source}: the axes cannot be told from the shapes {shapes}. Give coordinates (x, y or coords) "
            "and time as arrays, or name the axes, as in data.order='[case,time,y,x]'."
        ) from error


class _Labeller:
    """Takes out the arrays that their names explain, then the fields. The rest are series and scalars."""

    def __init__(
        self, arrays: dict[str, xr.Variable], source: str, settings: DataSettings, single_run: bool
    ) -> None:
        self.arrays, self.source, self.settings, self.single_run = arrays, source, settings, single_run
        self.has_space = _has_space(arrays, settings)

    def dataset(self) -> xr.Dataset:
        cases, times = self._take_role("case"), self._take_role("time")
        table = None if self.single_run else self._take(PARAMETERS, scalar=self.has_space)
        field_names = self._take(["field_names"])
        parameter_names = self._take(["parameter_names", "param_names"])
        if self.has_space:
            dataset = self._fields(times is not None and times.ndim > 0, field_names)
            sizes = {dim: dataset.sizes[dim] for dim in ("case", "time") if dim in dataset.dims}
        else:
            dataset, sizes = xr.Dataset(), self._sizes_without_space(times)
        if table is not None:
            dataset = dataset.assign(self._parameters(table, parameter_names, sizes.get("case")))
        dataset = dataset.assign({n: _label_named(n, a, sizes, dataset) for n, a in self.arrays.items()})
        if not self.has_space:
            _refuse_x_like_time(dataset, self.source, self.settings)
        return _with_labels(_with_labels(dataset, "case", cases), "time", times)

    def _take(self, names: Sequence[str | None], scalar: bool = True) -> np.ndarray | None:
        """Remove and return the array of one of these names, which may or may not be a `scalar`."""
        for name, array in self.arrays.items():
            if (name in names or (name != "T" and key(name) in names)) and (scalar or array.ndim):
                return self.arrays.pop(name).values
        return None

    def _take_role(self, role: str) -> np.ndarray | None:
        name = (self.settings.dimensions or {}).get(role) or find_role(role, self.arrays)
        # With no field for it to place, a lone number called t is a result.
        return self._take([name], scalar=self.has_space or role == "case")

    def _fields(self, timed: bool, stored_names: np.ndarray | None) -> xr.Dataset:
        """The largest array and all of its shape, with their coordinates."""
        axes = {axis: values for axis in AXES if (values := self._take_role(axis)) is not None}
        points, cells = self._take(POINTS, scalar=False), self._take(CELLS, scalar=False)
        if points is not None:
            points = points.reshape(len(points), -1)
            axes |= dict(zip(AXES, points if len(points) < points.shape[1] else points.T, strict=False))
        shapes = {name: array.shape for name, array in self.arrays.items() if array.dtype.kind in "fiu"}
        shape = max(shapes.values(), key=math.prod)
        is_mesh = points is not None or cells is not None
        order = self.settings.order or _guess_order(shape, ["time"] * timed, axes, is_mesh)
        require_known("axis", order, ["case", "time", *AXES, "point", "component"], "data.order")
        if not len(set(order)) == len(order) == len(shape) > 0 or not (axes or set(order) & set(AXES)):
            raise ValueError("no order of the axes fits")

        count = next(iter(axes.values())).size if "point" in order and axes else None
        dataset, curvilinear = xr.Dataset(), [dim for dim in order if dim in AXES]
        for axis, values in axes.items():
            dataset.coords[axis] = ("point" if count else curvilinear if values.ndim > 1 else axis, values)
        if cells is not None:
            dataset["cells"] = ("cell", "vertex"), cells
        parts: dict[str, xr.Variable] = {}
        for name in (name for name in shapes if shapes[name] == shape):
            array = self.arrays.pop(name)
            array.dims = tuple(order)
            parts |= _split(name, array, count)
        names = _names(self.settings.field_names, stored_names, list(parts), self.source, "field_names")
        return dataset.assign(dict(zip(names, parts.values(), strict=True)))

    def _sizes_without_space(self, times: np.ndarray | None) -> dict[str, int]:
        """The numbers of cases and of times, as far as the arrays have those axes."""
        frames = {} if times is None else {"time": np.atleast_1d(times.squeeze()).shape[-1]}
        stacked = [a.shape[0] for a in self.arrays.values() if a.ndim and a.shape[1:] == (*frames.values(),)]
        return frames if self.single_run or not stacked else {"case": stacked[0], **frames}

    def _parameters(
        self, table: np.ndarray, stored_names: np.ndarray | None, cases: int | None
    ) -> dict[str, xr.Variable]:
        runs = cases or 1
        if table.ndim > 1 and runs not in table.shape:
            raise ValueError("the parameters are not one row per case")
        columns = (table if table.shape[:1] == (runs,) else table.T).reshape(runs, -1).T
        defaults = [f"parameter{index}" for index in range(len(columns))]
        names = _names(self.settings.parameter_names, stored_names, defaults, self.source, "parameter_names")
        return {
            name: xr.Variable("case", column) if cases else xr.Variable((), column[0])
            for name, column in zip(names, columns, strict=True)
        }


def _with_labels(dataset: xr.Dataset, dim: str, labels: np.ndarray | None) -> xr.Dataset:
    """With the coordinate of the cases or the times. Each case may have times of its own."""
    if labels is None:
        return dataset
    if dim == "time" and labels.squeeze().ndim == 2:
        return dataset.rename_dims(time="step").assign_coords(time=(("case", "step"), labels))
    return dataset.assign_coords(
        {dim: labels.ravel() if dim in dataset.dims or labels.size > 1 else labels.reshape(())}
    )


def _has_space(arrays: Mapping[str, xr.Variable], settings: DataSettings) -> bool:
    """Whether some array may be a field. If not, those called x or y are results like any other."""
    renamed, chosen = settings.dimensions or {}, {*(settings.parameter_names or ()), *(settings.fields or ())}
    if set(settings.order or ()) & {*AXES, "point"}:
        return True
    if any(key(name) in (*POINTS, *CELLS) and array.ndim for name, array in arrays.items()):
        return True
    named = {role: renamed.get(role) or find_role(role, arrays) or "" for role in ("case", "time", *AXES)}
    times = arrays[named["time"]].shape[-1:] if named["time"] else ()
    axes = [arrays[named[a]] for a in AXES if named[a] and named[a] not in chosen and arrays[named[a]].ndim]
    others = [
        array
        for name, array in arrays.items()
        if name not in (*named.values(), *(settings.parameter_names or ())) and array.dtype.kind in "fiu"
    ]
    return any(
        array.ndim >= len(times) + axis.ndim and (bool(named["x"]) or axis.size in array.shape)
        for axis in axes
        for array in others
    )


def _label_named(name: str, array: xr.Variable, sizes: Mapping[str, int], fields: xr.Dataset) -> xr.Variable:
    """A scalar or a series. Any other array keeps axes of its own, and the reason why it is not read."""
    per_case = {dim: size for dim, size in sizes.items() if dim == "case"}
    if array.shape == tuple(per_case.values()) or (not per_case and array.size == 1 != sizes.get("time")):
        return xr.Variable(tuple(per_case), array.values.reshape(tuple(per_case.values())), array.attrs)
    problem = (
        f"{name} is {array.shape}, which fits no output. "
        "Give all fields one shape and their coordinates, and a series one value for each time."
    )
    if array.shape == tuple(sizes.values()):
        alike = [dim for dim in (*AXES, "point") if fields.sizes.get(dim) == sizes["time"]]
        if not alike:
            return xr.Variable(tuple(sizes), array.values, array.attrs)
        problem = _ambiguity(name, alike[0])
    array.dims = tuple(f"{name}_axis{index}" for index in range(array.ndim))
    array.attrs = {UNPLACED: problem}
    return array


def _refuse_x_like_time(dataset: xr.Dataset, source: str, settings: DataSettings) -> None:
    series = [str(name) for name, variable in dataset.data_vars.items() if variable.dims == ("time",)]
    others = [name for name in series if name not in AXES]
    if "x" in series and others and "x" not in (settings.fields or ()):
        raise InputError(f"{source}: {_ambiguity(others[0], 'x')} If x is itself a series, rename it.")


def _ambiguity(name: str, axis: str) -> str:
    return (
        f"{name} is ambiguous: time and {axis} are equally long, so it could be a series or a profile. "
        "Name its axis in an xarray Dataset, or change the number of times."
    )


def _variable(array: Any) -> xr.Variable:
    if isinstance(array, xr.Variable):
        return array.copy(deep=False)
    return xr.Variable([f"axis{index}" for index in range(np.ndim(array))], np.asarray(array))


def _guess_order(
    shape: tuple[int, ...], time: list[str], axes: Mapping[str, np.ndarray], mesh: bool
) -> list[str]:
    """The first of the usual orders that fits the shape, or none."""
    nodes = list(axes.values())
    if not nodes:
        return []
    tails: list[tuple[list[str], tuple[int, ...]]] = []
    if nodes[0].ndim > 1:
        tails.append((list(axes)[::-1], nodes[0].shape))
    elif not mesh:
        tails += [
            (order, tuple(axes[axis].size for axis in order)) for order in (list(axes)[::-1], list(axes))
        ]
    for space, sizes in tails:
        if shape[-len(sizes) :] == sizes and 0 <= (spare := len(shape) - len(time) - len(space)) <= 1:
            return ["case"] * spare + time + space
    if all(values.shape == nodes[0].shape for values in nodes) and shape[-1] % nodes[0].size == 0:
        return ["case"] * (len(shape) > len(time) + 1) + time + ["point"]
    return []


def _split(name: str, array: xr.Variable, count: int | None) -> dict[str, xr.Variable]:
    """The fields that an array holds end to end or along a component axis."""
    if "component" in array.dims:
        parts = [array.isel(component=index) for index in range(array.sizes["component"])]
    elif count:
        parts = [
            array.isel(point=slice(start, start + count)) for start in range(0, array.sizes["point"], count)
        ]
    else:
        parts = [array]
    stem = "field" if key(name) == "snapshots" else name
    return (
        {name: parts[0]} if len(parts) == 1 else {f"{stem}{index}": part for index, part in enumerate(parts)}
    )


def _names(
    given: list[str] | None, stored: np.ndarray | None, defaults: list[str], source: str, setting: str
) -> list[str]:
    names = list(given or (defaults if stored is None else map(case_label, stored.ravel())))
    if not len(set(names)) == len(names) == len(defaults):
        raise InputError(
            f"{source}: data.{setting} needs {len(defaults)} distinct names, not {', '.join(names)}."
        )
    return names
