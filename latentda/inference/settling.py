"""Settling each problem's cost. Its R depends on where the answer lies, so a pilot estimate comes first."""

from dataclasses import dataclass

import torch
from torch import Tensor

from latentda.core.batch import Batch
from latentda.inference.errors.component import Component
from latentda.inference.errors.noise import estimate_noise, guess_noise, noise_error
from latentda.inference.errors.outliers import DISTRUSTED, distrust
from latentda.inference.errors.surrogate import (
    rounding_error,
    surrogate_error,
    typical_surrogate_error,
    unseen_surrogate_error,
)
from latentda.inference.methods.gauss_newton import GaussNewtonSolver
from latentda.inference.methods.settings import GaussNewton
from latentda.inference.methods.solver import solve
from latentda.inference.problem import Problem
from latentda.inference.task import Task

PILOT = GaussNewtonSolver(GaussNewton(iterations=12, tolerance=0.3))
TYPICAL_QUANTILE, GROSS_DISTANCE = 0.7, 3.0
"""In a first fit, a value that starts this many times farther off than that share of them has half weight."""


@dataclass(frozen=True, eq=False)
class Settled(Batch):
    problem: Problem
    pilot: Tensor  # (problem, unknown)
    noise_std: Tensor  # (problem, output): as estimated, NaN where it was stated
    variance: Tensor  # (problem, value): of noise and surrogate error together, infinite in gaps
    trusted: Tensor  # (problem, value): false in gaps and for outliers


def rough_variance(task: Task) -> Tensor:
    """(problem, value), fixed in advance: the surrogate's mean error, and a guess at unstated noise."""
    return (
        noise_error(task, guess_noise(task)) + rounding_error(task) + typical_surrogate_error(task)
    ).variance()


def first_fit(task: Task, start: Tensor) -> Tensor:
    """A first estimate, from which gross outliers are kept by their distance at the start."""
    variance = rough_variance(task)
    if task.robust:
        distance = (task.predict(start[:, None])[:, 0] - task.observed).abs() * variance.rsqrt()
        typical = distance.where(variance.isfinite(), torch.nan).nanquantile(TYPICAL_QUANTILE, 1, True)
        variance = variance * (1 + (distance / (GROSS_DISTANCE * typical.clamp_min(1))).square()).square()
    return solve(task.problem(Component.of_independent(variance), correlated=False), start, PILOT).estimate


def settle(task: Task, pilot: Tensor) -> Settled:
    """Alternate between R, given the estimate, and the estimate, given R."""
    for _ in range(2 if task.unstated.any() else 1):
        pilot = solve(cost_at(task, pilot).problem, pilot, PILOT).estimate
    return cost_at(task, pilot)


def cost_at(task: Task, at: Tensor) -> Settled:
    """The cost with R as it is at the unknowns `at`."""
    predicted = task.predict(at[:, None])[:, 0]
    residual, seen = predicted - task.observed, task.noise.isfinite()
    surrogate, rounding = surrogate_error(task, at, predicted), rounding_error(task)
    measured = surrogate.variance()
    of_model = measured + rounding.independent

    def with_noise_from(usable: Tensor) -> tuple[Tensor, Component, Tensor]:
        noise_std = estimate_noise(task, residual, of_model, usable)
        noise = noise_error(task, noise_std)
        return noise_std, noise, noise.noise + of_model

    noise_std, noise, variance = with_noise_from(seen)
    if not task.robust:
        return Settled(task.problem(noise + rounding + surrogate), at, noise_std, variance, seen)

    factors = distrust(residual * variance.rsqrt(), seen, task.instruments.channels)
    trusted = seen & (factors < DISTRUSTED)
    if task.unstated.any() and not trusted.equal(seen):
        noise_std, noise, variance = with_noise_from(trusted)
        factors = distrust(residual * variance.rsqrt(), seen, task.instruments.channels)
    outliers = Component.of_independent((factors - 1) * variance.where(seen, 0))
    errors = noise + rounding + surrogate + unseen_surrogate_error(measured, residual * variance.rsqrt())
    return Settled(task.problem(errors + outliers), at, noise_std, variance, trusted)
