"""Arrays that do not name their axes: NumPy files, plain HDF5 and arrays in memory."""

import shutil
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing

from latentda.core.domain import AXES
from latentda.core.errors import InputError, require_known
from latentda.readers.fields.named import UNPLACED
from latentda.readers.files import reading
from latentda.readers.names import CELLS, case_label, find_role, key
from latentda.readers.settings import DataSettings

POINTS = ("coords", "coordinates", "points", "nodes", "vertices")
PARAMETERS = ("params", "parameters", "mu")


class _NpyFile(xr.backends.BackendArray):
    """Mapped only while it is read, because the pages of a lasting map count as memory in use."""

    def __init__(self, path: Path, source: object, owner: object = None) -> None:
        self.path, self.owner = path.absolute(), owner
        with reading(source, "a NumPy array of numbers"):
            mapped = np.load(path, mmap_mode="r")
            self.shape, self.dtype = mapped.shape, mapped.dtype

    def __getitem__(self, index: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(
            index,
            self.shape,
            indexing.IndexingSupport.BASIC,
            lambda at: np.array(np.load(self.path, "r")[at]),
        )

    def variable(self) -> xr.Variable:
        return xr.Variable([f"axis{i}" for i in range(len(self.shape))], indexing.LazilyIndexedArray(self))


def open_arrays(paths: Sequence[Path]) -> dict[str, xr.Variable]:
    """The arrays of .npy and .npz files by name, unread. An archive is unpacked to a temporary folder."""
    arrays = {}
    for path in paths:
        if path.suffix.lower() == ".npy":
            arrays[path.stem] = _NpyFile(path, path).variable()
            continue
        folder = tempfile.TemporaryDirectory(prefix="latentda-")  # removed along with the arrays
        with reading(path, "a NumPy archive"), zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > shutil.disk_usage(folder.name).free:
                raise InputError(f"{path} is too large to unpack in {tempfile.gettempdir()}. Set TMPDIR.")
            for name in archive.namelist():
                unpacked = Path(archive.extract(name, folder.name))
                arrays[unpacked.stem] = _NpyFile(unpacked, f"{path}, {name},", folder).variable()
    return arrays


def label_arrays(
    given: Mapping[str, Any], source: str, settings: DataSettings, single_run: bool = False
) -> xr.Dataset:
    """Name the axes from the arrays' names and shapes, as (case, time, z, y, x) or (case, time, point)."""
    arrays = {str(name): _variable(array) for name, array in given.items()}
    shapes = ", ".join(f"{name} {array.shape}" for name, array in list(arrays.items())[:12])
    renamed = settings.dimensions or {}
    require_known("array", renamed.values(), arrays, source)
    has_space = _has_space(arrays, settings)

    def take(names: Sequence[str | None], least_ndim: int = 0) -> np.ndarray | None:
        found = (name for name in arrays if name in names or (name != "T" and key(name) in names))
        name = next((name for name in found if arrays[name].ndim >= least_ndim), None)
        return None if name is None else arrays.pop(name).values

    def take_role(role: str) -> np.ndarray | None:
        # With no field for it to place, a lone number called t or z is a result.
        return take([renamed.get(role) or find_role(role, arrays)], 0 if has_space or role == "case" else 1)

    labels = {role: values for role in ("case", "time") if (values := take_role(role)) is not None}
    table = None if single_run else take(PARAMETERS, 0 if has_space else 1)
    field_names, parameter_names = take(["field_names"]), take(["parameter_names", "param_names"])
    try:
        if has_space:
            axes = {axis: values for axis in AXES if (values := take_role(axis)) is not None}
            dataset = _label_fields(
                arrays,
                axes,
                take(POINTS, 1),
                take(CELLS, 1),
                "time" in labels and labels["time"].ndim > 0,
                settings,
            )
            names = _names(settings.field_names, field_names, _fields_of(dataset), source, "field_names")
            dataset = dataset.rename(dict(zip(_fields_of(dataset), names, strict=True)))
            sizes = {dim: dataset.sizes[dim] for dim in ("case", "time") if dim in dataset.dims}
        else:
            dataset, sizes = xr.Dataset(), _sizes_without_space(arrays, labels, single_run)
        for role, values in labels.items():
            dims = tuple(sizes)[-values.ndim :] if role == "time" and values.ndim > 1 else (role,)
            if len(dims) == 1 or values.size == sizes.get(role):
                dataset.coords[role] = (role, values.ravel()) if role in sizes else values.reshape(())
            else:  # each case on its own times
                dataset.coords["clock"] = dims, values
        if table is not None:
            columns = _parameter_columns(table, sizes.get("case"))
            defaults = [f"parameter{index}" for index in range(len(columns))]
            names = _names(settings.parameter_names, parameter_names, defaults, source, "parameter_names")
            dataset = dataset.assign(dict(zip(names, columns, strict=True)))
        dataset = dataset.assign({name: _label_named(name, a, sizes, dataset) for name, a in arrays.items()})
    except InputError:
        raise
    except ValueError as error:  # no order fits, or xarray found sizes that conflict
        raise InputError(
            f"{source}: the axes cannot be told from the shapes {shapes}. Give coordinates (x, y or coords) "
            "and time as arrays, or name the axes, as in data.order='[case,time,y,x]'."
        ) from error
    if not has_space:
        _refuse_x_like_time(dataset, source, settings)
    return dataset.rename(time="step").rename(clock="time") if "clock" in dataset.coords else dataset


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


def _label_fields(
    arrays: dict[str, xr.Variable],
    axes: dict[str, np.ndarray],
    points: np.ndarray | None,
    cells: np.ndarray | None,
    timed: bool,
    settings: DataSettings,
) -> xr.Dataset:
    """The largest array and all of its shape, with their coordinates. They are taken out of `arrays`."""
    numeric = {name: array for name, array in arrays.items() if array.dtype.kind in "fiu"}
    shape = max(numeric.values(), key=lambda array: array.size).shape
    if points is not None:
        points = points.reshape(len(points), -1)
        axes = axes | dict(zip(AXES, points if len(points) < points.shape[1] else points.T, strict=False))
    order = settings.order or _guess_order(
        shape, ["time"] * timed, axes, points is not None or cells is not None
    )
    require_known("axis", order, ["case", "time", *AXES, "point", "component"], "data.order")
    if not len(set(order)) == len(order) == len(shape) > 0 or not (axes or set(order) & set(AXES)):
        raise ValueError("no order of the axes fits")
    count = next(iter(axes.values())).size if "point" in order and axes else None
    dataset = xr.Dataset()
    for axis, values in axes.items():
        curvilinear = [dim for dim in order if dim in AXES]
        dataset.coords[axis] = ("point" if count else curvilinear if values.ndim > 1 else axis, values)
    if cells is not None:
        dataset["cells"] = ("cell", "vertex"), cells
    for name, array in numeric.items():
        if array.shape == shape:
            array.dims = tuple(order)
            dataset = dataset.assign(_split(name, arrays.pop(name), count))
    return dataset


def _fields_of(dataset: xr.Dataset) -> list[str]:
    return [str(name) for name in dataset.data_vars if name != "cells"]


def _sizes_without_space(
    arrays: Mapping[str, xr.Variable], labels: Mapping[str, np.ndarray], single_run: bool
) -> dict[str, int]:
    """The numbers of cases and of times, as far as the arrays have those axes."""
    times = {"time": np.atleast_1d(labels["time"].squeeze()).shape[-1]} if "time" in labels else {}
    stacked = [a.shape[0] for a in arrays.values() if a.ndim and a.shape[1:] == tuple(times.values())]
    return times if single_run or not stacked else {"case": stacked[0], **times}


def _parameter_columns(table: np.ndarray, cases: int | None) -> list[xr.Variable]:
    runs = cases or 1
    if table.ndim > 1 and runs not in table.shape:
        raise ValueError("the parameters are not one row per case")
    columns = (table if table.shape[:1] == (runs,) else table.T).reshape(runs, -1).T
    return [xr.Variable("case", column) if cases else xr.Variable((), column[0]) for column in columns]


def _label_named(name: str, array: xr.Variable, sizes: Mapping[str, int], fields: xr.Dataset) -> xr.Variable:
    """A scalar or a series. Any other array keeps axes of its own, and the reason why it is not read."""
    per_case = {dim: size for dim, size in sizes.items() if dim == "case"}
    if array.shape == tuple(per_case.values()) or (not per_case and array.size == 1 != sizes.get("time")):
        return xr.Variable(tuple(per_case), array.values.reshape(tuple(per_case.values())), array.attrs)
    problem = (
        f"{name} is {array.shape}, which fits no output. "
        "Give all fields one shape, and a series one value for each time."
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
