"""Settling each problem's cost. Its R depends on where the answer lies, so a pilot estimate comes first."""

from dataclasses import dataclass, replace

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
from latentda.inference.errors.systematic.effect import Systematic, learn
from latentda.inference.errors.systematic.sizes import Sizes
from latentda.inference.methods.gauss_newton import GaussNewtonSolver
from latentda.inference.methods.settings import GaussNewton
from latentda.inference.methods.solver import solve
from latentda.inference.problem import Problem
from latentda.inference.task import Task

PILOT = GaussNewtonSolver(GaussNewton(iterations=12, tolerance=0.3))
TYPICAL_QUANTILE, GROSS_DISTANCE = 0.7, 3.0
"""In a first fit, a value that starts this many times farther off than that share of them has half weight."""
MODEST_SHARE, MOST_SPREADS = 0.05, 5.0
"""The value counts only up to so many of its output's spreads, or a level in kelvin would excuse anything."""
REWEIGHTINGS = 5
"""Of readings whose Gaussian form depends on the prediction."""


@dataclass(frozen=True, eq=False)
class Settled(Batch):
    task: Task
    """With its readings in their Gaussian form about the pilot."""
    problem: Problem
    pilot: Tensor  # (problem, unknown)
    errors: Component  # all of R
    noise_std: Tensor  # (problem, output): as estimated, NaN where it was stated
    variance: Tensor  # (problem, value): of each reading about the model, infinite in gaps
    allowance: Tensor  # (problem, value): the further variance within which a reading is no outlier
    trusted: Tensor  # (problem, value): false in gaps and for outliers
    systematic: Systematic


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
    for _ in range(REWEIGHTINGS if not task.measured.is_fixed else 2 if task.unstated.any() else 1):
        pilot = solve(cost_at(task, pilot).problem, pilot, PILOT).estimate
    return cost_at(task, pilot)


def settle_systematic(settled: Settled, sizes: Sizes) -> Settled:
    """Go on from a cost without systematic errors, and from a first guess at their `sizes`."""
    for _ in range(1 if settled.task.measured.is_fixed else 2):
        errors, found = learn(settled.task, settled.pilot, settled.errors, sizes)
        pilot, sizes = solve(settled.task.problem(errors), settled.pilot, PILOT).estimate, found.sizes
        settled = cost_at(settled.task, pilot, found.variance(), settled.noise_std)
    errors, found = learn(settled.task, settled.pilot, settled.errors, sizes)
    return replace(
        settled,
        problem=settled.task.problem(errors),
        errors=errors,
        noise_std=settled.noise_std * found.noise_share.sqrt()[:, None],
        variance=settled.variance + found.variance() + (errors.noise - settled.errors.noise).nan_to_num(0),
        systematic=found,
    )


def cost_at(
    task: Task, at: Tensor, systematic: Tensor | float = 0.0, noise_std: Tensor | None = None
) -> Settled:
    """The cost with R as it is at the unknowns `at`, without systematic errors.

    Their variance, if given, only tells which residuals are large. Without `noise_std`, it is estimated.
    """
    measured, predicted = task.measured, task.predict(at[:, None])[:, 0]
    about = None if measured.is_fixed else measured.about(predicted.double())
    task = task if about is None else task.reading(about)
    surrogate, rounding = surrogate_error(task, at, predicted), rounding_error(task)
    of_model = surrogate.variance() + rounding.independent
    allowance = outlier_allowance(task, predicted)
    if noise_std is None:
        noise_std = _noise_without_outliers(task, predicted - task.observed, of_model, allowance)
    if about is not None and measured.below.any():
        task = task.reading(
            measured.censored(about, predicted, noise_error(task, noise_std).noise + of_model)
        )

    errors, seen = noise_error(task, noise_std) + rounding + surrogate, task.noise.isfinite()
    residual, variance, trusted = predicted - task.observed, errors.noise + of_model, seen
    if task.robust:
        tolerated = variance + systematic + allowance
        factors = distrust(residual * tolerated.rsqrt(), seen, task.instruments.channels)
        errors += unseen_surrogate_error(surrogate, residual * (variance + systematic).rsqrt())
        errors += Component.of_independent((factors - 1) * tolerated.where(seen, 0))
        trusted = seen & (factors < DISTRUSTED)
    none = Systematic.none(task.observed)
    return Settled(task, task.problem(errors), at, errors, noise_std, variance, allowance, trusted, none)


def _noise_without_outliers(task: Task, residual: Tensor, of_model: Tensor, allowance: Tensor) -> Tensor:
    usable = task.noise.isfinite() & ~task.measured.below
    noise_std = estimate_noise(task, residual, of_model, usable)
    if not (task.robust and task.unstated.any()):
        return noise_std
    z = residual * (noise_error(task, noise_std).noise + of_model + allowance).rsqrt()
    trusted = usable & (distrust(z, usable, task.instruments.channels) < DISTRUSTED)
    return noise_std if trusted.equal(usable) else estimate_noise(task, residual, of_model, trusted)


def outlier_allowance(task: Task, predicted: Tensor) -> Tensor:
    """A reading that is off by a modest share of its value, or by one count, is not broken."""
    spread = task.instruments.spread[task.instruments.outputs]
    return (MODEST_SHARE * predicted.abs().minimum(MOST_SPREADS * spread)).square() + task.measured.is_count
