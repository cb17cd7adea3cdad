"""A cheap global search: the cost at evenly spread points, and the best of its local minima."""

from functools import cache

import torch
from torch import Tensor

from latentda.core.parameters import sobol_points
from latentda.inference.problem import Problem

MOST_STARTS = 3


def starting_points(problem: Problem) -> tuple[Tensor, Tensor]:
    """Points (problem, start, control), best first, and whether each is a local minimum of the search."""
    background = problem.background
    unit, neighbours = _design(len(background.low))
    points = background.low.lerp(background.high, unit.to(background.low))
    # Problems with the same known values share their predictions.
    known, inverse = problem.known.unique(dim=0, return_inverse=True)
    predicted = problem.forward((points @ problem.placement + known[:, None]).flatten(0, 1), None)
    predicted = predicted.unflatten(0, (len(known), -1)).float()
    # No point is near the truth, so the spread between points counts as error. The logarithm blunts outliers.
    spread = (predicted - predicted.mean(1, True)).square().mean(1)[inverse]
    scale = (problem.covariance.scale.float() ** -2 + 0.2 * spread).rsqrt()
    distance = (predicted[inverse].sub_(problem.observed[:, None].float())).mul_(scale[:, None])
    cost = distance.square_().log1p_().sum(-1) + background.residual(
        points.expand(len(problem), -1, -1)
    ).square().sum(-1)

    lowest = cost <= cost[:, neighbours.to(cost.device)].amin(-1)
    ranked = torch.where(lowest, cost, torch.inf).topk(MOST_STARTS, largest=False)
    minimum = ranked.values.isfinite()
    minimum[:, 0] = True
    return points[ranked.indices], minimum


@cache
def _design(controls: int) -> tuple[Tensor, Tensor]:
    """Sobol points, and each one's nearest neighbours."""
    unit = sobol_points(count := min(16 * max(controls, 2), 128), controls)
    return unit, torch.cdist(unit, unit).topk(min(2 * controls + 3, count), largest=False).indices
