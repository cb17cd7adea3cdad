"""Estimating each field's noise from the residuals of a fit."""

import torch
from torch import Tensor

FREEDOM, CONSISTENCY = 4, 0.68
"""A Student-t likelihood shrugs off outliers. On Gaussian noise it finds this share of the variance."""


def estimate_noise(
    residual: Tensor, variance: Tensor, unknown: Tensor, fields: Tensor, spread: Tensor, controls: int
) -> Tensor:
    """σ (case, field), where each residual has variance `variance` + `unknown` σ²; NaN for fields with none.

    It is the posterior mean under a flat prior, which errs on the high side when values are few.
    """
    count = variance.isfinite().sum(1, True)
    squared = residual.square() * count / (count - controls).clamp_min(0.5)  # the fit absorbs some noise
    estimates = variance.new_full((len(variance), len(spread)), torch.nan)
    for field in fields[unknown.any(0)].unique().tolist():
        columns = fields == field
        share = unknown[:, None, columns]
        given, square = variance[:, None, columns].where(share > 0, 1), squared[:, None, columns]
        estimate = spread[field].expand(len(variance), 1)
        for low, high, points in ((-6, 2, 17), (-0.5, 0.5, 21)):
            grid = estimate * torch.logspace(low, high, points).to(variance)
            total = CONSISTENCY * (given + share * grid[..., None].square())
            deviance = total.log() + (FREEDOM + 1) * (square / (FREEDOM * total)).log1p()
            weights = (grid.log() - deviance.sum(-1) / 2).softmax(-1)
            estimate = (weights * grid.log()).sum(-1, True).exp()
        estimates[:, field] = (weights * grid).sum(-1).where(share.any(-1)[:, 0], torch.nan)
    return estimates
