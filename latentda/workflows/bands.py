"""Whole fields from a calibration, with a band that counts parameter and surrogate error."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from statistics import NormalDist

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from latentda.core.snapshots import Snapshots
from latentda.emulation.model import Model
from latentda.emulation.neighbours import nearest_runs
from latentda.workflows.posterior import Posterior
from latentda.workflows.result import Calibration

DRAWS = 32
NEIGHBOURS = 32
VALUES_CHECKED = 4096
VALUES_AT_ONCE, VALUES_REMEMBERED = 2**23, 2**27


@dataclass(frozen=True, eq=False)
class Band:
    """Each value lies between `lower` and `upper` with the calibration's `level` of probability."""

    estimate: Snapshots
    lower: Snapshots
    upper: Snapshots

    def together(self) -> Snapshots:
        """With fields such as u, u_lower and u_upper."""
        parts = {"": self.estimate, "_lower": self.lower, "_upper": self.upper}
        names = {name + suffix: name for suffix in parts for name in self.estimate.fields}
        units = self.estimate.units
        return replace(
            self.estimate,
            fields=tuple(names),
            units={**units, **{new: units[old] for new, old in names.items() if old in units}},
            read_run=lambda index: np.concatenate([part.read_run(index) for part in parts.values()], 1),
        )


def predict_band(
    model: Model,
    calibration: Calibration | Posterior,
    times: ArrayLike | None = None,
    *,
    extrapolate: bool = False,
) -> Band:
    posterior = calibration.posterior() if isinstance(calibration, Calibration) else calibration
    predictor, space = model.field_predictor, model.space
    estimates = dict(zip(posterior.parameters, posterior.estimate.T, strict=True))
    estimate = model.predict(estimates, times, cases=posterior.cases, extrapolate=extrapolate)
    chosen = None if times is None else estimate.times_of(0)
    size = model.layout.frame_count * model.layout.size

    @lru_cache(VALUES_REMEMBERED // size)  # cases share their neighbours
    def squared_error(run: int) -> Tensor:
        return predictor.held_out_error(run).square_()

    normal = NormalDist().inv_cdf((1 + posterior.level) / 2)
    stretch = _error_quantile(model, squared_error, posterior.level)

    @lru_cache(1)
    def centre_and_reach(case: int) -> tuple[np.ndarray, np.ndarray]:
        unit = space.to_unit({name: values[case] for name, values in estimates.items()})
        samples = np.random.default_rng(0).permutation(posterior.samples[case])[:DRAWS]
        draws, centre = (
            space.to_unit(dict(zip(posterior.parameters, samples.T, strict=True))),
            predictor.frames(unit)[0],
        )
        parts = predictor.features(draws).split(max(VALUES_AT_ONCE // size, 1))
        spread = sum(predictor.surrogate.readout(part).sub_(centre).square_().sum(0) for part in parts)
        error = _error_variance(model, squared_error, unit)
        reach = (normal**2 * spread / len(draws) + stretch**2 * error).sqrt()
        return predictor.as_run(centre, chosen), abs(predictor.as_run(reach, chosen))

    def edge(side: int) -> Snapshots:
        return replace(
            estimate, read_run=lambda case: centre_and_reach(case)[0] + side * centre_and_reach(case)[1]
        )

    return Band(edge(0), edge(-1), edge(1))


def _error_variance(model: Model, squared_error: Callable[[int], Tensor], unit: Tensor) -> Tensor:
    """(frame, value): the mean square error of the held-out runs near `unit` that reach each frame."""
    if (held_out := model.held_out) is None:
        return torch.zeros(())
    runs, weights = nearest_runs(
        unit, held_out.parameters, held_out.kernels.mean_metric(), len(held_out.store)
    )
    shares = (weights[0, :, None] + 1e-30) * held_out.store.present[runs[0]]
    shares = shares * (held_out.store.present[runs[0]].cumsum(0) <= NEIGHBOURS)
    shares = (shares / shares.sum(0)).float()
    variance = torch.zeros(model.layout.frame_count, model.layout.size)
    for run, share in zip(runs[0].tolist(), shares, strict=True):
        if share.any():
            variance.addcmul_(share[:, None], squared_error(run))
    return variance


def _error_quantile(model: Model, squared_error: Callable[[int], Tensor], level: float) -> float:
    """How many of `_error_variance`'s standard deviations hold `level` of the held-out runs' own errors."""
    if (held_out := model.held_out) is None:
        return 0.0
    generator, present = torch.Generator().manual_seed(0), held_out.store.present
    frames, values = (
        torch.randint(n, (VALUES_CHECKED,), generator=generator)
        for n in (present.shape[1], model.layout.size)
    )
    squares = torch.stack([squared_error(run)[frames, values] for run in range(len(present))]).double()
    seen = present[:, frames].double()
    runs, weights = nearest_runs(
        held_out.parameters,
        held_out.parameters,
        held_out.kernels.mean_metric(),
        NEIGHBOURS,
        torch.arange(len(present)),
    )
    mixing = torch.zeros(len(present), len(present), dtype=torch.float64).scatter(1, runs, weights)
    ratio = (squares / (mixing @ (seen * squares) / (mixing @ seen))).sqrt()
    return float(ratio[(seen > 0) & ratio.isfinite()].quantile(level))
