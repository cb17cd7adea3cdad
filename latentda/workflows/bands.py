"""Whole runs, with a band that counts the parameters' uncertainty and the model's errors."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from statistics import NormalDist

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from latentda.core.layout import OutputLayout
from latentda.core.snapshots import Snapshots
from latentda.emulation.model import Model
from latentda.emulation.neighbours import nearest_runs
from latentda.workflows.field_discrepancy import FieldDiscrepancy
from latentda.workflows.forecast import forecast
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
        """With outputs such as u, u_lower and u_upper."""
        parts, estimate = {"": self.estimate, "_lower": self.lower, "_upper": self.upper}, self.estimate
        units = {
            name + suffix: estimate.units[name]
            for suffix in parts
            for name in estimate.outputs
            if name in estimate.units
        }

        def suffixed(names: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(name + suffix for suffix in parts for name in names)

        def named(case: int) -> np.ndarray:
            series, numbers = np.split(
                np.stack([part.read_named(case) for part in parts.values()], 1), [len(estimate.series)], 2
            )
            return np.hstack([each.reshape(len(each), -1) for each in (series, numbers)])

        return replace(
            estimate,
            fields=suffixed(estimate.fields),
            series=suffixed(estimate.series),
            numbers=suffixed(estimate.numbers),
            units={**estimate.units, **units},
            read_run=lambda index: np.concatenate([part.read_run(index) for part in parts.values()], 1),
            named_values=[named(case) for case in range(len(estimate))],
        )


def predict_band(
    model: Model,
    calibration: Calibration | Posterior,
    times: ArrayLike | None = None,
    *,
    extrapolate: bool = False,
) -> Band:
    """Series and numbers are those of `forecast`."""
    posterior = calibration.posterior() if isinstance(calibration, Calibration) else calibration
    estimates = dict(zip(posterior.parameters, posterior.estimate.T, strict=True))
    estimate = model.predict(estimates, times, cases=posterior.cases, extrapolate=extrapolate)
    edges = [estimate] * 3
    if model.layout.fields:
        readers = _field_edges(model, posterior, model.predictor.chosen_times(times))
        edges = [replace(estimate, read_run=reader) for reader in readers]
    if model.layout.named:
        named = forecast(model, posterior, times, samples=1, extrapolate=extrapolate)
        edges = [
            replace(edge, named_values=_as_runs(values, model.layout, len(estimate.times_of(0))))
            for edge, values in zip(edges, (named.estimate, named.lower, named.upper), strict=True)
        ]
    return Band(*edges)


def _as_runs(values: np.ndarray, layout: OutputLayout, times: int) -> list[np.ndarray]:
    """A forecast's values (case, value) of all named outputs, as (time, output) for each case."""
    series, numbers = np.split(values, [len(layout.series) * times], 1)
    return list(
        np.dstack([series.reshape(len(values), -1, times).swapaxes(1, 2), numbers[:, None].repeat(times, 1)])
    )


def _field_edges(
    model: Model, posterior: Posterior, times: np.ndarray | None
) -> list[Callable[[int], np.ndarray]]:
    """Readers of each case's estimate, lower and upper. The band is Gaussian on each field's scale."""
    predictor, size = model.predictor, model.layout.frame_count * model.layout.size

    @lru_cache(VALUES_REMEMBERED // size)  # cases share their neighbours
    def squared_error(run: int) -> Tensor:
        return predictor.held_out_error(run).square_()

    def to_unit(points: np.ndarray) -> Tensor:
        return model.space.to_unit(dict(zip(posterior.parameters, points.T, strict=True)))

    normal = NormalDist().inv_cdf((1 + posterior.level) / 2)
    stretch = _error_quantile(model, squared_error, posterior.level)

    discrepancy = FieldDiscrepancy(model, posterior, times)

    @lru_cache(1)
    def edges(case: int) -> np.ndarray:
        unit = to_unit(posterior.estimate[case])
        draws = to_unit(np.random.default_rng(0).permutation(posterior.samples[case])[:DRAWS])
        centre, parts = (
            predictor.frames(unit)[0],
            predictor.features(draws).split(max(VALUES_AT_ONCE // size, 1)),
        )
        spread = sum(predictor.surrogate.readout(part).sub_(centre).square_().sum(0) for part in parts) / len(
            draws
        )
        surrogate = stretch**2 * _error_variance(model, squared_error, unit)
        centre = predictor.at_times(centre, times)

        def band(variance: Tensor) -> np.ndarray:
            reach = predictor.at_times(
                variance.expand(model.layout.frame_count, model.layout.size).sqrt(), times
            ).abs()
            return np.stack([predictor.fields(centre + side * reach) for side in (0, -1, 1)])

        if (found := discrepancy(case, unit, draws)) is None:
            return band(normal**2 * spread + surrogate)
        shift, variance = found
        fields = band(surrogate)
        reach = np.sqrt((fields[1:] - fields[0]) ** 2 + normal**2 * variance)
        return _signed(fields[0] + shift + np.stack([0 * reach[0], -reach[0], reach[1]]), model.layout)

    return [partial(lambda side, case: edges(case)[side], side) for side in range(3)]


def _signed(fields: np.ndarray, layout: OutputLayout) -> np.ndarray:
    """Fields (..., field, point), kept from crossing zero where no run did."""
    return layout.scales[: len(layout.fields)].signed(torch.from_numpy(fields).mT).mT.float().numpy()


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
