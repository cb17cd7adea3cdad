"""The noise of the readings: as stated or, for each output of which none is, estimated from a fit."""

import torch
from torch import Tensor

from latentda.inference.errors.component import Component
from latentda.inference.task import Task

FREEDOM, CONSISTENCY = 4, 0.68
"""A Student-t likelihood shrugs off outliers. On Gaussian noise it finds this share of the variance."""
FIRST_GUESS = 0.05
"""Of unstated noise, as a share of its output's spread."""
GRIDS = ((-6, 2, 17), (-0.5, 0.5, 21))
"""The decades about the latest estimate, and the points, of a coarse search and then a fine one."""


def noise_error(task: Task, noise_std: Tensor) -> Component:
    """With `noise_std` (problem, output) where it is unstated."""
    estimated = noise_std.nan_to_num()[:, task.instruments.outputs].square()
    return Component.of_noise(task.noise + task.unstated * estimated)


def guess_noise(task: Task) -> Tensor:
    return FIRST_GUESS * _usual_size(task)[None]


def _usual_size(task: Task) -> Tensor:
    """(output,): of what the noise is added to, which for log-normal noise is a logarithm."""
    spread = task.instruments.spread
    return torch.ones_like(spread) if task.measured.distribution == "lognormal" else spread


def estimate_noise(task: Task, residual: Tensor, other_variance: Tensor, usable: Tensor) -> Tensor:
    """σ (problem, output) from the `usable` residuals; NaN for outputs whose noise is all stated.

    It is the posterior mean under a flat prior, which errs on the high side when values are few.
    """
    outputs, spread = task.instruments.outputs, _usual_size(task)

    def by_output(values: Tensor) -> Tensor:
        return values.new_zeros(len(values), len(spread), *values.shape[2:]).index_add(1, outputs, values)

    if not task.unstated.any():
        return torch.full_like(spread, torch.nan).repeat(len(task), 1)
    # An output whose every value is distrusted still needs its noise.
    share = task.unstated * (usable | (by_output(usable.to(spread)) == 0)[:, outputs])
    count, unknowns = task.noise.isfinite().sum(1, True), len(task.prior.low)
    squared = residual.square() * count / (count - unknowns).clamp_min(0.5)  # the fit absorbs some noise
    given = (task.noise + other_variance).where(share > 0, 1)

    estimate = spread.expand(len(task), -1)[..., None]
    for low, high, points in GRIDS:
        grid = estimate * torch.logspace(low, high, points).to(spread)
        total = CONSISTENCY * (given[..., None] + share[..., None] * grid.square()[:, outputs])
        deviance = total.log() + (FREEDOM + 1) * (squared[..., None] / (FREEDOM * total)).log1p()
        weights = (grid.log() - by_output(deviance) / 2).softmax(-1)
        estimate = (weights * grid.log()).sum(-1, True).exp()
    return (weights * grid).sum(-1).where(by_output(share) > 0, torch.nan)
