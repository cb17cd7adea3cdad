"""Measurements to calibrate against. Each case is a calibration problem of its own."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from latentda.core.errors import InputError
from latentda.core.noise import NoiseLaw, NoiseStd, Tolerance, check_noise_std, check_tolerance

if TYPE_CHECKING:
    from torch import Tensor

FieldFunction = Callable[[dict[str, "Tensor"]], "Tensor"]


@dataclass(frozen=True, eq=False)
class Readings:
    """What was measured in one case, a row per place and time.

    Cases with the same sensors may share their `times` and `positions` arrays.
    """

    case: str
    times: np.ndarray | None
    """(row,), or None for steady data. NaN in a row that gives none, as one of numbers need not."""
    positions: np.ndarray
    """(row, axis), in the order x, y, z. NaN in a row that gives none, and no axis if no row does."""
    values: np.ndarray
    """(row, field), NaN where a field was not measured."""
    noise_std: np.ndarray | None = None
    """(row, field): each value's own uncertainty, NaN where the observations' `noise_std` applies."""
    sensors: np.ndarray | None = None
    """(row,): the user's name for the sensor, where the source gives one."""
    lines: np.ndarray | None = None
    """(row,): the line in the source file, for messages."""
    below: np.ndarray | None = None
    """(row, field): true where the value is a detection limit, which the reading was below."""


@dataclass(frozen=True)
class NoiseCorrelation:
    """Noise within a field is correlated as exp(-distance / length - lag / duration).

    Zero means not at all.
    """

    length: float = 0.0
    duration: float = 0.0


@dataclass(frozen=True, eq=False)
class Observations:
    """Readings of some outputs in one or more cases.

    `fields` are as the source spells them. Calibration matches them to the model's without regard to letter
    case, and ignores those that the model lacks, such as a logger's battery voltage.
    """

    fields: tuple[str, ...]
    readings: tuple[Readings, ...]
    noise_std: NoiseStd = None
    correlation: NoiseCorrelation = NoiseCorrelation()
    unreadable: Mapping[str, str] = field(default_factory=dict)
    """Columns that hold text, each with the message to raise should the model have a field of that name."""
    unexplained: Mapping[str, str] = field(default_factory=dict)
    """Columns that may name cases, each with the message to raise unless the model has such a field."""
    units: Mapping[str, str] = field(default_factory=dict)
    """By name of field, axis or `time`, where the source states them."""
    source: str = "the observations"
    may_give_parameters: bool = False
    """Whether a column named after a parameter is a known value, as in a table but not beside fields."""
    read_again: Callable[[Collection[str]], "Observations"] | None = None
    """Only a model can tell that a column `y` is an output. This takes the columns named as values."""
    law: NoiseLaw = field(default_factory=NoiseLaw)
    tolerance: Tolerance = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_noise_std(self.noise_std)
        check_tolerance(self.tolerance)
        if min(self.correlation.length, self.correlation.duration) < 0:
            raise InputError("The noise's correlation length and duration must not be negative.")

    @property
    def cases(self) -> tuple[str, ...]:
        return tuple(readings.case for readings in self.readings)

    def __repr__(self) -> str:
        count = sum(int(np.isfinite(readings.values).sum()) for readings in self.readings)
        return f"Observations({count} values of {', '.join(self.fields)} in {len(self.readings)} cases)"


@dataclass(frozen=True, eq=False)
class DerivedObservations:
    """Measurements of any differentiable function of the fields, such as a speed or a line average."""

    operator: FieldFunction
    """From each field by name, as (batch, time, y, x), to (batch, ...). Steady fields have no time axis."""
    values: ArrayLike
    """(value,) for one case, or (case, ...). NaN is a gap."""
    times: ArrayLike | None = None
    """The times of the fields that `operator` is given. By default, all of the model's."""
    noise_std: ArrayLike | None = None
    """One standard deviation, or one for each value of a case. None estimates it."""

    def __post_init__(self) -> None:
        table = self.table()
        if np.isinf(table).any() or np.isnan(table).all(1).any():
            raise InputError(
                "Each case needs at least one value, and none may be infinite. Use NaN for gaps."
            )
        if self.noise_std is not None:
            if np.size(self.noise_std) not in (1, table.shape[1]):
                raise InputError(
                    f"Give one noise_std, or one for each of the {table.shape[1]} values of a case."
                )
            check_noise_std(float(np.min(self.noise_std)))

    def table(self) -> np.ndarray:
        values = np.atleast_2d(np.asarray(self.values, float))
        return values.reshape(len(values), -1)

    @property
    def cases(self) -> tuple[str, ...]:
        return tuple(map(str, range(len(self.table()))))
