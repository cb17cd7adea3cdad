"""The one thing that every method solves: a batch of whitened residuals r(c), with J = ‖r‖²."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from latentda.inference.background import Background
from latentda.inference.batch import SHARED, Batch
from latentda.inference.errors.covariance import Diagonal


@dataclass(frozen=True, eq=False)
class Problem(Batch):
    """Controls are in unit coordinates, as (problem, point, control): several points cost one evaluation."""

    observed: Tensor  # (problem, value)
    known: Tensor  # (problem, parameter), zero at the controls
    covariance: Diagonal
    background: Background
    forward: Callable[[Tensor, Tensor | None], Tensor]  # (row, parameter), and left_out, to (row, value)
    placement: Tensor = field(metadata=SHARED)  # (control, parameter): rows of the identity
    time_rank: Tensor = field(metadata=SHARED)  # (value,): the order in which a filter meets the values
    step: float = 1e-3
    """For finite differences, which beat forward-mode differentiation through a batched surrogate."""
    left_out: Tensor | None = None  # (problem,): in a rehearsal, the held-out run that it stands for

    def predict(self, controls: Tensor) -> Tensor:
        parameters = controls @ self.placement + self.known[:, None]
        left_out = None if self.left_out is None else self.left_out.repeat_interleave(controls.shape[1])
        return self.forward(parameters.flatten(0, 1), left_out).unflatten(0, controls.shape[:2])

    def misfit(self, controls: Tensor) -> Tensor:
        """The observation term's residual."""
        return self.covariance.whiten(self.predict(controls) - self.observed[:, None])

    def cost(self, controls: Tensor) -> Tensor:
        return self.misfit(controls).square().sum(-1).double() + self.background.residual(
            controls
        ).square().sum(-1)

    def linearise(self, controls: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """At one point (problem, control): the cost, Jᵀr and JᵀJ."""
        steps = torch.full_like(controls, self.step).copysign_(0.5 - controls)  # inwards, so within the range
        points = torch.cat([controls[:, None], controls[:, None] + steps.diag_embed()], 1)
        products = _difference_products(self.misfit(points))
        products += _difference_products(self.background.residual(points))
        products[:, 1:].div_(steps[..., None])
        return products[:, 0, 0], products[:, 1:, 0], products[:, 1:, 1:] / steps[:, None]

    def negligible(self, cost: Tensor, tolerance: float) -> Tensor:
        """A fall in cost too small to matter: `tolerance` times the misfit per value."""
        return tolerance * (cost / self.observed.shape[1]).clamp_min(0.1)

    def newton_step(self, controls: Tensor, gradient: Tensor, curvature: Tensor) -> Tensor:
        """The step to the minimum of a quadratic model, holding controls that would leave the bounds."""
        free = self.free(controls, gradient)
        step = solve_free(curvature, -gradient, free)
        clipped = self.background.clip(target := controls + step)
        if controls.is_cpu and clipped.equal(target):
            return step
        free &= clipped == target
        held = (clipped - controls) * ~free
        step = held + solve_free(curvature, -gradient - (curvature @ held[..., None])[..., 0], free)
        return self.background.clip(controls + step) - controls

    def free(self, controls: Tensor, gradient: Tensor) -> Tensor:
        """False where a control is on a bound that the gradient presses it against."""
        return torch.where(gradient > 0, controls > self.background.low, controls < self.background.high)


@dataclass(frozen=True, eq=False)
class Solution(Batch):
    """What every method returns."""

    estimate: Tensor  # (problem, control)
    converged: Tensor  # (problem,)
    costs: Tensor  # (problem, iteration), NaN once a problem has stopped
    samples: Tensor | None = None  # (problem, sample, control), from the methods that sample


def restricted(curvature: Tensor, free: Tensor) -> Tensor:
    """The curvature among the free controls, and the identity for the others."""
    return curvature * (free[:, :, None] & free[:, None]) + (~free).to(curvature.dtype).diag_embed()


def solve_free(curvature: Tensor, right: Tensor, free: Tensor) -> Tensor:
    if not (free.is_cpu and free.all()):
        curvature, right = restricted(curvature, free), right * free
    return torch.linalg.solve_ex(curvature, right).result


def predicted_fall(step: Tensor, gradient: Tensor, curvature: Tensor) -> Tensor:
    return -(step * (2 * gradient + (curvature @ step[..., None])[..., 0])).sum(-1)


def _difference_products(residuals: Tensor) -> Tensor:
    """The Gram matrix of the first point's residual and the others' differences from it."""
    residuals[:, 1:].sub_(residuals[:, :1])
    residuals = residuals.double()
    return torch.bmm(residuals, residuals.mT)
