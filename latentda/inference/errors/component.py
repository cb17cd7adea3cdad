"""An error model is a sum of components, none of which knows of the others."""

from dataclasses import dataclass

import torch
from torch import Tensor

from latentda.core.batch import Batch


@dataclass(frozen=True, eq=False)
class Component(Batch):
    """A covariance: the `noise` variances with their stated correlation + diag(`independent`) + SᵀS."""

    noise: Tensor  # (problem, value), infinite in gaps
    independent: Tensor  # (problem, value)
    samples: Tensor  # (problem, sample, value): S

    @classmethod
    def of_noise(cls, variance: Tensor) -> "Component":
        return cls(variance, torch.zeros_like(variance), variance[:, None][:, :0])

    @classmethod
    def of_independent(cls, variance: Tensor) -> "Component":
        return cls(torch.zeros_like(variance), variance, variance[:, None][:, :0])

    @classmethod
    def of_samples(cls, samples: Tensor) -> "Component":
        zeros = samples.new_zeros(len(samples), samples.shape[2])
        return cls(zeros, zeros, samples)

    def __add__(self, other: "Component") -> "Component":
        parts = [each.samples for each in (self, other) if each.samples.shape[1]] or [self.samples]
        samples = parts[0] if len(parts) == 1 else torch.cat(parts, 1)
        return Component(self.noise + other.noise, self.independent + other.independent, samples)

    def variance(self) -> Tensor:
        """(problem, value): the diagonal."""
        return self.noise + self.independent + self.samples.square().sum(1)
