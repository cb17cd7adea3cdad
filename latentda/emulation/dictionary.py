"""Learning the dictionary of kernels from the runs' values, like the centres of k-means."""

import torch
from torch import Generator, Tensor

from latentda.emulation.kernels import NUGGETS, Kernels

KERNEL_COUNT = 12
MOST_RUNS = 192
"""That one kernel is learnt from."""
RUNS_PER_HYPERPARAMETER = 6
"""With fewer, a kernel fits the runs that it was learnt from far better than any others."""
FOLDS, KERNELS_PER_FOLD = 4, 4
ROUNDS, STEPS_PER_ROUND = 8, 12
ROTATION_SPREAD, BEND_SPREAD, LOG_SCALE_SPREAD = 0.2, 0.06, 2.0
"""Of the normal priors that hold a cross-fitted kernel near one with a length scale for each parameter."""


def learn_dictionary(
    runs: Tensor, values: Tensor, usable: Tensor, few_values: bool, generator: Generator
) -> Kernels:
    """From the `usable` ones of the unit `runs`, which have the `values` (usable run, value).

    Where runs or values are too few to pin the kernels down, their leave-one-out errors would flatter them.
    Then a few kernels are learnt without each fold of the runs, and only those measure that fold's errors.
    """
    if len(usable) > MOST_RUNS:  # the first runs of a sequential design are not typical of it
        order = torch.randperm(len(usable), generator=generator)
        usable, values = usable[order], values[order]
    size = runs.shape[1]
    hyperparameters = size * (size + 1) / 2 + 2 * size
    if not few_values and min(len(usable), MOST_RUNS) >= RUNS_PER_HYPERPARAMETER * hyperparameters:
        return learn_kernels(runs[usable[:MOST_RUNS]], values[:MOST_RUNS], generator)

    parts, unseen = [], torch.ones(FOLDS, len(runs), dtype=torch.bool)
    count = min(KERNELS_PER_FOLD, values.shape[1])
    for fold in range(FOLDS):
        rows = torch.arange(len(usable)).roll(-fold * MOST_RUNS)
        rows = rows[rows % FOLDS != fold][:MOST_RUNS]
        parts.append(learn_kernels(runs[usable[rows]], values[rows], generator, count, with_prior=True))
        unseen[fold, usable[rows]] = False
    members = {
        name: torch.cat([getattr(part, name) for part in parts])
        for name in ("metric", "bend", "smoothness", "tilt")
    }
    return Kernels(**members, unseen=unseen.repeat_interleave(count, 0))


class _Hyperparameters:
    """Of all kernels, in the form that is optimised."""

    def __init__(self, count: int, size: int, generator: Generator) -> None:
        def normal(*shape: int) -> Tensor:
            return torch.randn(shape, generator=generator, dtype=torch.float64)

        self.size, self.usual_log_scale = size, -(size**0.5) / 3
        self.log_scale = 0.7 * normal(count, 1, size) + 0.6 * normal(count, 1, 1) + self.usual_log_scale
        self.rotation = torch.eye(size, dtype=torch.float64).repeat(count, 1, 1)
        self.bend, self.smoothness = 0 * normal(count, size), normal(count)
        self.tilt = torch.zeros_like(self.bend)
        self.leaves = [self.log_scale, self.smoothness, self.rotation, self.bend, self.tilt]

    def optimizer(self) -> torch.optim.Optimizer:
        for leaf in self.leaves:
            leaf.requires_grad_()
        groups = [
            {"params": [self.log_scale, self.smoothness], "lr": 0.15},
            {"params": [self.rotation, self.bend], "lr": 0.2 / max(self.size, 4)},
            {"params": [self.tilt], "lr": 0.4 / max(self.size, 4)},
        ]
        return torch.optim.Adam(groups, betas=(0.8, 0.9))

    def kernels(self) -> Kernels:
        return Kernels(self.rotation * self.log_scale.exp(), self.bend, self.smoothness, self.tilt)

    def penalty(self) -> Tensor:
        """(kernel,): -2 log prior."""
        turned = (self.rotation - torch.eye(self.size)).square().sum((1, 2)) * self.size / ROTATION_SPREAD**2
        bent = (self.bend.square() + self.tilt.square()).sum(1) / BEND_SPREAD**2
        return (
            turned + bent + (self.log_scale - self.usual_log_scale).square().sum((1, 2)) / LOG_SCALE_SPREAD**2
        )


