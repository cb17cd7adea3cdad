"""Declared systematic errors of measurements that are yet to be made, each as a direction in their values."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from latentda.core.errors import require_known
from latentda.core.noise import Deviation, Tolerance, check_tolerance
from latentda.emulation.model import Model
from latentda.inference.errors.systematic.kinds import DECLARED, Kind
from latentda.inference.errors.systematic.projection import kind_weights
from latentda.observing.sites import Sites
from latentda.observing.slopes import Slopes


@dataclass(frozen=True, eq=False)
class PlannedErrors:
    own: list[tuple[Kind, np.ndarray]]
    """The errors that each candidate has for itself, with their sizes by output."""
    shared: list[tuple[Kind, np.ndarray]]
    """Those that several candidates share, as do the readings of one series."""

    @classmethod
    def of(cls, model: Model, tolerance: Tolerance, measured: np.ndarray) -> "PlannedErrors":
        check_tolerance(tolerance)
        layout, errors = model.layout, cls([], [])
        every = np.arange(len(layout.outputs))
        field, number = layout.is_field(every), layout.is_number(every)
        for name, given in tolerance.items():
            kind, sizes = DECLARED[name], _by_output(model, name, given) * np.isin(every, measured)
            if kind.correlation in ("all", "sensor"):
                (errors.shared if kind.correlation == "all" else errors.own).append((kind, sizes))
                continue
            own = (field | number) & (kind.correlation == "channel")
            if (sizes * number * own).any():  # a candidate has one number at most, so one direction serves
                errors.own.append((kind, sizes * number))
            for output in np.flatnonzero(sizes * ~(number & own)):
                (errors.own if own[output] else errors.shared).append((kind, sizes * (every == output)))
        return errors

    def directions(self, model: Model, sites: Sites, points: Tensor, values: Tensor) -> Iterator[Tensor]:
        """(run, value, error), in standard deviations: of the own errors, and then of the shared ones."""
        slopes = values.new_zeros(len(values), 1, len(sites))
        if any(kind.weight.endswith("slope") for kind, _ in self.own + self.shared):
            slopes = Slopes(model, sites, torch.device("cpu"), rough_will_do=True)(points, values)
        weights = kind_weights(values, values, values, values, slopes)  # declared kinds use only the last two
        for errors in self.own, self.shared:
            parts = [weights[kind.weight] * torch.from_numpy(sizes[sites.outputs]) for kind, sizes in errors]
            yield torch.cat([slopes[:, :0], *parts], 1).mT


def _by_output(model: Model, kind: str, given: float | str | Mapping[str, float | str]) -> np.ndarray:
    outputs = model.layout.outputs
    named = given if isinstance(given, Mapping) else dict.fromkeys(outputs, given)
    require_known("output", named, outputs, f"tolerance.{kind}")
    return np.array([sum(Deviation.of(named.get(name, 0))) for name in outputs], float)
