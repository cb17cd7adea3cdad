"""Settling each case's cost function. Its R depends on where the answer lies, so a pilot estimate comes first."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from latentda.assimilation.background import Background
from latentda.assimilation.batch import Batch
from latentda.assimilation.covariance import Diagonal, error_covariance
from latentda.assimilation.forward import Forward
from latentda.assimilation.gauss_newton import gauss_newton
from latentda.assimilation.noise import estimate_noise
from latentda.assimilation.outliers import distrust
from latentda.assimilation.problem import Problem
from latentda.assimilation.settings import GaussNewton

INDEPENDENT_SHARE = 0.4
"""The share of surrogate error that is taken as uncorrelated, because few runs overstate correlations."""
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
        shared = forward, self.placement, self.time_rank, forward.step
        return Problem(observed, cases.known, covariance, cases.background, *shared)

    def rough(self, cases: Cases) -> Problem:
        """With a diagonal R that needs no estimate: the surrogate's mean error, and a guess at unknown noise."""
        variance = cases.noise + cases.unknown * (0.05 * self.spread[self.fields]) ** 2 + self._floor()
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
        correction, parameters = self.forward.correction, controls @ self.placement + cases.known
        samples, error = None, self._floor().expand_as(cases.noise)
        independent = error
        if correction is not None:
            samples = correction.error_samples(parameters, cases.left_out)
            measured = torch.linalg.vector_norm(samples, dim=1).square()
            error, independent = error + measured, error + INDEPENDENT_SHARE * measured
            samples *= (1 - INDEPENDENT_SHARE) ** 0.5
        noise, noise_std = cases.noise, cases.noise.new_full((len(cases), len(self.spread)), torch.nan)
        estimating = bool(cases.unknown.any())
        if estimating or self.robust:
            residual = self.forward(parameters) - cases.observed
        if estimating:
            noise_std = estimate_noise(
                residual, noise + error, cases.unknown, self.fields, self.spread, len(self.placement)
            )
            noise = noise + cases.unknown * noise_std.nan_to_num()[:, self.fields].square()
        variance = noise + error
        if self.robust:
            excess = distrust(residual * variance.rsqrt(), variance.isfinite(), self.channels) - 1
            independent = independent + excess * variance.nan_to_num(posinf=0)
        dtype = self.forward.dtype
        correlation = None if self.correlation is None else self.correlation.to(dtype)
        covariance = error_covariance(noise.to(dtype), independent.to(dtype), samples, correlation)
        return Settled(self.problem(cases, covariance), controls, noise_std, variance)

    def _floor(self) -> Tensor:
        """Rounding error, which also keeps R invertible when the noise is zero."""
        return (self.spread[self.fields] * (1e-5 if self.forward.step > 1e-6 else 1e-12)) ** 2
