"""Following each local minimum of the search, and keeping the best. The others are its rivals."""

from dataclasses import dataclass

import torch
from torch import Tensor

from latentda.core.batch import Batch
from latentda.inference.methods.solver import solve
from latentda.inference.problem import Problem
from latentda.inference.search import MOST_STARTS, starting_points
from latentda.inference.settling import PILOT, Settled, cost_at, first_fit, settle
from latentda.inference.task import Task

SAME_MINIMUM = 0.03
"""Fits that differ by less than this share of every range have found one solution."""
FREEDOM = 8
"""Of the Student-t likelihood that ranks solutions. Distrusting outliers instead could excuse any fit."""


@dataclass(frozen=True, eq=False)
class Rivals(Batch):
    points: Tensor  # (problem, rival, unknown)
    handicap: Tensor  # (problem, rival): how much higher its -2 log posterior is; infinite if there is none

    @classmethod
    def none(cls, like: Tensor) -> "Rivals":
        points = like[:, None].repeat(1, MOST_STARTS, 1)
        return cls(points, torch.full_like(points[..., 0], torch.inf))


def best_of_starts(task: Task) -> tuple[Settled, Rivals]:
    """A wrong basin looks like outliers, so a closer search comes before any reading is blamed."""
    settled, rivals = _from_search(task, closely=False)
    doubtful = (task.noise.isfinite() & ~settled.trusted).any(1).nonzero()[:, 0]
    if not len(doubtful):
        return settled, rivals
    again, their_rivals = _from_search(task[doubtful], closely=True)
    better = _deviance(again) < _deviance(settled[doubtful])
    if not better.any():
        return settled, rivals
    rows = torch.arange(len(task), device=doubtful.device)
    rows[doubtful[better]] = len(task) + better.nonzero()[:, 0]
    pilots = torch.cat([settled.pilot, again.pilot])[rows]
    return cost_at(task, pilots), Rivals.join([rivals, their_rivals])[rows]


def _from_search(task: Task, closely: bool) -> tuple[Settled, Rivals]:
    points, alive = starting_points(task, closely)
    points[alive] = first_fit(task[alive.nonzero()[:, 0]], points[alive])
    alive &= ~_repeats_an_earlier(points, alive)

    attempts = task[alive.nonzero()[:, 0]]
    settled = (cost_at if task.has_fixed_errors else settle)(attempts, points[alive])
    if len(attempts) == len(task):
        return settled, Rivals.none(settled.pilot)

    points[alive] = settled.pilot
    deviance = torch.full_like(points[..., 0], torch.inf)
    deviance[alive] = _deviance(settled).nan_to_num(torch.inf, torch.inf)
    lowest, best = deviance.min(1, True)
    attempt_of_start = (alive.flatten().cumsum(0) - 1).view_as(alive)
    handicap = (deviance - lowest).scatter(1, best, torch.inf)
    return settled[attempt_of_start.gather(1, best)[:, 0]], Rivals(points, handicap)


def followed(rivals: Rivals, problem: Problem) -> Rivals:
    """Moved to the minima of another cost. Those that only a wrong R had made then rejoin the best."""
    points, alive = rivals.points.clone(), rivals.handicap.isfinite()
    if alive.any():
        points[alive] = solve(problem[alive.nonzero()[:, 0]], points[alive], PILOT).estimate
    return Rivals(points, rivals.handicap)


def _repeats_an_earlier(points: Tensor, alive: Tensor) -> Tensor:
    same = (points[:, :, None] - points[:, None]).abs().amax(-1) <= SAME_MINIMUM
    return (same & alive[:, None]).tril(-1).any(-1)


def _deviance(settled: Settled) -> Tensor:
    """-2 log posterior, up to a constant, with each solution's own variances."""
    task, at = settled.task, settled.pilot[:, None]
    squared = (task.predict(at)[:, 0] - task.observed).square() / settled.variance
    likelihood = (FREEDOM + 1) * (squared / FREEDOM).log1p() + settled.variance.log().nan_to_num(posinf=0)
    return likelihood.sum(1) + task.prior.residual(at).square().sum((1, 2))
