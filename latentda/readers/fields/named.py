"""The variables of a dataset that have no place: series over time, and one scalar for each case."""

from collections import Counter
from collections.abc import Collection, Iterable

import numpy as np
import xarray as xr

from latentda.core.errors import InputError
from latentda.core.netcdf import ROLE
from latentda.readers.files import reading
from latentda.readers.names import CELLS, case_label, find_uncertainties, key

UNPLACED = "latentda_unplaced"
"""The attribute of a bare array whose axes could not be named. It holds the reason."""


class NamedVariables:
    """Sorts the variables that are not `taken`, as fields and coordinates are.

    One with a further dimension of text labels, such as gauges, gives a series or a scalar for each label.
    """

    def __init__(
        self,
        dataset: xr.Dataset,
        source: str,
        case_dims: tuple[str, ...],
        time_dims: tuple[str, ...],
        taken: Collection[str],
        space_dims: tuple[str, ...],
    ) -> None:
        self._dataset, self._source, self._dims = dataset, source, (*case_dims, *time_dims)
        self.series: dict[str, xr.Variable] = {}
        self.scalars: dict[str, xr.Variable] = {}
        self.variable_of: dict[str, str] = {}
        self.unread: list[str] = []
        """Variables that hold numbers and are neither."""
        bounds = {variable.attrs.get("bounds") for variable in dataset.variables.values()}
        labelled: dict[str, str] = {}
        for name, variable in ((str(name), variable) for name, variable in dataset.variables.items()):
            if name in taken or name in bounds or not _holds_numbers(variable):
                continue
            extra = [str(dim) for dim in variable.dims if dim not in self._dims]
            per_case = set(case_dims) <= set(variable.dims)
            fits = per_case and variable.dtype.kind in "fiu"
            if name not in dataset.data_vars:
                if fits and variable.dims == case_dims:
                    self._add(name, name, variable, time_dims)
            elif fits and not extra:
                self._add(name, name, variable, time_dims)
            elif fits and len(extra) == 1 and extra[0] not in space_dims and self._labels(extra[0]):
                labelled[name] = extra[0]
            elif key(name) not in CELLS and (per_case or UNPLACED in variable.attrs):
                self.unread.append(name)
        for name, prefix, suffix in _affixes(labelled):
            for index, label in enumerate(self._labels(labelled[name])):
                part = dataset.variables[name].isel({labelled[name]: index})
                self._add(f"{prefix}{label}{suffix}", name, part, time_dims)

    def role(self, name: str) -> str | None:
        return self._dataset.variables[self.variable_of[name]].attrs.get(ROLE)

    def is_labelled(self, name: str) -> bool:
        return self.variable_of[name] != name

    def expand(self, names: Iterable[str]) -> list[str]:
        """`names`, with a labelled variable standing for all its labels."""
        parts: dict[str, list[str]] = {}
        for name, variable in self.variable_of.items():
            parts.setdefault(variable, []).append(name)
        return [part for name in names for part in parts.get(name, [name])]

    def read(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        """A series or a scalar as float64, broadcast to `shape` (case, frame)."""
        variable = self.series[name] if name in self.series else self.scalars[name]
        with reading(self._source, "arrays of numbers"):
            values = variable.compute().transpose(*self._dims, missing_dims="ignore").values
        return np.broadcast_to(values.astype(float).reshape(shape[0], -1), shape)

    def _labels(self, dim: str) -> list[str]:
        """The text along a dimension: its coordinate, or else the one variable of text along it."""
        texts = {
            name: variable
            for name, variable in self._dataset.variables.items()
            if variable.dims == (dim,) and variable.dtype.kind in "OSUT"
        }
        found = [texts[dim]] if dim in texts else list(texts.values())
        return list(map(case_label, found[0].values)) if len(found) == 1 else []

    def _add(self, name: str, origin: str, variable: xr.Variable, time_dims: tuple[str, ...]) -> None:
        if name in self.variable_of:
            raise InputError(f"{self._source} has two outputs named '{name}'. Rename one.")
        self.variable_of[name] = origin
        (self.series if set(time_dims) & set(variable.dims) else self.scalars)[name] = variable


def _holds_numbers(variable: xr.Variable) -> bool:
    """True also for complex numbers and containers, which cannot be read but must not be overlooked."""
    if variable.dtype.kind == "O":
        return not all(cell is None or isinstance(cell, str | bytes) for cell in variable.values.flat)
    return variable.dtype.kind in "fiuc"


def _affixes(labelled: dict[str, str]) -> list[tuple[str, str, str]]:
    """What goes around each variable's labels: nothing, unless several variables share them."""
    uncertainties = find_uncertainties(labelled)
    measured = [name for name in labelled if name not in uncertainties.values()]
    sharing = Counter(labelled[name] for name in measured)
    prefixes = {name: f"{name}_" if sharing[labelled[name]] > 1 else "" for name in measured}
    return [(name, prefix, "") for name, prefix in prefixes.items()] + [
        (uncertainties[name], prefix, "_std") for name, prefix in prefixes.items() if name in uncertainties
    ]
