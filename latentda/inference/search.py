"""A cheap global search: the cost at evenly spread points, and the best of its local minima."""

from functools import cache

import torch
from torch import Tensor

from latentda.core.parameters import sobol_points
from latentda.inference.experiments import Experiments
from latentda.inference.settling import rough_variance
from latentda.inference.task import Task

MOST_STARTS = 3
CLOSE_POINTS = 512
SPREAD_AS_ERROR = 0.2
"""No point is near the truth, so this share of the variance between points counts as error."""
ALIKE_SHARE = 1 / 8
"""Of the points, those that count as having the same common controls."""


def starting_points(task: Task, closely: bool = False) -> tuple[Tensor, Tensor]:
    """Points (problem, start, unknown), best first, and whether each is a local minimum of the search.

    Each point of one design sets the controls that all experiments have in common. An experiment takes its
    own controls from the point that suits it best, among those with about those common values.
    """
    unknowns, device = torch.cat([each.wiring.unknowns for each in task.experiments]), task.observed.device
    common = (unknowns == unknowns[0]).all(0)
    unit, alike, neighbours = (each.to(device) for each in _design(tuple(common.tolist()), closely))
    design = task.prior.low[unknowns[0]].lerp(task.prior.high[unknowns[0]], unit)

    readings = task.split(torch.stack([task.observed, rough_variance(task)], 1))
    costs = [
        _costs(each, design, *part.unbind(1)) for each, part in zip(task.experiments, readings, strict=True)
    ]
    lowest, best = torch.cat(costs, 1)[..., alike].min(-1)  # (problem, experiment, point)
    chosen = design[alike[torch.arange(len(design), device=device), best]]
    points = design.new_zeros(len(task), len(design), len(task.prior.low))
    points[:, :, unknowns] = torch.where(common, design, chosen).transpose(1, 2)
    cost = lowest.sum(1) + task.prior.residual(points).square().sum(-1)

    is_minimum = cost <= cost[:, neighbours].amin(-1)
    ranked = torch.where(is_minimum, cost, torch.inf).topk(MOST_STARTS, largest=False)
    found = ranked.values.isfinite()
    found[:, 0] = True
    return points.take_along_dim(ranked.indices[..., None], 1), found


def _costs(experiments: Experiments, design: Tensor, observed: Tensor, variance: Tensor) -> Tensor:
    """(problem, experiment, point). The logarithm blunts outliers."""
    # Rows with the same known values share their predictions.
    known, inverse = experiments.known.unique(dim=0, return_inverse=True)
    predicted = experiments.forward(design @ experiments.wiring.selection + known[:, None])
    level = predicted.mean(1, True)
    spread = (predicted - level).square().mean(1, True).sqrt().clamp_min(1e-30)
    # In units of the spread, single precision serves whatever the size of the values.
    predicted, observed = (
        ((predicted - level) / spread).float(),
        (observed[:, None] - level[inverse]) / spread[inverse],
    )
    scale = (variance[:, None] / spread[inverse].square() + SPREAD_AS_ERROR).rsqrt()
    distance = predicted[inverse].sub_(observed.clamp(-1e15, 1e15).float()).mul_(scale.float())
    return distance.square_().log1p_().sum(-1).unflatten(0, (len(experiments), -1))


@cache
def _design(common: tuple[bool, ...], closely: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Sobol points; and for each, by the `common` controls, those that are alike and its neighbours."""
    unit = sobol_points(count := CLOSE_POINTS if closely else min(16 * max(len(common), 2), 128), len(common))
    order = torch.cdist(unit[:, list(common)], unit[:, list(common)]).argsort(1)
    alike = 1 if all(common) else int(ALIKE_SHARE * count)
    return unit, order[:, :alike], order[:, : max(2 * sum(common) + 3, 2 * alike)]
