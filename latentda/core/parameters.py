"""A simulator's named parameters, and the unit coordinates in which surrogates and solvers see them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from latentda.core.errors import InputError, require_known

RANGE_SLACK = 0.1
"""How far past the training range, as a share of it, a given value still counts as covered."""
NOTHING_VARIES = "No parameter varies between the runs, so there is nothing to learn."


@dataclass(frozen=True)
class Parameter:
    """A parameter whose range maps to [0, 1], by its logarithm if `log`."""

    name: str
    low: float
    high: float
    log: bool = False

    def __post_init__(self) -> None:
        if not (np.isfinite([self.low, self.high]).all() and self.low < self.high):
            raise InputError(f"The range of '{self.name}' is ({self.low}, {self.high}): give low < high.")

    def to_unit(self, values: Tensor) -> Tensor:
        if self.log:
            return (values / self.low).clamp_min(1e-30).log() / np.log(self.high / self.low)
        return (values - self.low) / (self.high - self.low)

    def from_unit(self, unit: Tensor) -> Tensor:
        return (
            self.low * (self.high / self.low) ** unit
            if self.log
            else self.low + unit * (self.high - self.low)
        )


@dataclass(frozen=True, eq=False)
class ParameterSpace:
    """The parameters that vary, and their ranges."""

    parameters: tuple[Parameter, ...]
    fixed: Mapping[str, float] = field(default_factory=dict)
    """Parameters that had one value in every run."""

    @classmethod
    def from_runs(cls, values: Mapping[str, np.ndarray], allow_log: bool) -> "ParameterSpace":
        varying = {name: v for name, v in values.items() if np.ptp(v) > 1e-9 * np.abs(v).max()}
        if not varying:
            raise InputError(NOTHING_VARIES)
        parameters = tuple(
            Parameter(name, float(v.min()), float(v.max()), allow_log and _suits_log(v))
            for name, v in varying.items()
        )
        return cls(parameters, {name: float(v[0]) for name, v in values.items() if name not in varying})

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(parameter.name for parameter in self.parameters)

    def __getitem__(self, name: str) -> Parameter:
        return self.parameters[self.names.index(name)]

    def check(self, values: Mapping[str, ArrayLike], where: str) -> dict[str, np.ndarray]:
        """Users' values as arrays, without those of fixed parameters, which must agree with the runs."""
        require_known("parameter", values, [*self.names, *self.fixed], where)
        checked = {}
        for name, given in values.items():
            try:
                column = np.atleast_1d(np.asarray(given, dtype=float))
            except (TypeError, ValueError):
                raise InputError(f"{where}: {name} is {given!r}. Give a number.") from None
            if column.ndim > 1 or not np.isfinite(column).all():
                raise InputError(f"{where}: {name} must be a finite number, or one for each case.")
            if name not in self.fixed:
                checked[name] = column
            elif not np.allclose(column, self.fixed[name], rtol=1e-5, atol=0):
                raise InputError(
                    f"{where}: {name} was {self.fixed[name]:g} in every training run, so the model knows no "
                    "other value. Leave it out, or train on runs in which it varies."
                )
        return checked

    def to_unit(self, values: Mapping[str, ArrayLike], where: str = "parameters") -> Tensor:
        """A value, or one per case, for every parameter, as (case, parameter)."""
        columns = self.check(values, where)
        if missing := [name for name in self.names if name not in columns]:
            raise InputError(
                f"{where}: no value for {', '.join(missing)}. Give every parameter of the model."
            )
        if len({len(column) for column in columns.values()} - {1}) > 1:
            raise InputError(f"{where}: the parameters have different numbers of values.")
        units = [p.to_unit(torch.tensor(columns[p.name])) for p in self.parameters]
        return torch.stack(torch.broadcast_tensors(*units), -1)

    def require_covered(self, unit: Tensor, cases: Sequence[str]) -> None:
        """Refuse to predict at `unit` (case, parameter) far outside the training range."""
        for case, index in outside_range(unit):
            parameter = self.parameters[index]
            raise InputError(
                f"Case {cases[case]}: {parameter.name} is {parameter.from_unit(unit[case, index]):g}, but "
                f"the model was trained on {parameter.low:g} to {parameter.high:g}. Check its units, or set "
                "extrapolate=true."
            )


def from_unit(parameters: tuple[Parameter, ...], unit: Tensor) -> Tensor:
    """Physical values of `unit` (..., parameter)."""
    return torch.stack([p.from_unit(unit[..., index]) for index, p in enumerate(parameters)], -1)


def outside_range(unit: Tensor) -> list[list[int]]:
    """The case and parameter of each value in `unit` that the training range does not cover."""
    return ((unit - 0.5).abs() > 0.5 + RANGE_SLACK).nonzero().tolist()


def sobol_points(count: int, dimensions: int) -> Tensor:
    """Evenly spread over the unit box, and the same in every call."""
    return torch.quasirandom.SobolEngine(dimensions, scramble=True, seed=0).draw(count, dtype=torch.float64)


def _suits_log(values: np.ndarray) -> bool:
    """Logarithms turn the products and ratios that physics depends on into sums.

    They are used unless they would crowd an evenly spread design into one end of the range.
    """
    low, high = values.min(), values.max()
    return bool(
        low > 0 and (high <= 10 * low or np.median(values) < (np.sqrt(low * high) + (low + high) / 2) / 2)
    )
