"""What the dimensions and variables of a labelled dataset mean."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import xarray as xr

from latentda.core.domain import AXES, Grid, Mesh
from latentda.core.errors import InputError
from latentda.core.snapshots import Snapshots
from latentda.readers.fields.points import Placement, place_points, same_points, varying_axes
from latentda.readers.fields.roles import find_roles, is_case_name
from latentda.readers.files import reading
from latentda.readers.names import CELLS, case_label, choose_fields, component_names, key
from latentda.readers.runs import check_run_size
from latentda.readers.settings import DataSettings


@dataclass(frozen=True, eq=False)
class _RunReader:
    """All that reading needs, apart from the dataset, so that each file does not keep a copy of the mesh."""

    columns: list[xr.Variable]
    case_dims: tuple[str, ...]
    sizes: dict[str, int]  # of time and space
    times: np.ndarray
    placement: Placement
    release: Callable[[], None]
    source: str

    def __call__(self, index: int, dtype: str = "f4") -> np.ndarray:
        """One case as (time, field, point)."""
        times, count = self.times[index], len(self.placement.order)
        frames = np.argsort(times)[: np.isfinite(times).sum()]
        in_order = np.array_equal(frames, np.arange(len(times)))
        values = np.empty((len(frames), len(self.columns), count), dtype)
        with reading(self.source, "arrays of numbers"), np.errstate(over="ignore"):
            for column, variable in enumerate(self.columns):
                run = variable.isel(dict.fromkeys(self.case_dims, index), missing_dims="ignore").compute()
                block = run.set_dims(self.sizes).values.reshape(-1, count)
                values[:, column] = self.placement.arrange(block if in_order else block[frames])
        self.release()
        return values


class Layout:
    """A dataset's cases, times, domain and fields. Nothing large is read until `read`.

    An `observed` dataset keeps the axes along which it is flat, as a line of sensors is. One that is
    placed `like` an earlier one shares its domain.
    """

    def __init__(
        self,
        dataset: xr.Dataset,
        source: str,
        settings: DataSettings,
        release: Callable[[], None] = lambda: None,
        like: Placement | None = None,
        observed: bool = False,
    ) -> None:
        self.dataset, self.source = dataset, source
        self.roles = find_roles(dataset, settings.dimensions or {}, source)
        self.steady = "time" not in self.roles
        self.case_dims = self._dims("case")
        self.time_dims = tuple(dim for dim in self._dims("time") if dim not in self.case_dims)
        self.cases = (
            tuple(map(case_label, np.atleast_1d(self._values("case")))) if "case" in self.roles else ("0",)
        )
        self.axes = [axis for axis in AXES if axis in self.roles]
        self.space_dims = tuple(
            dict.fromkeys(dim for axis in reversed(self.axes) for dim in self._dims(axis))
        )
        if not self.axes or set(self.space_dims) & {*self.case_dims, *self.time_dims}:
            raise self._unclear("no coordinates x, y that all runs and times share")
        self.fields = self._find_fields(settings.fields)
        sizes = {dim: dataset.sizes[dim] for dim in (*self.time_dims, *self.space_dims)}
        check_run_size(source, [len(self.fields), *sizes.values()])
        if 0 in (len(self.cases), *sizes.values()):
            raise InputError(
                f"{source} is empty. Export it again once the simulation has written its results."
            )
        self.placement = self._place(observed)
        if (
            like
            and np.array_equal(like.order, self.placement.order)
            and same_points(like.domain.points, self.placement.domain.points)
        ):
            self.placement = like
        self._times = self._find_times()
        columns = []
        for name, component in self.fields.values():
            variable = dataset.variables[name]
            columns.append(
                variable.isel(
                    {str(d): 0 for d in variable.dims if d not in (*sizes, *self.case_dims)} | component
                )
            )
        self.read = _RunReader(columns, self.case_dims, sizes, self._times, self.placement, release, source)
        if len(set(self.cases)) < len(self.cases):
            twice = next(case for case in self.cases if self.cases.count(case) > 1)
            raise InputError(f"{source}: case '{twice}' occurs twice. Give each case a name of its own.")

    def times_of(self, index: int) -> np.ndarray:
        return np.sort(self._times[index])[: np.isfinite(self._times[index]).sum()]

    def units(self, parameters: Iterable[str] = ()) -> dict[str, str]:
        named = {name: name for name in parameters} | {
            field: name for field, (name, _) in self.fields.items()
        }
        named |= {new: self.roles[old] for new, old in zip(AXES, self.axes, strict=False)}
        named |= {} if self.steady else {"time": self.roles["time"]}
        variables = self.dataset.variables
        units = {new: variables[old].attrs.get("units") for new, old in named.items() if old in variables}
        return {name: str(unit) for name, unit in units.items() if unit}

    def snapshots(self) -> Snapshots:
        variables = self.dataset.variables
        parameters = {
            str(name): np.atleast_1d(variable.values).astype(float)
            for name, variable in variables.items()
            if variable.dims == self.case_dims
            and variable.dtype.kind in "fiu"
            and name not in self.roles.values()
        }
        swept = self.roles.get("case", "case")
        if (
            not parameters
            and not is_case_name(swept)
            and swept in variables
            and variables[swept].dtype.kind in "fiu"
        ):
            parameters = {swept: self._coordinates("case").ravel()}  # a sweep along one parameter
        return Snapshots(
            cases=self.cases,
            fields=tuple(self.fields),
            domain=self.placement.domain,
            parameters=parameters,
            times=None if self.steady else tuple(map(self.times_of, range(len(self.cases)))),
            read_run=self.read,
            units=self.units(parameters),
            source=self.source,
        )

    def _unclear(self, problem: str) -> InputError:
        sizes = ", ".join(f"{dim} ({size})" for dim, size in self.dataset.sizes.items())
        return InputError(
            f"{self.source}: {problem}. Its dimensions are {sizes or 'none'}. "
            "Say which is which, as in data.dimensions='{case:member,time:step,x:i,y:j}'."
        )

    def _dims(self, role: str) -> tuple[str, ...]:
        return tuple(map(str, self.dataset[self.roles[role]].dims)) if role in self.roles else ()

    def _values(self, role: str) -> np.ndarray:
        """A dimension without coordinates counts from zero."""
        return self.dataset[self.roles[role]].values

    def _coordinates(self, role: str) -> np.ndarray:
        values = self._values(role)
        if values.dtype.kind == "m":
            return values / np.timedelta64(1, "s")
        if values.dtype.kind not in "fiu" or (role != "time" and not np.isfinite(values).all()):
            raise InputError(
                f"{self.source}: '{self.roles[role]}' must hold plain numbers, not dates, text or gaps."
            )
        if role == "time" and values.dtype == np.float32:
            values = values.astype(str)  # so that 0.1 is the 0.1 of a table of measurements
        return values.astype(float)

    def _find_fields(self, wanted: list[str] | None) -> dict[str, tuple[str, dict[str, int]]]:
        """For each field, its variable and which component of it."""
        needed = {*self.case_dims, *self.time_dims, *self.space_dims}
        fields: dict[str, tuple[str, dict[str, int]]] = {}
        for name, variable in ((str(name), variable) for name, variable in self.dataset.data_vars.items()):
            # A mask or a map that lacks cases or times is a field only on request.
            lacking = (set(self.space_dims) if wanted and name in wanted else needed) - set(variable.dims)
            if lacking or name in self.roles.values() or variable.dtype.kind not in "fiu":
                continue
            extra = [str(dim) for dim, size in variable.sizes.items() if dim not in needed and size > 1]
            if not extra:
                fields[name] = name, {}
            elif tuple(extra) == self._dims("component"):
                labels = self._values("component")
                parts = component_names(name, len(labels))
                if labels.dtype.kind in "OSUT":
                    parts = [f"{name}{part}" if part in AXES else part for part in map(case_label, labels)]
                fields |= {part: (name, {extra[0]: index}) for index, part in enumerate(parts)}
            elif not wanted or name in wanted:
                raise self._unclear(f"'{name}' has a dimension '{extra[0]}' of unknown meaning")
        if not fields:
            raise self._unclear(f"no variable spans {', '.join(sorted(needed))}")
        return {name: fields[name] for name in choose_fields(fields, wanted, self.source)}

    def _find_times(self) -> np.ndarray:
        """(case, frame), NaN past the end of a shorter run."""
        if self.steady:
            return np.zeros((len(self.cases), 1))
        sizes = {dim: self.dataset.sizes[dim] for dim in (*self.case_dims, *self.time_dims)}
        times = xr.Variable(self._dims("time"), self._coordinates("time")).set_dims(sizes).values
        return times.reshape(len(self.cases), -1)

    def _place(self, observed: bool) -> Placement:
        sizes = {dim: self.dataset.sizes[dim] for dim in self.space_dims}
        along = {axis: xr.Variable(self._dims(axis), self._coordinates(axis)) for axis in self.axes}
        if not observed:
            self.axes = [axis for axis in self.axes if varying_axes(along[axis].values.reshape(-1, 1))[0]]
            if not self.axes:
                raise self._unclear("the fields have a single point")
        nodes = [along[axis] for axis in self.axes]
        if (
            all(v.ndim == 1 for v in nodes)
            and len({v.dims for v in nodes}) == len(nodes)
            and "point" not in sizes
        ):
            for axis, values in zip(self.axes, nodes, strict=True):
                if len(np.unique(values)) < values.size:
                    raise InputError(
                        f"{self.source}: '{self.roles[axis]}' repeats a value. Remove the repeat."
                    )
            index = np.arange(np.prod(list(sizes.values()))).reshape([v.size for v in nodes[::-1]])
            order = index[np.ix_(*[np.argsort(v.values) for v in nodes[::-1]])]
            return Placement(Grid(tuple(np.sort(v.values) for v in nodes)), order.ravel())
        points = np.stack([values.set_dims(sizes).values.ravel() for values in nodes], -1)
        if len(sizes) > 1:
            return place_points(points)
        return Placement(Mesh(points, None if observed else self._find_cells(points)), np.arange(len(points)))

    def _find_cells(self, points: np.ndarray) -> np.ndarray | None:
        name = next((name for name in self.dataset.variables if key(str(name)) in CELLS), None)
        if name is None or self.dataset[name].ndim != 2:
            return None
        cells, corners = self.dataset[name].values, points.shape[1] + 1
        cells = cells.T if cells.shape[0] == corners != cells.shape[1] else cells
        if cells.shape[1] == 4 and corners == 3:  # quadrilaterals
            cells = np.concatenate([cells[:, :3], cells[:, [0, 2, 3]]])
        if cells.min() >= 1 and cells.max() == len(points):  # as Fortran and MATLAB count
            cells = cells - 1
        if cells.shape[1] != corners or not 0 <= cells.min() <= cells.max() < len(points):
            raise InputError(
                f"{self.source}: '{name}' must list {corners} points per cell, from 0 to {len(points) - 1}."
            )
        return cells.astype(np.int64)
