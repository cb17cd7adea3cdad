"""One term's fit, linearised and averaged into bins, where dense covariances are affordable."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from latentda.inference.differences import inward_steps, stencil
from latentda.inference.errors.component import Component
from latentda.inference.errors.systematic.geometry import Geometry
from latentda.inference.errors.systematic.kinds import Kind
from latentda.inference.experiments import Wiring
from latentda.inference.task import Task


@dataclass(frozen=True, eq=False)
class Projection:
    """A bin is the precision-weighted mean of its values, in units in which their own errors give it 1."""

    geometry: Geometry
    wiring: Wiring
    share: Tensor  # (row, value): of each value in its bin
    variance: Tensor  # (row, value): the values' own, infinite in gaps
    fit: Tensor  # (row, 1 + control, value): the residual, and then its Jacobian
    samples: Tensor  # (row, sample, bin): of the surrogate's error
    weights: dict[str, Tensor]  # (row, direction, value) each

    def binned(self, values: Tensor) -> Tensor:
        """From (row, any, value) to (row, any, bin)."""
        return _binned(values, self.share, self.geometry)

    @cached_property
    def binned_fit(self) -> Tensor:
        return self.binned(self.fit)

    @cached_property
    def binned_weights(self) -> dict[str, Tensor]:
        return {name: self.binned(weight) for name, weight in self.weights.items()}

    def has(self, kind: Kind) -> bool:
        return kind.correlation in self.geometry.correlations and self.weights[kind.weight].shape[1] > 0

    def by_row(self, values: Tensor) -> Tensor:
        """What is the same for all of a problem's experiments, for each of them."""
        return values.repeat_interleave(self.wiring.experiments, 0)

    def by_problem(self, values: Tensor) -> Tensor:
        """The sum over each problem's experiments."""
        return values.unflatten(0, (-1, self.wiring.experiments)).sum(1)

    def base_covariance(self) -> Tensor:
        """(row, bin, bin): of the errors that were stated or measured."""
        covariance = self.samples.mT @ self.samples
        covariance.diagonal(dim1=1, dim2=2).add_(1)
        if (stated := self.geometry.correlations.get("stated")) is not None:
            noise = self.binned_weights["noise"]
            covariance.addcmul_(noise.mT * noise, stated)
        return covariance

    def covariance(self, kinds: Sequence[Kind], variances: Tensor, to_values: bool = False) -> Tensor:
        """(row, bin, bin or value): of these `kinds` together, with their sizes' `variances` (row, kind)."""
        bins = self.geometry.bins
        total = variances.new_zeros(
            len(variances), self.geometry.bin_count, len(bins) if to_values else self.geometry.bin_count
        )
        for index in variances.any(0).nonzero()[:, 0].tolist():
            if self.has(kind := kinds[index]):
                correlation, weight = (
                    self.geometry.correlations[kind.correlation],
                    self.binned_weights[kind.weight],
                )
                other = self.weights[kind.weight] if to_values else weight
                outer = (weight * variances[:, index, None, None]).mT @ other
                total.addcmul_(outer, correlation[:, bins] if to_values else correlation)
        return total

    def __getitem__(self, problems: Tensor) -> "Projection":
        rows = self.wiring.rows(problems, len(self.fit) // self.wiring.experiments)
        tensors = self.share[rows], self.variance[rows], self.fit[rows], self.samples[rows]
        return Projection(
            self.geometry, self.wiring, *tensors, {name: each[rows] for name, each in self.weights.items()}
        )


def project(task: Task, at: Tensor, errors: Component) -> list[Projection]:
    """Each term of the `task` about the unknowns `at`, with the `errors` that are known there."""
    noise = errors.noise.nan_to_num(posinf=0)
    vectors = torch.stack(
        [task.observed, errors.noise + errors.independent, noise, noise + errors.samples.square().sum(1)], 1
    )
    projections = []
    terms = task.experiments, task.instruments.geometries, task.split(vectors), task.split(errors.samples)
    for experiments, geometry, vector, samples in zip(*terms, strict=True):
        observed, variance, noise, usual = vector.unbind(1)
        controls = experiments.wiring.controls(at[:, None])[:, 0]
        steps = inward_steps(controls, experiments.forward.step)
        values = experiments.predict(stencil(controls, steps)).double()
        predicted = values[:, :1]
        fit = torch.cat([predicted - observed[:, None], (values[:, 1:] - predicted) / steps[..., None]], 1)
        slopes = geometry.slopes(experiments.parameters(controls[:, None])[:, 0], predicted[:, 0])
        level = channel_level(usual.where(usual > 0, variance), variance.isfinite(), geometry.channels)
        weights = kind_weights(level, geometry.ramp, noise.sqrt(), predicted[:, 0], slopes)
        precision = 1 / variance
        total = precision.new_zeros(len(precision), geometry.bin_count).index_add(1, geometry.bins, precision)
        share = precision / total.sqrt().clamp_min(torch.finfo(total.dtype).tiny)[:, geometry.bins]
        binned_samples = _binned(samples, share, geometry)
        projections.append(
            Projection(geometry, experiments.wiring, share, variance, fit, binned_samples, weights)
        )
    return projections


def kind_weights(
    level: Tensor, ramp: Tensor, noise_std: Tensor, predicted: Tensor, slopes: Tensor
) -> dict[str, Tensor]:
    """(row, direction, value) for each `Kind.weight`."""
    return {
        "one": torch.ones_like(level)[:, None],
        "level": level[:, None],
        "ramp": (level * ramp)[:, None],
        "noise": noise_std[:, None],
        "value": predicted[:, None],
        "time slope": slopes[:, :1],
        "space slope": slopes[:, 1:],
    }


def _binned(values: Tensor, share: Tensor, geometry: Geometry) -> Tensor:
    sums = values.new_zeros(*values.shape[:2], geometry.bin_count)
    return sums.index_add_(2, geometry.bins, values * share[:, None])


def channel_level(variance: Tensor, seen: Tensor, channels: Tensor) -> Tensor:
    """(row, value): the geometric mean of the errors in each value's channel, which gives sizes a unit."""
    zeros = variance.new_zeros(len(variance), int(channels.max()) + 1)
    logs, counts = (
        zeros.index_add(1, channels, each) for each in (variance.log().where(seen, 0), seen.to(zeros))
    )
    return (logs / counts.clamp_min(1) / 2).exp()[:, channels] * seen
