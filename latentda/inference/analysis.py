"""Solving a batch of cases: search, settle the cost, run the method, and describe the fit."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from latentda.core.parameters import RANGE_SLACK
from latentda.inference.batch import Batch
from latentda.inference.cost import Cases, CostBuilder, Settled
from latentda.inference.laplace import covariance_from, laplace_samples
from latentda.inference.methods.adam import adam
from latentda.inference.methods.ensemble import enkf, esmda
from latentda.inference.methods.gauss_newton import gauss_newton
from latentda.inference.methods.mcmc import mcmc
from latentda.inference.methods.plain_adam import plain_adam
from latentda.inference.patterns import patterns
from latentda.inference.problem import Problem, Solution
from latentda.inference.search import MOST_STARTS, starting_points
from latentda.inference.settings import ESMDA, MCMC, Adam, EnKF, GaussNewton, Method, Minimiser, PlainAdam

VALUES_PER_CHUNK = 2**22


@dataclass(frozen=True, eq=False)
class Analysis(Batch):
    """In unit coordinates, before any widening by rehearsal."""

    solution: Solution
    samples: Tensor  # (case, sample, control)
    covariance: Tensor  # (case, control, control): of the Gaussian approximation
    overshoot: Tensor  # (case, control): the step that the estimate would take if there were no bounds
    predicted: Tensor  # (case, value)
    variance: Tensor  # (case, value)
    trusted: Tensor  # (case, value)
    z: Tensor  # (case, value): standardised residuals at the best fit, zero in gaps
    patterns: Tensor  # (case, pattern)
    noise_std: Tensor  # (case, field)
    rivals: Tensor  # (case, rival, control): other local minima
    handicap: Tensor  # (case, rival): how much higher their -2 log posterior is; infinite if there is none


def solve(problem: Problem, start: Tensor, method: Method, seed: int = 0) -> Solution:
    generator = torch.Generator().manual_seed(seed)
    match method:
        case GaussNewton():
            return gauss_newton(problem, start, method)
        case Adam():
            return adam(problem, start, method)
        case PlainAdam():
            return plain_adam(problem, method)
        case EnKF():
            return enkf(problem, method, generator)
        case ESMDA():
            return esmda(problem, method, generator)
        case MCMC():
            return mcmc(problem, start, method, generator)
    raise TypeError(f"{method!r} is not a method of assimilation")


def analyse(
    builder: CostBuilder, cases: Cases, method: Method, seed: int, start: Tensor | None = None
) -> Analysis:
    """In chunks, so that memory does not grow with the number of cases. A `start` replaces the search."""
    size = cases.observed.shape[1]
    depth = max(getattr(method, "members", 64), 0 if builder.correlation is None else size)
    count = max(VALUES_PER_CHUNK // (size * depth), 1)
    chunks = [slice(first, first + count) for first in range(0, len(cases), count)]
    return Analysis.join(
        [
            _analyse(builder, cases[rows], method, seed, None if start is None else start[rows])
            for rows in chunks
        ]
    )


def _analyse(builder: CostBuilder, cases: Cases, method: Method, seed: int, start: Tensor | None) -> Analysis:
    centre = cases.background.centre()
    rivals = centre[:, None].repeat(1, MOST_STARTS, 1)
    handicap = torch.full_like(rivals[..., 0], torch.inf)
    fixed_cost = not builder.robust and not cases.unknown.any()
    if fixed_cost and isinstance(method, PlainAdam | EnKF | ESMDA):  # as in the paper, nothing precedes them
        settled = builder.at(cases, centre)
    elif start is not None:
        settled = builder.settle(cases, builder.pilot(cases, start))
    else:
        settled, rivals, handicap = _best_of_starts(builder, cases, fixed_cost)

    problem = settled.problem
    solution = solve(problem, settled.pilot, method, seed)
    best = solution.estimate if isinstance(method, Minimiser | PlainAdam) else settled.pilot
    _, gradient, curvature = problem.linearise(best)
    covariance, samples = covariance_from(curvature), solution.samples
    if samples is None:
        samples = laplace_samples(problem, best, gradient, curvature)
    # The verdicts are about the data, so they use the best fit, even if the method or a bound kept it away.
    unbounded = best - (covariance @ gradient[..., None])[..., 0]
    points = torch.stack([solution.estimate, best, unbounded.clamp(-RANGE_SLACK, 1 + RANGE_SLACK)], 1)
    predicted = problem.predict(points)
    z = (predicted - problem.observed[:, None]) * settled.variance.rsqrt()[:, None]
    closest = z.square().log1p().sum(-1).nan_to_num(torch.inf).argmin(1)
    z = z.take_along_dim(closest[:, None, None], 1)[:, 0]
    weights = settled.variance.rsqrt() * settled.trusted
    estimated = cases.unknown * (settled.noise_std.nan_to_num()[:, builder.fields] * weights).square()
    signal = predicted.take_along_dim(closest[:, None, None], 1)[:, 0]
    return Analysis(
        solution=replace(solution, samples=None),
        samples=samples,
        covariance=covariance,
        overshoot=unbounded - best,
        predicted=predicted[:, 0].clone(),
        variance=settled.variance,
        trusted=settled.trusted,
        z=z,
        patterns=patterns(z, signal, weights, estimated, builder.fields, builder.channels),
        noise_std=settled.noise_std,
        rivals=rivals,
        handicap=handicap,
    )


def _best_of_starts(builder: CostBuilder, cases: Cases, fixed_cost: bool) -> tuple[Settled, Tensor, Tensor]:
    """Follow each local minimum of the search, and keep the best. The others are its rivals."""
    points, alive = starting_points(builder.rough(cases))
    rows = alive.nonzero()[:, 0]
    points[alive] = builder.pilot(cases[rows], points[alive])
    apart = (points[:, :, None] - points[:, None]).abs().amax(-1) > 0.03
    alive &= ~(~apart & alive[:, None]).tril(-1).any(-1)

    attempts = cases[alive.nonzero()[:, 0]]
    settled = builder.at(attempts, points[alive]) if fixed_cost else builder.settle(attempts, points[alive])
    points[alive] = settled.pilot
    deviance = torch.full_like(points[..., 0], torch.inf)
    if len(attempts) == len(cases):
        return settled, points, deviance
    # Judged without distrust of outliers, which could excuse any fit, but with tails as heavy as theirs.
    problem = settled.problem
    z = (problem.predict(settled.pilot[:, None])[:, 0] - problem.observed) * settled.variance.rsqrt()
    likelihood = 9 * (z.square() / 8).log1p() + settled.variance.log().nan_to_num(posinf=0)
    deviance[alive] = likelihood.sum(1) + problem.background.residual(settled.pilot[:, None]).square().sum(
        (1, 2)
    )
    lowest, best = deviance.nan_to_num(torch.inf, torch.inf).min(1, True)
    attempt = (alive.flatten().cumsum(0) - 1).view_as(alive).gather(1, best)[:, 0]
    return settled[attempt], points, (deviance - lowest).scatter(1, best, torch.inf)
