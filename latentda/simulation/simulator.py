"""What a campaign asks of a simulator, and what it gets back."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from latentda.core.domain import Domain
from latentda.core.errors import InputError, require_known
from latentda.core.output_names import OutputNames
from latentda.core.snapshots import Snapshots
from latentda.simulation.design import Design

Point = Mapping[str, float]

VELOCITY_UNITS = {"u": "m s-1", "v": "m s-1", "x": "m", "y": "m", "time": "s"}


class CaseError(Exception):
    """One case failed, for the reason given. The campaign goes on without it."""


@dataclass(frozen=True, eq=False)
class Run(OutputNames):
    """The output of one case."""

    domain: Domain
    fields: tuple[str, ...]
    times: np.ndarray | None
    values: np.ndarray  # (time, field, point)
    units: Mapping[str, str]
    series: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()
    named_values: np.ndarray = field(default_factory=lambda: np.zeros((1, 0)))  # (time, named output)
    ignored: tuple[str, ...] = ()
    """What the simulator gave that is neither an output nor a coordinate."""

    @classmethod
    def first_of(cls, snapshots: Snapshots) -> "Run":
        return cls(
            domain=snapshots.domain,
            fields=snapshots.fields,
            times=None if snapshots.times is None else snapshots.times[0],
            values=snapshots.read_run(0),
            units=snapshots.units,
            series=snapshots.series,
            numbers=snapshots.numbers,
            named_values=snapshots.read_named(0),
        )

    def values_of(self, names: Iterable[str]) -> np.ndarray:
        """Some named outputs, as (time, name)."""
        columns = {name: column for column, name in enumerate(self.named)}
        return self.named_values[:, [columns[name] for name in names]]

    def without(self, names: Collection[str]) -> "Run":
        """The run less some named outputs."""
        series = tuple(name for name in self.series if name not in names)
        numbers = tuple(name for name in self.numbers if name not in names)
        return replace(self, series=series, numbers=numbers, named_values=self.values_of(series + numbers))


class Simulator(ABC):
    """Refuses bad settings when it is made, before any case runs. `run` is called from several threads."""

    batch_size = 1
    retries = 0
    """How often a batch that has a failure is run again."""
    solid_cells = False
    """Whether a point may be NaN throughout a run."""
    fingerprint = ""
    """Changes with whatever decides the results and is not among the flow's settings."""

    @abstractmethod
    def run(self, points: Sequence[Point], folder: Path) -> list[Run]:
        """Solve at most `batch_size` cases. `folder` does not exist yet; it is kept if the case fails."""

    def supervised(self) -> AbstractContextManager[None]:
        """Surrounds all runs. On leaving it, those still under way are ended if they can be."""
        return nullcontext()

    def close(self) -> None:  # noqa: B027 - most simulators hold nothing
        """Release what the runs needed."""


def require_positive(design: Design, names: Iterable[str]) -> None:
    """Refuse a design for a built-in flow unless it has exactly these parameters, all above 0."""
    names = list(names)
    require_known("parameter", design, names, "flow.ranges")
    for name in names:
        if name not in design:
            raise InputError(
                f"flow.ranges has no {name}. To hold it fixed, give it equal low and high values."
            )
        if design[name].min() <= 0:
            raise InputError(f"{name} goes down to {design[name].min():g}. Keep it above 0.")


def frame_times(duration: float, frames: int) -> np.ndarray:
    """Evenly spaced and without time 0, at which every case is at rest."""
    if not (frames >= 1 and 0 < duration < np.inf):
        raise InputError(f"flow.frames is {frames} and flow.duration is {duration}: both must be above 0.")
    return duration / frames * np.arange(1, frames + 1)


def cell_centres(low: float, high: float, count: int) -> np.ndarray:
    return low + (np.arange(count) + 0.5) * (high - low) / count
