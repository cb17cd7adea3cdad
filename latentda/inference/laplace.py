"""Samples of the Gaussian approximation to a posterior, cut to the bounds."""

from functools import cache

import torch
from torch import Tensor

from latentda.core.parameters import sobol_points
from latentda.inference.background import Background

SAMPLES = 512


def covariance_from(curvature: Tensor) -> Tensor:
    """The inverse, scaled to a unit diagonal first because controls can be known to very different digits."""
    scale = curvature.diagonal(dim1=1, dim2=2).rsqrt()
    outer = scale[:, :, None] * scale[:, None]
    root = torch.linalg.cholesky_ex(curvature * outer + 1e-13 * torch.eye(scale.shape[1]).to(scale)).L
    return torch.cholesky_inverse(root) * outer


def laplace_samples(prior: Background, estimate: Tensor, gradient: Tensor, curvature: Tensor) -> Tensor:
    """(problem, sample, unknown). Each unknown is drawn within its bounds given those before it.

    That is the GHK sampler (Geweke; Hajivassiliou and McFadden; Keane). Resampling by the probability of
    staying inside makes it exact.
    """
    covariance = covariance_from(curvature)
    # On a bound the Gaussian's centre lies outside. It is kept near enough for its tail to be computable.
    shift = -(covariance @ gradient[..., None])[..., 0]
    excess = (shift.abs() / covariance.diagonal(dim1=1, dim2=2).sqrt()).amax(1, True)
    centre, root = estimate + shift / excess.clamp_min(1), torch.linalg.cholesky_ex(covariance).L

    uniform = _sobol(estimate.shape[1]).to(estimate)
    normal = centre.new_zeros(*centre.shape, SAMPLES)
    log_weight = torch.zeros_like(normal[:, 0])
    for index, bounds in enumerate(zip(prior.low, prior.high, strict=True)):
        mean = centre[:, index, None] + (root[:, index, None, :index] @ normal[:, :index])[:, 0]
        low, high = (torch.special.ndtr((bound - mean) / root[:, index, index, None]) for bound in bounds)
        normal[:, index] = torch.special.ndtri(low.lerp(high, uniform[:, index]).clamp(1e-15, 1 - 1e-15))
        log_weight += (high - low).clamp_min(1e-300).log()
    samples = centre[:, None] + (root @ normal).mT
    return prior.clip(_resample(samples, log_weight))


def _resample(samples: Tensor, log_weight: Tensor) -> Tensor:
    """Systematic resampling, which leaves equally weighted samples as they are."""
    positions = ((torch.arange(SAMPLES).to(samples) + 0.5) / SAMPLES).repeat(len(samples), 1)
    picked = torch.searchsorted(log_weight.softmax(1).cumsum(1), positions).clamp_max(SAMPLES - 1)
    return samples.take_along_dim(picked[..., None], 1)


@cache
def _sobol(dimensions: int) -> Tensor:
    """Evenly spread points whose normal scores have exactly unit covariance, so that few samples suffice."""
    normal = torch.special.ndtri(sobol_points(SAMPLES, dimensions))
    root = torch.linalg.cholesky(torch.atleast_2d(normal.T.cov()))
    return torch.special.ndtr((normal - normal.mean(0)) @ torch.linalg.inv(root).T)
