"""A Gaussian-process model of what the surrogate gets wrong about some values, from held-out runs.

value(θ) = share · surrogate(θ) + GP(θ) + error(θ). Share and kernel are chosen value by value, and the
leave-one-out errors of the runs nearest θ describe the error that remains there. The form is that of Kennedy
and O'Hagan, Biometrika 87, 2000, with the surrogate as the cheap code.
"""

from functools import cached_property

import torch
from torch import Tensor

from latentda.emulation.kernels import NUGGETS, Kernels
from latentda.emulation.neighbours import nearest_runs
from latentda.emulation.value_fit import fit_values

NEIGHBOURS = 40
FEWEST_LEVELS = 3
"""With fewer values of a parameter, the runs cannot tell the error between them."""
VALUES_PER_CHUNK = 512
BETWEEN_LEVELS = 0.25
"""Leaving a level out doubles the gap between levels, which about quadruples an interpolation's error."""


class Correction:
    """Fitted to `truth` and to the surrogate's `held_out` predictions (run, value) at the unit `runs`."""

    def __init__(self, kernels: Kernels, runs: Tensor, truth: Tensor, held_out: Tensor) -> None:
        kernels, self.runs = kernels.to(runs.device), runs
        spectrum = kernels.spectrum(runs)
        truth, held_out = truth.double(), held_out.double()
        chunks = zip(truth.split(VALUES_PER_CHUNK, 1), held_out.split(VALUES_PER_CHUNK, 1), strict=True)
        fits = [fit_values(spectrum, kernels.unseen, y - y.mean(0), h - h.mean(0)) for y, h in chunks]
        self.share, kernel, self.nugget, weights, self.errors = (
            torch.cat(part, -1) for part in zip(*fits, strict=True)
        )
        in_use, self.kernel = kernel.unique(return_inverse=True)  # the others need never be evaluated
        self.kernels, self.spectrum = kernels[in_use], spectrum[in_use]
        self._held_out_variance = self.spectrum.leave_one_out_variance
        self.offset = truth.mean(0) - self.share * held_out.mean(0)
        variance = self._held_out_variance[self.kernel, self.nugget].T
        self._standardised, self._innovations = self.errors / variance.sqrt(), weights * variance

        pairs, self._pair = (self.kernel * len(NUGGETS) + self.nugget).unique(return_inverse=True)
        self._pairs = torch.stack([pairs // len(NUGGETS), pairs % len(NUGGETS)], 1)  # those in use

        self._further: Tensor | None = None
        if all(len(column.unique()) <= len(runs) / 3 for column in runs.T):
            self.add_error(BETWEEN_LEVELS * self._errors_without_levels(weights))

        order = self.kernel.argsort(stable=True)
        counts = self.kernel.bincount(minlength=len(self.kernels.metric))
        self._weights = weights[:, order].split(counts.tolist(), 1)
        self._unsort = order.argsort()
        self._metric = self.kernels.mean_metric(counts)

    def __call__(self, unit: Tensor, predicted: Tensor, without: Tensor | None = None) -> Tensor:
        """The corrected values (case, value), given the surrogate's. Each is `without` one run, if given."""
        similarity = self.kernels(unit, self.runs)
        blocks = zip(similarity, self._weights, strict=True)
        process = torch.cat([block @ weights for block, weights in blocks], 1).gather(
            1, self._unsort.expand(len(unit), -1)
        )
        if without is not None:
            rows = zip(similarity, self._precisions, strict=True)
            influence = torch.cat(
                [(precision[without] @ near[..., None])[..., 0] for near, precision in rows], 1
            )
            process = process - influence[:, self._pair] * self._innovations[without]
        return process + torch.addcmul(self.offset, self.share, predicted)

    def add_error(self, errors: Tensor) -> None:
        """Count a further error (run, value), which nearness to a run does not reduce."""
        self.errors, self._further = (
            self.errors + errors,
            errors + (0 if self._further is None else self._further),
        )

    def held_out_variance(self) -> Tensor:
        """(run, value): the variance of the error at each run, as the other runs describe it."""
        runs = torch.arange(len(self.runs), device=self.runs.device)
        nearest, weights = nearest_runs(self.runs, self.runs, self._metric, NEIGHBOURS, runs)
        mixing = weights.new_zeros(len(runs), len(runs)).scatter(1, nearest, weights)
        variance = mixing @ self._standardised.square() * self._held_out_variance[self.kernel, self.nugget].T
        return variance if self._further is None else variance + mixing @ self._further.square()

    def error_samples(self, unit: Tensor, without: Tensor | None = None) -> Tensor:
        """S (case, neighbour, value) such that SᵀS is the covariance of the error at each case.

        With `without`, each case stands for that run, and is described as if the run were unknown.
        """
        variance = self._variance_at(unit) if without is None else self._held_out_variance[:, :, without]
        nearest, weights = nearest_runs(unit, self.runs, self._metric, NEIGHBOURS, without)
        spread = variance[self.kernel, self.nugget].T.sqrt()
        samples = self._standardised[nearest]
        if without is not None:
            # The neighbours were predicted with that run's help, so their errors would give its own away.
            shared = self._partial_correlation(without, nearest)
            samples.addcmul_(shared, self._standardised[without, None], value=-1)
            samples.mul_(shared.square_().neg_().add_(1).clamp_min_(1e-6).rsqrt_())
        samples.mul_(spread[:, None])
        if self._further is not None:
            samples += self._further[nearest]
        return samples.mul_(weights.sqrt()[:, :, None])

    def nearest_run(self, unit: Tensor) -> Tensor:
        """(case,): by the directions that the values depend on."""
        return nearest_runs(unit, self.runs, self._metric, 1)[0][:, 0]

    def draw_errors(self, unit: Tensor, generator: torch.Generator) -> Tensor:
        """(case, value): the error of one neighbour of each case, drawn by its weight, with a random sign."""
        nearest, weights = nearest_runs(unit, self.runs, self._metric, NEIGHBOURS)
        runs = nearest.gather(1, weights.multinomial(1, generator=generator))[:, 0]
        errors = self._standardised[runs] * self._variance_at(unit)[self.kernel, self.nugget].T.sqrt()
        if self._further is not None:
            errors += self._further[runs]
        return errors * (2 * torch.randint(2, (len(unit), 1), generator=generator) - 1)

    def _variance_at(self, unit: Tensor) -> Tensor:
        """(kernel, nugget, case): of the process's error, relative to a value's amplitude."""
        projected = (self.kernels(unit, self.runs) @ self.spectrum.vectors).square()
        unexplained = self.kernels.variance(unit)[:, None] - self.spectrum.inverse @ projected.mT
        return unexplained.clamp_min(0) + NUGGETS.to(unit.device)[:, None]

    def _partial_correlation(self, runs: Tensor, others: Tensor) -> Tensor:
        """(case, other, value): the correlation between the leave-one-out errors of two runs."""
        entries = torch.cat([precision[runs[:, None], :, others] for precision in self._precisions], -1)
        deviation = self._held_out_variance[self._pairs[:, 0], self._pairs[:, 1]].sqrt().T
        return (entries * deviation[others] * deviation[runs, None]).gather(
            2, self._pair.expand(*others.shape, -1)
        )

    def _errors_without_levels(self, weights: Tensor) -> Tensor:
        """(run, value): the errors when all runs at one of a parameter's levels are left out together.

        In a factorial design, the other runs at its levels predict a run far better than any point between.
        """
        levels = [
            (column == level).nonzero()[:, 0]
            for column in self.runs.T
            for level in column.unique()
            if len(column.unique()) >= FEWEST_LEVELS
        ]
        errors = torch.zeros_like(weights)
        for index, precision in enumerate(each for stack in self._precisions for each in stack.unbind(1)):
            values = (self._pair == index).nonzero()[:, 0]
            for runs in levels:
                block = precision[runs[:, None], runs]
                errors[runs[:, None], values] += torch.linalg.solve(block, weights[runs[:, None], values])
        return errors

    @cached_property
    def _precisions(self) -> list[Tensor]:
        """For each kernel, K⁻¹ as (run, nugget, run) with each nugget that some value pairs it with."""
        stacks = []
        for kernel, vectors in enumerate(self.spectrum.vectors):
            inverse = self.spectrum.inverse[kernel, self._pairs[self._pairs[:, 0] == kernel, 1]]
            stacks.append(vectors[:, None] * inverse @ vectors.T)
        return stacks
