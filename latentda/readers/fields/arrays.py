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


def label_arrays(given: Mapping[str, Any], source: str, settings: DataSettings) -> xr.Dataset:
    """Name the axes from the arrays' names and shapes, as (case, time, z, y, x) or (case, time, point)."""
    arrays = {name: _variable(array) for name, array in given.items()}
    shapes = ", ".join(f"{name} {array.shape}" for name, array in list(arrays.items())[:12])
    renamed = settings.dimensions or {}
    require_known("array", renamed.values(), arrays, source)

    def take(names: Sequence[str | None]) -> np.ndarray | None:
        name = next((name for name in arrays if name in names or (name != "T" and key(name) in names)), None)
        return None if name is None else arrays.pop(name).values

    dataset = xr.Dataset()
    found = {role: take([renamed.get(role) or find_role(role, arrays)]) for role in ("case", "time", *AXES)}
    points, cells, table = take(POINTS), take(CELLS), take(PARAMETERS)
    field_names, parameter_names = take(["field_names"]), take(["parameter_names", "param_names"])
    fields = {name: a for name, a in arrays.items() if a.dtype.kind in "fiu" and a.ndim}
    if not fields:
        raise InputError(f"{source} holds no array of fields, only {shapes or 'nothing'}. Add one.")
    largest = max(fields.values(), key=lambda array: array.size)
    fields = {name: array for name, array in fields.items() if array.shape == largest.shape}

    if points is not None:
        points = points.reshape(len(points), -1)
        found |= dict(zip(AXES, points if len(points) < points.shape[1] else points.T, strict=False))
    axes = {axis: values for axis in AXES if (values := found[axis]) is not None}
    lead = ["time"] if found["time"] is not None and found["time"].ndim else []
    order = settings.order or _guess_order(largest.shape, lead, axes, points is not None or cells is not None)
    require_known("axis", order, ["case", "time", *AXES, "point", "component"], "data.order")
    unclear = InputError(
        f"{source}: the axes cannot be told from the shapes {shapes}. Give coordinates (x, y or coords) and "
        "time as arrays, or name the axes, as in data.order='[case,time,y,x]'."
    )
    if not len(set(order)) == len(order) == largest.ndim or not (axes or set(order) & set(AXES)):
        raise unclear
    sizes = dict(zip(order, largest.shape, strict=True))
    count = next(iter(axes.values())).size if "point" in order and axes else None
    try:
        for axis, values in axes.items():
            curvilinear = [dim for dim in order if dim in AXES]
            dataset.coords[axis] = ("point" if count else curvilinear if values.ndim > 1 else axis, values)
        for role in ("case", "time"):
            if (labels := found[role]) is not None:
                dataset.coords[role] = (role, labels.ravel()) if role in sizes else labels.reshape(())
        if cells is not None:
            dataset["cells"] = ("cell", "vertex"), cells
        parts: dict[str, xr.Variable] = {}
        for name, array in fields.items():
            array.dims = tuple(order)
            parts |= _split(name, array, count)
        names = _names(settings.field_names, field_names, list(parts), source, "field_names")
        dataset = dataset.assign(dict(zip(names, parts.values(), strict=True)))

        per_case = ("case",) if "case" in sizes else ()
        if table is not None:
            runs = sizes.get("case", 1)
            columns = (table if table.shape[:1] == (runs,) else table.T).reshape(runs, -1).T
            if table.ndim > 1 and runs not in table.shape:
                raise unclear
            defaults = [f"parameter{index}" for index in range(len(columns))]
            names = _names(settings.parameter_names, parameter_names, defaults, source, "parameter_names")
            dataset = dataset.assign(
                {n: (per_case, c if per_case else c[0]) for n, c in zip(names, columns, strict=True)}
            )
        for name, array in arrays.items():
            if name not in fields and array.shape == tuple(sizes[dim] for dim in per_case):
                dataset[name] = per_case, array.values, array.attrs
    except InputError:
        raise
    except ValueError as error:  # xarray found sizes that conflict
        raise unclear from error
    return dataset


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
