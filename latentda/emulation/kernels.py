"""A small dictionary of Gaussian-process kernels over the parameters, learnt from the runs.

One value of a field may follow the parameters smoothly while its neighbour sees a front pass. So each value
picks the kernel, and the nugget, that explain it best.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from latentda.core.batch import Batch

NUGGETS = torch.logspace(-10, 1, 23, dtype=torch.float64)
MOST_TILT = 3.0
"""Bounds the log amplitude, so that one odd run in a corner cannot make a kernel ill-conditioned."""


@dataclass(frozen=True, eq=False)
class Spectrum(Batch):
    """Every kernel matrix, inverted for every nugget: vectors @ diag(inverse) @ vectors.T."""

    vectors: Tensor  # (kernel, run, mode)
    inverse: Tensor  # (kernel, nugget, mode)

    @cached_property
    def leave_one_out_variance(self) -> Tensor:
        """(kernel, nugget, run), relative to a value's amplitude."""
        return 1 / (self.inverse @ self.vectors.square().mT)

    def deviance(self, quadratic: Tensor) -> Tensor:
        """-2 log marginal likelihood from yᵀK⁻¹y (kernel, nugget, value), with the amplitude profiled out."""
        return self.vectors.shape[1] * quadratic.clamp_min(1e-300).log() - self.inverse.log().sum(-1, True)


@dataclass(frozen=True, eq=False)
class Kernels(Batch):
    metric: Tensor  # (kernel, parameter, parameter): any linear map, so a kernel can see just a ratio
    bend: Tensor  # (kernel, parameter): stretches one end of a range, where the response is rougher
    smoothness: Tensor  # (kernel,): blends a Matérn 3/2 into a squared exponential
    tilt: Tensor  # (kernel, parameter): the slope of the log amplitude, for values that vary only at one end
    unseen: Tensor | None = None
    """(kernel, run): which runs each kernel was learnt without, if the dictionary was cross-fitted."""

    def __call__(self, left: Tensor, right: Tensor) -> Tensor:
        """(kernel, left, right) for unit parameters. The added 1 lets the mean float."""
        a, b = self._embed(left), self._embed(right)
        norms = a.square().sum(-1)[:, :, None] + b.square().sum(-1)[:, None]
        squared = torch.baddbmm(norms, a, b.mT, alpha=-2).clamp_min(1e-30)
        distance = (3 * squared).sqrt()
        matern = (1 + distance) * torch.exp(-distance)
        correlation = matern.lerp(torch.exp(-0.5 * squared), self.smoothness.sigmoid()[:, None, None])
        return correlation * (self._amplitude(left)[:, :, None] * self._amplitude(right)[:, None]) + 1

    def variance(self, unit: Tensor) -> Tensor:
        """(kernel, point): the diagonal of `self(unit, unit)`."""
        return self._amplitude(unit).square() + 1

    def spectrum(self, runs: Tensor) -> Spectrum:
        values, vectors = torch.linalg.eigh(self(runs, runs))
        return Spectrum(vectors, 1 / (values.clamp_min(0)[:, None] + NUGGETS.to(runs.device)[:, None]))

    def mean_metric(self, weights: Tensor | float = 1.0) -> Tensor:
        """(parameter, parameter): the directions in which the kernels, on average, tell runs apart."""
        metrics = self.metric @ self.metric.mT
        return torch.einsum("k,kij->ij", weights / metrics.diagonal(dim1=1, dim2=2).sum(-1), metrics)

    def to(self, device: torch.device) -> "Kernels":
        return Kernels(**{name: each.to(device) for name, each in vars(self).items() if each is not None})

    def among(self, runs: Tensor) -> "Kernels":
        """For a process on only some of the runs."""
        return self if self.unseen is None else replace(self, unseen=self.unseen[:, runs])

    def _amplitude(self, unit: Tensor) -> Tensor:
        slopes = self.tilt * (1 + (self.tilt.abs().sum(1, True) / MOST_TILT).square()).rsqrt()
        return (slopes @ (2 * unit - 1).T).exp()

    def _embed(self, unit: Tensor) -> Tensor:
        centred = 2 * unit - 1
        return (centred + 0.45 * self.bend.tanh()[:, None] * centred.square()) @ self.metric
