"""What is believed about the parameters before measuring. Every prior is cut to the model's range."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from latentda.core.errors import InputError

RIDGE = 1e-9
"""Keeps the covariance invertible when the design ties two parameters together."""


@dataclass(frozen=True, eq=False)
class DesignPrior:
    """The default prior, which a model stores: how its runs were spread, in unit coordinates."""

    mean: Tensor  # (parameter,)
    covariance: Tensor  # (parameter, parameter)

    @classmethod
    def of(cls, runs: Tensor) -> "DesignPrior":
        return cls(runs.mean(0), torch.atleast_2d(runs.T.cov()))

    @classmethod
    def uniform(cls, count: int) -> "DesignPrior":
        return cls(torch.full((count,), 0.5).double(), torch.eye(count).double() / 12)

    def covariance_of(self, indices: list[int]) -> Tensor:
        return self.covariance[indices][:, indices] + RIDGE * torch.eye(len(indices))


@dataclass(frozen=True)
class Prior:
    """Bounds, and optionally a normal (`mean`, `std`) or a log-normal (`median`, `log_std`) within them."""

    low: float = -math.inf
    high: float = math.inf
    mean: float | None = None
    std: float | None = None
    median: float | None = None
    log_std: float | None = None
    """The standard deviation of the natural logarithm: 0.1 is about ±10%."""

    def __post_init__(self) -> None:
        given = {name: value for name, value in vars(self).items() if value is not None}
        if not all(isinstance(value, int | float) and value == value for value in given.values()):
            raise InputError(f"A prior takes numbers, not {given}.")
        shape = set(given) - {"low", "high"}
        if shape not in (set(), {"mean", "std"}, {"median", "log_std"}):
            raise InputError("A prior takes low and high, mean with std, or median with log_std.")
        if self.low >= self.high or any(given[name] <= 0 for name in shape - {"mean"}):
            raise InputError("A prior needs low < high, and a positive std, median and log_std.")
