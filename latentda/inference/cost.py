"""Settling each case's cost function.

Its R depends on where the answer lies, so a pilot estimate comes first.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from latentda.inference.background import Background
from latentda.inference.batch import Batch
from latentda.inference.errors.covariance import Diagonal, error_covariance
from latentda.inference.errors.noise import estimate_noise
from latentda.inference.errors.outliers import distrust
from latentda.inference.methods.gauss_newton import gauss_newton
from latentda.inference.problem import Problem
from latentda.inference.settings import GaussNewton
from latentda.observing.forward import Forward

DIAGONAL_WEIGHT = 3.0
"""A few runs show only some of the ways in which errors go together. The rest would be averaged away as if
independent, so each value's own variance is counted several times beside the runs' covariance."""
FREEDOM = 6.0
"""Surrogate error has heavy tails: where a residual is large, its variance grows as in a Student-t."""
DISTRUSTED = 10
PILOT = GaussNewton(iterations=12, tolerance=0.3)


@dataclass(frozen=True, eq=False)
class Cases(Batch):
    observed: Tensor  # (case, value), zero in gaps
    noise: Tensor  # (case, value): the variance given, infinite in gaps
    unknown: Tensor  # (case, value): how much of its field's unknown noise variance each value has
    known: Tensor  # (case, parameter), zero at the controls
    background: Background
    left_out: Tensor | None = None  # (case,): in a rehearsal, the held-out run that the case stands for


@dataclass(frozen=True, eq=False)
class Settled(Batch):
    problem: Problem
    pilot: Tensor  # (case, control)
    noise_std: Tensor  # (case, field): as estimated, NaN where it was given
    variance: Tensor  # (case, value): of noise and surrogate error together, infinite in gaps
    trusted: Tensor  # (case, value): false in gaps and for outliers


@dataclass(frozen=True, eq=False)
class CostBuilder:
    forward: Forward
    placement: Tensor  # (control, parameter)
    time_rank: Tensor  # (value,)
    fields: Tensor  # (value,)
    channels: Tensor  # (value,): the same number for one sensor's values of one field
    spread: Tensor  # (field,)
    correlation: Tensor | None
    robust: bool

    def problem(self, cases: Cases, covariance: Diagonal) -> Problem:
        forward, observed = self.forward, cases.observed.to(self.forward.dtype)
        shared = forward, self.placement, self.time_rank, forward.step, cases.left_out
        return Problem(observed, cases.known, covariance, cases.background, *shared)

    def rough(self, cases: Cases) -> Problem:
        """With a diagonal R fixed in advance: the surrogate's mean error, and a guess at unknown noise."""
        variance = cases.noise + cases.unknown * (0.05 * self.spread[self.fields]) ** 2 + self._floor(cases)
        if self.forward.correction is not None:
            variance = variance + self.forward.correction.errors.square().mean(0)
        return self.problem(cases, Diagonal(variance.rsqrt().to(self.forward.dtype)))

    def pilot(self, cases: Cases, start: Tensor) -> Tensor:
        """A first estimate, from which gross outliers are kept by their distance at the start."""
        problem = self.rough(cases)
        if self.robust:
            distance = problem.misfit(start[:, None])[:, 0]
            typical = distance.abs().where(problem.covariance.scale > 0, torch.nan).nanquantile(0.7, 1, True)
            weights = (1 + (distance / (3 * typical.clamp_min(1))).square()).reciprocal()
            problem = replace(problem, covariance=Diagonal(problem.covariance.scale * weights))
        return gauss_newton(problem, start, PILOT).estimate

    def settle(self, cases: Cases, pilot: Tensor) -> Settled:
        """Alternate between R, given the estimate, and the estimate, given R."""
        for _ in range(2 if cases.unknown.any() else 1):
            pilot = gauss_newton(self.at(cases, pilot).problem, pilot, PILOT).estimate
        return self.at(cases, pilot)

    def at(self, cases: Cases, controls: Tensor) -> Settled:
        """The cost with R as it is at `controls`."""
        correction, parameters = self.forward.correction, controls @ self.placement + cases.known
        samples, measured = None, torch.zeros_like(cases.noise)
        if correction is not None:
            samples = correction.error_samples(parameters, cases.left_out)
            measured = samples.square().sum(1)
        independent, seen = self._floor(cases), cases.noise.isfinite()
        error = measured + independent
        residual = self.forward(parameters, cases.left_out) - cases.observed
        noise, noise_std = self._noise(cases, residual, error, seen)
        trusted = seen
        if self.robust:
            factors = distrust(residual * (noise + error).rsqrt(), seen, self.channels)
            trusted = seen & (factors < DISTRUSTED)
            if cases.unknown.any() and not trusted.equal(seen):
                noise, noise_std = self._noise(cases, residual, error, trusted)
                factors = distrust(residual * (noise + error).rsqrt(), seen, self.channels)
            tails = 1 + residual.square() / (noise + error) / FREEDOM
            independent = (
                independent
                + DIAGONAL_WEIGHT * measured * tails
                + (factors - 1) * (noise + error).where(seen, 0)
            )
        dtype = self.forward.dtype
        correlation = None if self.correlation is None else self.correlation.to(dtype)
        covariance = error_covariance(noise.to(dtype), independent.to(dtype), samples, correlation)
        return Settled(self.problem(cases, covariance), controls, noise_std, noise + error, trusted)

    def _noise(self, cases: Cases, residual: Tensor, error: Tensor, usable: Tensor) -> tuple[Tensor, Tensor]:
        """Each value's noise variance, and the standard deviations that were estimated for it."""
        # A field whose every value is distrusted still needs its noise.
        counts = (
            torch.zeros(len(usable), len(self.spread)).to(error).index_add(1, self.fields, usable.to(error))
        )
        unknown = cases.unknown * (usable | (counts == 0)[:, self.fields])
        noise_std = estimate_noise(
            residual, cases.noise + error, unknown, self.fields, self.spread, len(self.placement)
        )
        return cases.noise + cases.unknown * noise_std.nan_to_num()[:, self.fields].square(), noise_std

    def _floor(self, cases: Cases) -> Tensor:
        """Rounding error, which also keeps R invertible when the noise is zero."""
        size = self.spread[self.fields] + 0.1 * cases.observed.abs()
        return (size * (1e-5 if self.forward.step > 1e-6 else 1e-12)) ** 2