@torch.enable_grad()
def learn_kernels(
    runs: Tensor,
    values: Tensor,
    generator: Generator,
    count: int = KERNEL_COUNT,
    with_prior: bool = False,
    rounds: int = ROUNDS,
) -> Kernels:
    """Alternate between assigning `values` (run, value) to kernels and raising each kernel's likelihood."""
    values = values.double() - values.double().mean(0)
    values = values / values.std(0).clamp_min(1e-300)
    novelty = _novelty(values) if with_prior else torch.ones_like(values[0])
    learnt = _Hyperparameters(count, runs.shape[1], generator)
    optimizer = learnt.optimizer()
    for done in range(rounds):
        with torch.no_grad():
            spectrum = learnt.kernels().spectrum(runs)
            quadratic = spectrum.inverse @ (spectrum.vectors.mT @ values).square()
            choice = spectrum.deviance(quadratic).flatten(0, 1).argmin(0)
            kernel, nugget = choice // len(NUGGETS), choice % len(NUGGETS)
            if done < rounds - 2:
                _share_out(kernel, nugget, learnt.leaves)
        # A kernel with less than one value's worth of evidence has a prior as much weaker.
        prior_weight = novelty.new_zeros(count).index_add(0, kernel, novelty).clamp(1e-3, 1)
        for _ in range(STEPS_PER_ROUND):
            optimizer.zero_grad()
            matrices = learnt.kernels()(runs, runs)
            with torch.no_grad():
                gradient = _deviance_gradient(matrices, values, kernel, NUGGETS[nugget], novelty)
            matrices.backward(gradient)
            if with_prior:
                (prior_weight @ learnt.penalty()).backward()
            optimizer.step()
        for group in optimizer.param_groups:
            group["lr"] *= 0.88
    for leaf in learnt.leaves:
        leaf.requires_grad_(False).grad = None
    return learnt.kernels()


def _novelty(values: Tensor) -> Tensor:
    """(value,): 1 for a standardised value unlike the others, and 1/n for each of n that say the same."""
    return 1 / (values.T @ values / (len(values) - 1)).square().sum(1).clamp_min(1)


def _share_out(kernel: Tensor, nugget: Tensor, leaves: list[Tensor]) -> None:
    """Restart each kernel that hardly any value chose as a copy of the busiest, with its noisier half."""
    for idle in (kernel.bincount(minlength=len(leaves[0])) < len(kernel) / 100).nonzero()[:, 0]:
        busiest = kernel.bincount().argmax()
        members = (kernel == busiest).nonzero()[:, 0]
        kernel[members[nugget[members].argsort(stable=True)[len(members) // 2 :]]] = idle
        for leaf in leaves:
            leaf[idle] = leaf[busiest]


def _deviance_gradient(
    matrices: Tensor, values: Tensor, kernel: Tensor, nuggets: Tensor, novelty: Tensor
) -> Tensor:
    """Σ K⁻¹ − ααᵀ over each kernel's values. Autograd through eigh would be slower, and unstable."""
    gradients = []
    for index, (eigenvalues, vectors) in enumerate(zip(*torch.linalg.eigh(matrices), strict=True)):
        own = kernel == index
        inverse = 1 / (eigenvalues.clamp_min(0)[:, None] + nuggets[own])
        projected = vectors.T @ values[:, own]
        weights = projected * inverse
        weights = (
            weights * (novelty[own] * len(values) / (projected * weights).sum(0).clamp_min(1e-200)).sqrt()
        )
        gradients.append(vectors @ ((inverse * novelty[own]).sum(1).diag() - weights @ weights.T) @ vectors.T)
    return torch.stack(gradients)
