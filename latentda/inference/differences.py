"""The points of a finite difference in unit coordinates."""

import torch
from torch import Tensor


def inward_steps(at: Tensor, size: float) -> Tensor:
    """Towards the middle of each range, so that a difference never leaves it."""
    return torch.full_like(at, size).copysign_(0.5 - at)


def stencil(at: Tensor, steps: Tensor) -> Tensor:
    """(row, 1 + coordinate, coordinate): a point, and then a step from it along each coordinate."""
    return torch.cat([at[:, None], at[:, None] + steps.diag_embed()], 1)
