"""Newton steps inside a box, by an active set (Bertsekas, SIAM J. Control Optim. 20, 1982)."""

import torch
from torch import Tensor

from latentda.inference.background import Background


def newton_step(prior: Background, at: Tensor, gradient: Tensor, curvature: Tensor) -> Tensor:
    """The step to the minimum of a quadratic model, holding unknowns that would leave the bounds."""
    free = is_free(prior, at, gradient)
    step = solve_free(curvature, -gradient, free)
    clipped = prior.clip(target := at + step)
    if at.is_cpu and clipped.equal(target):
        return step
    free &= clipped == target
    held = (clipped - at) * ~free
    step = held + solve_free(curvature, -gradient - (curvature @ held[..., None])[..., 0], free)
    return prior.clip(at + step) - at


def is_free(prior: Background, at: Tensor, gradient: Tensor) -> Tensor:
    """False where an unknown is on a bound that the gradient presses it against."""
    return torch.where(gradient > 0, at > prior.low, at < prior.high)


def restricted(curvature: Tensor, free: Tensor) -> Tensor:
    """The curvature among the free unknowns, and the identity for the others."""
    return curvature * (free[:, :, None] & free[:, None]) + (~free).to(curvature.dtype).diag_embed()


def solve_free(curvature: Tensor, right: Tensor, free: Tensor) -> Tensor:
    if not (free.is_cpu and free.all()):
        curvature, right = restricted(curvature, free), right * free
    return torch.linalg.solve_ex(curvature, right).result
