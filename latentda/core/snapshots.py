"""Simulation runs: the outputs of each case over time, and the parameters that produced them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from latentda.core.domain import NOWHERE, Domain
from latentda.core.errors import abridged
from latentda.core.netcdf import as_dataset
from latentda.core.output_names import OutputNames

if TYPE_CHECKING:
    import xarray as xr


LONGEST_LIST = 30
"""In characters, of the names of one kind in a `repr`."""


@dataclass(frozen=True, eq=False)
class Snapshots(OutputNames):
    """Runs of one simulator on one domain. Runs are read one at a time, so they need not fit in memory.

    An output is a field, a series or a number. The last two have a name but no place.
    """

    cases: tuple[str, ...]
    fields: tuple[str, ...]
    domain: Domain
    parameters: Mapping[str, np.ndarray]
    """Each parameter's value in each case. One that never varies is kept; the model treats it as fixed."""
    times: tuple[np.ndarray, ...] | None
    """Each case's ascending times, or None for steady data."""
    read_run: Callable[[int], np.ndarray]
    """The case at an index as float32 (time, field, point), NaN in solid cells. Steady runs have one time."""
    units: Mapping[str, str] = field(default_factory=dict)
    """By name of output, parameter, axis or `time`, where known."""
    left_out: Mapping[str, str] = field(default_factory=dict)
    """Cases of the source that are not among `cases`, each with the reason."""
    source: str = "the snapshots"
    series: tuple[str, ...] = ()
    """Outputs with one value at each of a case's times."""
    numbers: tuple[str, ...] = ()
    """Outputs with one value in each case."""
    named_values: Sequence[np.ndarray] = ()
    """For each case, float64 (time, series and then number). A number is the same at every time."""

    @classmethod
    def without_fields(cls, **members: Any) -> Snapshots:
        """Runs that have only series and numbers."""
        frames = [len(values) for values in members["named_values"]]
        return cls(
            fields=(), domain=NOWHERE, read_run=lambda index: np.zeros((frames[index], 0, 0), "f4"), **members
        )

    def read_named(self, index: int) -> np.ndarray:
        """The case at an index as (time, named output)."""
        return self.named_values[index] if self.named else np.zeros((len(self.times_of(index)), 0))

    def __len__(self) -> int:
        return len(self.cases)

    def __repr__(self) -> str:
        points = " × ".join(map(str, self.domain.shape))
        outputs = [f"{_brief(self.fields)} on {points} points"] if self.fields else []
        outputs += [f"series {_brief(self.series)}"] if self.series else []
        outputs += [f"numbers {_brief(self.numbers)}"] if self.numbers else []
        return f"Snapshots({len(self)} cases of {'; '.join(outputs)}; parameters {_brief(self.parameters)})"

    def times_of(self, index: int) -> np.ndarray:
        """The times of one case; a steady case has the single time 0."""
        return np.zeros(1) if self.times is None else self.times[index]

    def all_times(self) -> np.ndarray:
        """Every time at which some case has a frame."""
        return np.zeros(1) if self.times is None else np.unique(np.concatenate(self.times))

    def select(self, indices: Sequence[int] | np.ndarray) -> Snapshots:
        """The cases at `indices`, in that order."""
        chosen = [int(index) for index in indices]
        return replace(
            self,
            cases=tuple(self.cases[index] for index in chosen),
            parameters={name: values[chosen] for name, values in self.parameters.items()},
            times=None if self.times is None else tuple(self.times[index] for index in chosen),
            read_run=lambda index: self.read_run(chosen[index]),
            named_values=[self.named_values[index] for index in chosen] if self.named else (),
        )

    def without_repeats(self) -> Snapshots:
        """The longest run at each point of the design. A twin would predict a held-out run too well."""
        points = np.reshape(list(self.parameters.values()), (-1, len(self))).T
        offsets = (points - points.min(0)) / np.maximum(
            np.ptp(points, axis=0), 1e-3 * abs(points[0]) + 1e-300
        )
        kept: dict[bytes, int] = {}
        left_out = dict(self.left_out)
        for index in sorted(range(len(self)), key=lambda index: -len(self.times_of(index))):
            if (twin := kept.setdefault(offsets[index].round(5).tobytes(), index)) != index:
                left_out[self.cases[index]] = f"it repeats the parameters of case {self.cases[twin]}"
        return replace(self.select(sorted(kept.values())), left_out=left_out)

    def remarks(self) -> list[str]:
        return [f"Left out case {case}: {why}" for case, why in self.left_out.items()]

    def to_xarray(self) -> xr.Dataset:
        """All runs in the snapshot layout, in memory. A case is NaN at the times that it lacks."""
        return as_dataset(self)


def _brief(names: Collection[str]) -> str:
    """As many as fit, or only their count, so that four such lists stay within a couple of lines."""
    lists = (abridged(names, most) for most in range(min(len(names), LONGEST_LIST), 0, -1))
    return next((each for each in lists if len(each) <= LONGEST_LIST), f"({len(names):,})")
