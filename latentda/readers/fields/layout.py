"""What the dimensions and variables of a labelled dataset mean."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import xarray as xr

from latentda.core.domain import AXES, NOWHERE, Grid, Mesh
from latentda.core.errors import InputError, abridged
from latentda.core.snapshots import Snapshots
from latentda.readers.fields.named import UNPLACED, NamedVariables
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
    """A dataset's cases, times, domain and outputs. Nothing large is read until `read`.

    An `observed` dataset keeps the axes along which it is flat, as a line of sensors is. One that is
    placed `like` an earlier one shares its domain. A `single_run` is all that a simulator gave for one
    case: it has no parameters, and none of its numbers may go unread.
    """

    def __init__(
        self,
        dataset: xr.Dataset,
        source: str,
        settings: DataSettings,
        release: Callable[[], None] = lambda: None,
        like: Placement | None = None,
        observed: bool = False,
        single_run: bool = False,
    ) -> None:
        self.dataset, self.source = dataset, source
        self.roles = find_roles(dataset, settings.dimensions or {}, source)
        self.steady = "time" not in self.roles
        self.case_dims = self._dims("case")
        self.time_dims = tuple(dim for dim in self._dims("time") if dim not in self.case_dims)
        self.cases = (
            tuple(map(case_label, np.atleast_1d(self._values("case")))) if "case" in self.roles else ("0",)
        )
        for axis in AXES:  # along cases and times alone, a variable called y is a result
            if set() < set(self._dims(axis)) <= {*self.case_dims, *self.time_dims}:
                del self.roles[axis]
        self.axes = [axis for axis in AXES if axis in self.roles]
        self.space_dims = tuple(
            dict.fromkeys(dim for axis in reversed(self.axes) for dim in self._dims(axis))
        )
        if set(self.space_dims) & {*self.case_dims, *self.time_dims}:
            raise self._unclear("no coordinates x, y that all runs and times share")
        has_space = bool(self.space_dims or (observed and self.axes))
        self.fields = self._find_fields(settings.fields) if has_space else {}
        taken = {*self.roles.values(), *(name for name, _ in self.fields.values())}
        self.named = NamedVariables(dataset, source, self.case_dims, self.time_dims, taken, self.space_dims)
        self._choose_outputs(settings, all_results=observed or single_run)
        if single_run:
            self._require_one_run()
        if not settings.fields and (single_run or not self.fields):
            self._require_all_read()
        if not self.fields:
            self.axes, self.space_dims = [], ()
        sizes = {dim: dataset.sizes[dim] for dim in (*self.time_dims, *self.space_dims)}
        check_run_size(source, [len(self.fields), *sizes.values()])
        if 0 in (len(self.cases), *sizes.values()):
            raise InputError(
                f"{source} is empty. Export it again once the simulation has written its results."
            )
        self.placement = self._place(observed) if self.fields else Placement(NOWHERE, np.zeros(0, int))
        if (
            like
            and self.fields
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

    def units(self) -> dict[str, str]:
        named = {
            name: self.named.variable_of[name] for name in (*self.parameters, *self.series, *self.numbers)
        }
        named |= {field: name for field, (name, _) in self.fields.items()}
        named |= {new: self.roles[old] for new, old in zip(AXES, self.axes, strict=False)}
        named |= {} if self.steady else {"time": self.roles["time"]}
        named |= {name: name for name in self._swept_parameter()}
        variables = self.dataset.variables
        units = {new: variables[old].attrs.get("units") for new, old in named.items() if old in variables}
        return {name: str(unit) for name, unit in units.items() if unit}

    def named_values(self) -> list[np.ndarray]:
        """For each case, (time, series and then number)."""
        if not (names := self.series + self.numbers):
            return []
        values = np.stack([self.named.read(name, self._times.shape) for name in names], -1)
        return [
            run[np.argsort(t)[: np.isfinite(t).sum()]] for run, t in zip(values, self._times, strict=True)
        ]

    def snapshots(self) -> Snapshots:
        parameters = {name: self.named.read(name, (len(self.cases), 1))[:, 0] for name in self.parameters}
        return Snapshots(
            cases=self.cases,
            fields=tuple(self.fields),
            domain=self.placement.domain,
            parameters=parameters | self._swept_parameter(),
            times=None if self.steady else tuple(map(self.times_of, range(len(self.cases)))),
            read_run=self.read,
            units=self.units(),
            source=self.source,
            series=self.series,
            numbers=self.numbers,
            named_values=self.named_values(),
        )

    def _swept_parameter(self) -> dict[str, np.ndarray]:
        """The case dimension itself, where it is the one parameter of a sweep."""
        swept, variables = self.roles.get("case", "case"), self.dataset.variables
        if self.parameters or is_case_name(swept) or swept not in variables:
            return {}
        return {swept: self._coordinates("case").ravel()} if variables[swept].dtype.kind in "fiu" else {}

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
        return fields

    def _choose_outputs(self, settings: DataSettings, all_results: bool) -> None:
        """Keep the outputs in `settings.fields`, and tell the scalars that are numbers from the rest."""
        named, wanted = self.named, self.named.expand(settings.fields or ())
        requested = {*wanted, *named.scalars} if all_results else {*wanted}
        numbers = [
            name
            for name in named.scalars
            if named.role(name) == "output"
            or (named.role(name) is None and name in requested)
            or (
                named.role(name) is None
                and named.is_labelled(name)
                and name not in (settings.parameter_names or ())
            )
        ]
        chosen = choose_fields(dict.fromkeys([*self.fields, *named.series, *numbers]), wanted, self.source)
        results = set(numbers)
        self.fields = {name: self.fields[name] for name in chosen if name in self.fields}
        self.series = tuple(name for name in chosen if name in named.series)
        self.numbers = tuple(name for name in chosen if name in results)
        self.parameters = () if all_results else tuple(name for name in named.scalars if name not in results)
        self.undeclared = tuple(name for name in self.parameters if named.role(name) is None)

    def _require_one_run(self) -> None:
        if len(self.cases) > 1:
            raise InputError(
                f"{self.source} has an axis of {len(self.cases)} that is not among its coordinates, and must "
                f"be one run. Give time as well, or x, for {abridged(map(str, self.dataset.data_vars))}."
            )
        if not (self.fields or self.series or self.numbers or self.named.unread):
            raise InputError(f"{self.source} holds no number. Give at least one field, series or number.")

    def _require_all_read(self) -> None:
        for name in self.named.unread:
            variable = self.dataset[name]
            if problem := variable.attrs.get(UNPLACED):
                raise InputError(f"{self.source}: {problem}")
            raise self._unclear(
                f"'{name}', over ({', '.join(map(str, variable.dims))}), is not a field over all times and "
                "points, a series over time or a number"
            )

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
