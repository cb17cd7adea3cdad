"""Readings whose noise is not one fixed Gaussian: a share of the value, log-normal, counts, or censored.

About a prediction, each is replaced by the Gaussian reading that has the same score and information. Fitting
those in turn is iteratively reweighted least squares, whose fixed point maximises the true likelihood
(McCullagh and Nelder, Generalized Linear Models, 1989).
"""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from latentda.core.batch import SHARED, Batch

FEWEST_COUNTS = 0.1
"""An expected count is taken as at least this, or a reading of zero would get boundless weight."""
LEAST_RATIO = 1e-3
"""Of a prediction to its log-normal reading. It keeps the logarithm finite while a fit is still far off."""
LEAST_INFORMATION = 1e-8
"""Of a censored reading far below its limit, beside that of an ordinary one."""
FARTHEST = 1e3
"""In deviations from a limit. Beyond, rounding would spoil the hazard."""


class Gaussian(NamedTuple):
    observed: Tensor  # (problem, value), zero in gaps
    noise: Tensor  # (problem, value): the variance stated, infinite in gaps
    unstated: Tensor  # (problem, value): how much of its output's unstated noise variance each value has


@dataclass(frozen=True, eq=False)
class Measured(Batch):
    """As the user gave them. For log-normal noise, the variances are those of the logarithm."""

    values: Tensor  # (problem, value): zero in gaps, and the limit where a reading is below it
    stated: Tensor  # (problem, value): infinite in gaps
    unstated: Tensor
    relative: Tensor  # (problem, value): a further variance, as a share of the value's square
    below: Tensor  # (problem, value): whether the reading is only known to be below its limit
    limit: Tensor  # (problem, value): of detection, or -inf
    averaged: Tensor = field(metadata=SHARED)  # (value,): of how many readings each is the mean
    distribution: str = "normal"
    trials: float = math.inf
    is_fixed: bool = True
    """Whether the Gaussian readings are the same about any prediction."""

    @property
    def is_count(self) -> bool:
        return self.distribution in ("poisson", "binomial")

    def at_first(self) -> Gaussian:
        """Before there is any prediction. A censored reading lies somewhere between zero and its limit."""
        if self.is_fixed:
            return Gaussian(self.values, self.stated, self.unstated)
        halved = replace(self, values=self.values.where(~self.below, self.values / 2))
        inwards = self.is_count * (0.5 - self.values / self.trials)  # a count of zero still has noise
        observed, noise, unstated = halved.about(halved.values + inwards)
        return Gaussian(observed, noise + self.below * halved.values.square(), unstated)

    def about(self, predicted: Tensor) -> Gaussian:
        """Taking a censored reading for its limit."""
        if self.distribution == "lognormal":
            seen = self.stated.isfinite()
            size = predicted.maximum(LEAST_RATIO * self.values * ~self.below).clamp_min(1e-100).where(seen, 1)
            observed = (predicted + size * (self.values / size).log()).where(seen, 0)
            return Gaussian(
                observed, (self.stated + self.relative) * size.square(), self.unstated * size.square()
            )
        noise = self.stated + self.relative * predicted.square()
        if self.is_count:
            mean = predicted.clamp(FEWEST_COUNTS, self.trials - FEWEST_COUNTS)
            noise = noise + mean * (1 - mean / self.trials) / self.averaged
        return Gaussian(self.values, noise, self.unstated)

    def censored(self, at_limit: Gaussian, predicted: Tensor, variance: Tensor) -> Gaussian:
        """A reading below its limit has the likelihood Φ(t), where the limit is t deviations above."""
        deviation = variance.sqrt()
        t = ((at_limit.observed - predicted) / deviation).clamp(-FARTHEST, FARTHEST)
        hazard = (-t.square() / 2 - math.log(2 * math.pi) / 2 - torch.special.log_ndtr(t)).exp()
        information = (hazard * (hazard + t)).clamp(LEAST_INFORMATION, 1)
        observed = torch.where(t > -FARTHEST, predicted - deviation / (hazard + t), at_limit.observed)
        # Far below the limit it says nothing, however small the noise is there.
        uninformative = (self.values - predicted).square() * (information == LEAST_INFORMATION)
        noise = at_limit.noise + (variance + uninformative) * (1 / information - 1)
        return Gaussian(
            observed.where(self.below, at_limit.observed),
            noise.where(self.below, at_limit.noise),
            at_limit.unstated,
        )

    def of(self, truth: Tensor, variance: Tensor, normal: Tensor, random: Generator) -> "Measured":
        """Readings like these of the `truth`. `variance` stands for the stated and the unstated one."""
        if self.distribution == "lognormal":
            values = truth.clamp_min(1e-100) * ((variance + self.relative).sqrt() * normal).exp()
        else:
            mean = self._counts(truth, random) if self.is_count else truth
            values = mean + (variance + self.relative * truth.square()).sqrt() * normal
        seen = self.stated.isfinite()
        return replace(
            self, values=values.maximum(self.limit).where(seen, 0), below=seen & (values < self.limit)
        )

    def _counts(self, truth: Tensor, random: Generator) -> Tensor:
        mean, averaged = truth.clamp(0, self.trials).cpu(), self.averaged.cpu().expand(truth.shape)
        if self.distribution == "poisson":
            return (torch.poisson(mean * averaged, random) / averaged).to(truth)
        return (torch.binomial(self.trials * averaged, mean / self.trials, random) / averaged).to(truth)
