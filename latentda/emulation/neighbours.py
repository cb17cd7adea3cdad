"""Which held-out runs speak for a point in parameter space."""

import torch
from torch import Tensor

REACH = 10
"""Weights fall to 1/e at the neighbour of this rank."""


def nearest_runs(
    unit: Tensor, runs: Tensor, metric: Tensor, most: int, without: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The runs near each case, nearest first, and weights that sum to one, as (case, neighbour)."""
    offsets = unit[:, None] - runs
    squared = ((offsets @ metric) * offsets).sum(-1).clamp_min(0)
    if without is not None:
        squared = squared.scatter(1, without[:, None], torch.inf)
    squared, nearest = squared.topk(min(most, len(runs) - (without is not None)), largest=False)
    reach = squared[:, min(REACH, squared.shape[1] - 1), None].clamp_min(1e-12)
    return nearest, (-squared / reach).softmax(-1)
