"""Conditioning forecasts on a case's readings, so that a band is tight near them and wide away from them.

The errors of the surrogate and of the simulator are correlated between the readings and the values forecast.
So the residuals predict part of them, by kriging (Kennedy and O'Hagan, J. R. Stat. Soc. B 63, 2001).
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Generator, Tensor

from latentda.emulation.model import Model
from latentda.inference.errors.systematic.kinds import DECLARED, LEARNT, Kind
from latentda.inference.errors.systematic.projection import kind_weights
from latentda.observing.correlations import geometry_of, nearness, smooth_correlations
from latentda.observing.sites import Sites
from latentda.observing.slopes import Slopes
from latentda.workflows.traces import Trace

SAMPLED_SHARE = 0.5
"""Of the surrogate's variance, what follows the runs' covariance. The rest is shared only with neighbours."""
JITTER = 1e-9
SIMULATOR = [kind for kind in LEARNT if kind.source == "simulator"]


class Readings:
    """One layout of readings, and what all cases that have it share."""

    def __init__(self, model: Model, sites: Sites) -> None:
        self.model, self.sites = model, sites
        self.slopes = Slopes(model, sites, torch.device("cpu"))
        geometry = geometry_of(sites, model.layout, None, self.slopes, torch.device("cpu"), len(sites))
        assert geometry is not None
        self.geometry = geometry


@dataclass(frozen=True, eq=False)
class CaseErrors:
    """One case's systematic errors, about its estimate."""

    readings: Readings
    trace: Trace
    unit: Tensor  # (parameter,)
    fitted: Tensor  # (reading,)

    @property
    def has_discrepancy(self) -> bool:
        return any(kind.name in self.trace.sizes for kind in SIMULATOR)

    def among_readings(self) -> Tensor:
        """(reading, reading): the covariance of their noise and of every systematic error."""
        total, weights = torch.from_numpy(self.trace.variance).diag(), self._weights()
        for kind, variance in self._kinds():
            if (correlation := self.readings.geometry.correlations.get(kind.correlation)) is not None:
                weight = weights[kind.weight][0] * variance.sqrt()
                total += weight.T @ weight * correlation
        return total

    def discrepancy_weights(self, sites: Sites, predicted: Tensor, slopes: Slopes) -> dict[str, Tensor]:
        """At other `sites`. An additive error is the same share of every output's spread."""
        spread, trace = self.readings.model.layout.spread, self.trace
        shares = trace.level / spread[trace.sites.outputs]
        by_output = np.full(len(spread), np.median(shares))
        for output in np.unique(trace.sites.outputs):
            by_output[output] = np.median(shares[trace.sites.outputs == output])
        level = torch.from_numpy((by_output * spread)[sites.outputs])[None]
        return kind_weights(
            level, 0 * level, 0 * level, predicted[None], slopes(self.unit[None], predicted[None])
        )

    def discrepancy_with_readings(self, sites: Sites, weights: dict[str, Tensor]) -> Tensor:
        """(reading, value)."""
        return self._discrepancy(self.trace.sites, self._weights(), sites, weights)

    def discrepancy_among(self, sites: Sites, weights: dict[str, Tensor]) -> Tensor:
        return self._discrepancy(sites, weights, sites, weights)

    def discrepancy_variance(self, weights: dict[str, Tensor]) -> Tensor:
        parts = [
            size * weights[kind.weight][0].square().sum(0)
            for kind, size in self._kinds()
            if kind in SIMULATOR
        ]
        return torch.stack(parts).sum(0)

    def _discrepancy(
        self, left: Sites, on_left: dict[str, Tensor], right: Sites, on_right: dict[str, Tensor]
    ) -> Tensor:
        total = torch.zeros(len(left), len(right), dtype=torch.float64)
        correlations = smooth_correlations(left, right, self.readings.model.layout)
        for kind, variance in self._kinds():
            if kind in SIMULATOR:
                outer = on_left[kind.weight][0].T @ on_right[kind.weight][0]
                total.addcmul_(outer, torch.from_numpy(correlations[kind.correlation]), value=float(variance))
        return total

    def _weights(self) -> dict[str, Tensor]:
        level, noise = (torch.from_numpy(each)[None] for each in (self.trace.level, self.trace.noise_std))
        slopes = self.readings.slopes(self.unit[None], self.fitted[None])
        return kind_weights(level, self.readings.geometry.ramp, noise, self.fitted[None], slopes)

    def _kinds(self) -> Iterator[tuple[Kind, Tensor]]:
        sizes = self.trace.sizes
        for kind in LEARNT:
            if (
                kind.name in sizes and kind.correlation != "independent"
            ):  # those are in the readings' variance
                yield kind, torch.from_numpy(sizes[kind.name])
        for name, kind in DECLARED.items():
            if name in sizes:
                yield kind, torch.from_numpy(sizes[name][self.trace.sites.outputs])


def condition(
    errors: CaseErrors, sites: Sites, slopes: Slopes, centre: Tensor, draws: Tensor, surrogate_samples: Tensor
) -> tuple[Tensor, Tensor]:
    """The estimate and the `draws` at `sites`, given the readings.

    The arguments hold the readings' values and then those at `sites`. Each draw is moved by the kriged
    difference between the real readings and its own (Matheron's rule), so its spread holds even where the
    kriging weights are not the best.
    """
    trace, count = errors.trace, len(errors.trace.sites)
    systematic = torch.zeros(len(centre), len(centre), dtype=torch.float64)
    systematic[:count, :count] = errors.among_readings()
    if errors.has_discrepancy:
        weights = errors.discrepancy_weights(sites, centre[count:], slopes)
        systematic[:count, count:] = errors.discrepancy_with_readings(sites, weights)
        systematic[count:, :count] = systematic[:count, count:].T
        systematic[count:, count:] = errors.discrepancy_among(sites, weights)
    drawn = len(centre) if errors.has_discrepancy else count
    draws = draws.clone()
    draws[:, :drawn] += _draw(systematic[:drawn, :drawn], len(draws))

    near = torch.from_numpy(
        nearness(trace.sites, Sites.joined([trace.sites, sites]), errors.readings.model.layout)
    )
    deviation = surrogate_samples.norm(dim=0)
    sampled, local = (
        surrogate_samples[:, :count].T @ surrogate_samples,
        deviation[:count, None] * near * deviation,
    )
    covariance = systematic[:count] + local.lerp(sampled, SAMPLED_SHARE)
    gain = solve_covariance(covariance[:, :count], covariance[:, count:])
    residual = torch.from_numpy(trace.residual)
    return centre[count:] + residual @ gain, draws[:, count:] + (
        centre[:count] + residual - draws[:, :count]
    ) @ gain


def solve_covariance(covariance: Tensor, right: Tensor) -> Tensor:
    root, scale = _scaled_root(covariance)
    return torch.cholesky_solve(right / scale[:, None], root) / scale[:, None]


def _draw(covariance: Tensor, count: int) -> Tensor:
    root, scale = _scaled_root(covariance)
    normal = torch.randn(count, len(scale), generator=Generator().manual_seed(1), dtype=torch.float64)
    return normal @ root.T * scale


def _scaled_root(covariance: Tensor) -> tuple[Tensor, Tensor]:
    """The Cholesky factor of the correlation, and the deviations, which may differ by many decades."""
    scale = covariance.diagonal().sqrt().clamp_min(1e-150)
    return torch.linalg.cholesky_ex(
        covariance / scale / scale[:, None] + JITTER * torch.eye(len(scale))
    ).L, scale
