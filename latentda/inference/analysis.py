"""Solving a batch of problems: search, settle the cost, run the method, and describe the fit."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from latentda.core.batch import Batch
from latentda.core.parameters import RANGE_SLACK
from latentda.inference.errors.systematic.effect import Systematic, screen
from latentda.inference.laplace import SAMPLES, covariance_from, laplace_samples
from latentda.inference.methods.solver import Solver, solve
from latentda.inference.patterns import patterns
from latentda.inference.problem import Solution
from latentda.inference.rivals import Rivals, best_of_starts, followed
from latentda.inference.settling import Settled, cost_at, first_fit, settle, settle_systematic
from latentda.inference.task import Task

VALUES_PER_CHUNK = 2**22
LEAST_DEPTH = 64
"""About how many copies of a problem's values are held at once: points of the search, or error samples."""


@dataclass(frozen=True, eq=False)
class Analysis(Batch):
    """In unit coordinates, before any widening by rehearsal."""

    solution: Solution
    samples: Tensor  # (problem, sample, unknown)
    covariance: Tensor  # (problem, unknown, unknown): of the Gaussian approximation
    overshoot: Tensor  # (problem, unknown): the step that the estimate would take if there were no bounds
    predicted: Tensor  # (problem, value)
    variance: Tensor  # (problem, value)
    trusted: Tensor  # (problem, value)
    z: Tensor  # (problem, value): standardised residuals at the best fit, zero in gaps
    patterns: Tensor  # (problem, pattern)
    noise_std: Tensor  # (problem, output)
    rivals: Rivals
    observed: Tensor  # (problem, value): in Gaussian form
    noise: Tensor  # (problem, value): the variance that was stated or estimated
    gain_shift: Tensor  # (problem, unknown): of the estimate, per unit of a gain on all readings
    closest: Tensor  # (problem, value): the best fit
    outlying: Tensor  # (problem, value): as z, but less where a gain error would explain it
    systematic: Systematic
    rehearsed_share: Tensor  # (problem, unknown): of the variance, what is not due to systematic errors


def analyse(task: Task, solver: Solver, seed: int, start: Tensor | None = None) -> Analysis:
    """In chunks, so that memory does not grow with the number of problems. A `start` replaces the search."""
    correlated = (len(each) for each in task.instruments.correlations if each is not None)
    bins = (each.bin_count for each in task.instruments.geometries)
    depth = max(LEAST_DEPTH, solver.points_at_once, *correlated, *bins)
    count = max(VALUES_PER_CHUNK // max(task.observed.shape[1] * depth, SAMPLES * len(task.prior.low)), 1)
    chunks = [slice(first, first + count) for first in range(0, len(task), count)]
    return Analysis.join(
        [_analyse(task[rows], solver, seed, None if start is None else start[rows]) for rows in chunks]
    )


def _analyse(task: Task, solver: Solver, seed: int, start: Tensor | None) -> Analysis:
    """Problems with systematic errors have a dense R, so they are solved apart from the others."""
    settled, rivals = _prepare(task, solver, start)
    if not task.instruments.geometries:
        return _finish(settled, rivals, solver, seed)
    sizes = screen(settled.task, settled.pilot, settled.errors)
    flawed = sizes.free.any(1) | bool(task.instruments.tolerances)
    if not flawed.any():
        return _finish(settled, rivals, solver, seed)
    parts = []
    if len(rows := (~flawed).nonzero()[:, 0]):
        parts.append(_finish(settled[rows], rivals[rows], solver, seed))
    rows = flawed.nonzero()[:, 0]
    without = covariance_from(settled.problem[rows].linearise(settled.pilot[rows]).curvature)
    settled = settle_systematic(settled[rows], sizes[rows])
    found = _finish(settled, followed(rivals[rows], settled.problem), solver, seed)
    parts.append(
        replace(found, rehearsed_share=(without / found.covariance).diagonal(dim1=1, dim2=2).clamp_max(1))
    )
    return Analysis.join(parts)[flawed.int().argsort(stable=True).argsort()]


def _finish(settled: Settled, rivals: Rivals, solver: Solver, seed: int) -> Analysis:
    task = settled.task
    problem = settled.problem
    solution = solve(problem, settled.pilot, solver, seed)
    best = solution.estimate if solution.samples is None else settled.pilot
    _, gradient, curvature = problem.linearise(best)
    covariance, samples = covariance_from(curvature), solution.samples
    if samples is None:
        samples = laplace_samples(problem.prior, best, gradient, curvature)

    overshoot = -(covariance @ gradient[..., None])[..., 0]
    unbounded = (best + overshoot).clamp(-RANGE_SLACK, 1 + RANGE_SLACK)
    predicted = task.predict(torch.stack([solution.estimate, best, unbounded], 1))
    closest = _closest(predicted, task.observed, settled.variance)
    z = (closest - task.observed) * settled.variance.rsqrt()
    weights, instruments = settled.variance.rsqrt() * settled.trusted * (task.unstated > 0), task.instruments
    estimated = task.unstated * (settled.noise_std.nan_to_num()[:, instruments.outputs] * weights).square()
    explained = settled.systematic.estimates.sum(1)
    return Analysis(
        solution=replace(solution, samples=None),
        samples=samples,
        covariance=covariance,
        overshoot=overshoot,
        predicted=predicted[:, 0].clone(),
        variance=settled.variance,
        trusted=settled.trusted,
        z=z,
        patterns=patterns(
            z + explained * weights, closest + explained, weights, estimated, instruments.outputs
        ),
        noise_std=settled.noise_std,
        rivals=rivals,
        closest=closest,
        outlying=(closest - task.observed) * (settled.variance + settled.allowance).rsqrt(),
        systematic=settled.systematic,
        rehearsed_share=torch.ones_like(best),
        observed=task.observed,
        noise=settled.errors.noise,
        gain_shift=_gain_shift(settled, best, gradient, covariance),
    )


def _prepare(task: Task, solver: Solver, start: Tensor | None) -> tuple[Settled, Rivals]:
    centre = task.prior.centre()
    if solver.starts_from_prior and task.has_fixed_errors:
        return cost_at(task, centre), Rivals.none(centre)  # as in the paper, nothing precedes the method
    if start is not None:
        return settle(task, first_fit(task, start)), Rivals.none(centre)
    return best_of_starts(task)


def _gain_shift(settled: Settled, at: Tensor, gradient: Tensor, covariance: Tensor) -> Tensor:
    """The cost's gradient is linear in the readings, so that with none of them gives their pull."""
    terms = [replace(term, observed=torch.zeros_like(term.observed)) for term in settled.problem.terms]
    pull = replace(settled.problem, terms=terms).linearise(at).gradient - gradient
    return (covariance @ pull[..., None])[..., 0]


def _closest(predicted: Tensor, observed: Tensor, variance: Tensor) -> Tensor:
    """The best of some fits (problem, fit, value).

    Verdicts are about the data, so they use it even if the method or a bound kept the estimate away.
    """
    distance = ((predicted - observed[:, None]).square() / variance[:, None]).log1p().sum(-1)
    return predicted.take_along_dim(distance.nan_to_num(torch.inf).argmin(1)[:, None, None], 1)[:, 0]
