"""A small dictionary of Gaussian-process kernels over the parameters, learnt from the runs.

One value of a field may follow the parameters smoothly while its neighbour sees a front pass. So each value
picks the kernel, and the nugget, that explain it best; the dictionary is learnt once, like k-means centres.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

KERNEL_COUNT = 12
NUGGETS = torch.logspace(-10, 1, 23, dtype=torch.float64)
MOST_TILT = 3.0
"""Bounds the log amplitude, so that one odd run in a corner cannot make a kernel ill-conditioned."""


@dataclass(frozen=True, eq=False)
class Spectrum:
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
class Kernels:
    metric: Tensor  # (kernel, parameter, parameter): any linear map, so a kernel can see just a ratio
    bend: Tensor  # (kernel, parameter): stretches one end of a range, where the response is rougher
    smoothness: Tensor  # (kernel,): blends a Matérn 3/2 into a squared exponential
    tilt: Tensor  # (kernel, parameter): the slope of the log amplitude, for values that vary only at one end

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
        return Kernels(*(tensor.to(device) for tensor in vars(self).values()))

    def _amplitude(self, unit: Tensor) -> Tensor:
        slopes = self.tilt * (1 + (self.tilt.abs().sum(1, True) / MOST_TILT).square()).rsqrt()
        return (slopes @ (2 * unit - 1).T).exp()

    def _embed(self, unit: Tensor) -> Tensor:
        centred = 2 * unit - 1
        return (centred + 0.45 * self.bend.tanh()[:, None] * centred.square()) @ self.metric


@torch.enable_grad()
def learn_kernels(runs: Tensor, values: Tensor, generator: torch.Generator, rounds: int = 8) -> Kernels:
    """Alternate between assigning `values` (run, value) to kernels and raising each kernel's likelihood."""
    size = runs.shape[1]
    values = values.double() - values.double().mean(0)
    values = values / values.std(0).clamp_min(1e-300)

    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float64)

    log_scale = 0.7 * normal(KERNEL_COUNT, 1, size) + 0.6 * normal(KERNEL_COUNT, 1, 1) - size**0.5 / 3
    rotation = torch.eye(size, dtype=torch.float64).repeat(KERNEL_COUNT, 1, 1)
    bend, smoothness = 0 * normal(KERNEL_COUNT, size), normal(KERNEL_COUNT)
    tilt = torch.zeros_like(bend)
    leaves = [leaf.requires_grad_() for leaf in (log_scale, smoothness, rotation, bend, tilt)]
    groups = [
        {"params": [log_scale, smoothness], "lr": 0.15},
        {"params": [rotation, bend], "lr": 0.2 / max(size, 4)},
        {"params": [tilt], "lr": 0.4 / max(size, 4)},
    ]
    optimizer = torch.optim.Adam(groups, betas=(0.8, 0.9))

    def current() -> Kernels:
        return Kernels(rotation * log_scale.exp(), bend, smoothness, tilt)

    for done in range(rounds):
        with torch.no_grad():
            spectrum = current().spectrum(runs)
            quadratic = spectrum.inverse @ (spectrum.vectors.mT @ values).square()
            choice = spectrum.deviance(quadratic).flatten(0, 1).argmin(0)
            kernel, nugget = choice // len(NUGGETS), choice % len(NUGGETS)
            if done < rounds - 2:
                _share_out(kernel, nugget, leaves)
        for _ in range(12):
            optimizer.zero_grad()
            matrices = current()(runs, runs)
            with torch.no_grad():
                gradient = _deviance_gradient(matrices, values, kernel, NUGGETS[nugget])
            matrices.backward(gradient)
            optimizer.step()
        for group in optimizer.param_groups:
            group["lr"] *= 0.88
    return Kernels(*(tensor.detach() for tensor in vars(current()).values()))


def _share_out(kernel: Tensor, nugget: Tensor, leaves: list[Tensor]) -> None:
    """Restart each kernel that hardly any value chose as a copy of the busiest, with its noisier half."""
    for idle in (kernel.bincount(minlength=KERNEL_COUNT) < len(kernel) / 100).nonzero()[:, 0]:
        busiest = kernel.bincount().argmax()
        members = (kernel == busiest).nonzero()[:, 0]
        kernel[members[nugget[members].argsort(stable=True)[len(members) // 2 :]]] = idle
        for leaf in leaves:
            leaf[idle] = leaf[busiest]


def _deviance_gradient(matrices: Tensor, values: Tensor, kernel: Tensor, nuggets: Tensor) -> Tensor:
    """Σ K⁻¹ − ααᵀ over each kernel's values. Autograd through eigh would be slower, and unstable."""
    gradients = []
    for index, (eigenvalues, vectors) in enumerate(zip(*torch.linalg.eigh(matrices), strict=True)):
        inverse = 1 / (eigenvalues.clamp_min(0)[:, None] + nuggets[kernel == index])
        projected = vectors.T @ values[:, kernel == index]
        weights = projected * inverse
        weights = weights * (len(values) / (projected * weights).sum(0).clamp_min(1e-200)).sqrt()
        gradients.append(vectors @ (inverse.sum(1).diag() - weights @ weights.T) @ vectors.T)
    return torch.stack(gradients)
