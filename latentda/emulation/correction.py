"""A Gaussian-process model of what the surrogate gets wrong about some values, from held-out runs.

value(θ) = share · surrogate(θ) + GP(θ) + error(θ). Share and kernel are chosen value by value, and the
leave-one-out errors of the runs nearest θ describe the error that remains there.
"""

import torch
from torch import Tensor

from latentda.emulation.kernels import NUGGETS, Kernels, Spectrum
from latentda.emulation.neighbours import nearest_runs

NEIGHBOURS = 40
FEWEST_LEVELS = 3
"""With fewer values of a parameter, the runs cannot tell the error between them."""
VALUES_PER_CHUNK = 512
BETWEEN_LEVELS = 0.25
"""Leaving a level out doubles the gap between levels, which about quadruples an interpolation's error."""


class Correction:
    """Fitted to `truth` and to the surrogate's `held_out` predictions (run, value) at the unit `runs`."""

    def __init__(self, kernels: Kernels, runs: Tensor, truth: Tensor, held_out: Tensor) -> None:
        self.kernels, self.runs = kernels.to(runs.device), runs
        self.spectrum = self.kernels.spectrum(runs)
        truth, held_out = truth.double(), held_out.double()
        # Leave-one-out variances, relative to each value's amplitude: (kernel, nugget, run).
        self._held_out_variance = 1 / (self.spectrum.inverse @ self.spectrum.vectors.square().mT)
        chunks = zip(truth.split(VALUES_PER_CHUNK, 1), held_out.split(VALUES_PER_CHUNK, 1), strict=True)
        fits = [_fit(self.spectrum, self._held_out_variance, y - y.mean(0), h - h.mean(0)) for y, h in chunks]
        self.share, self.kernel, self.nugget, weights, self.errors = (
            torch.cat(part, -1) for part in zip(*fits, strict=True)
        )
        self.offset = truth.mean(0) - self.share * held_out.mean(0)
        variance = self._held_out_variance[self.kernel, self.nugget].T
        self._standardised, self._innovations = self.errors / variance.sqrt(), weights * variance

        self._further: Tensor | None = None
        if all(len(column.unique()) <= len(runs) / 3 for column in runs.T):
            self.add_error(BETWEEN_LEVELS * self._errors_without_levels(weights))

        order = self.kernel.argsort(stable=True)
        counts = self.kernel.bincount(minlength=len(self.kernels.metric))
        self._weights = weights[:, order].split(counts.tolist(), 1)
        self._unsort = order.argsort()
        self._metric = self.kernels.mean_metric(counts)

    def __call__(self, unit: Tensor, predicted: Tensor, left_out: Tensor | None = None) -> Tensor:
        """The corrected values (case, value), given the surrogate's. Each ignores its `left_out` run."""
        similarity = self.kernels(unit, self.runs)
        blocks = zip(similarity, self._weights, strict=True)
        process = torch.cat([block @ weights for block, weights in blocks], 1).gather(
            1, self._unsort.expand(len(unit), -1)
        )
        if left_out is not None:
            vectors = self.spectrum.vectors
            influence = self.spectrum.inverse @ (similarity @ vectors * vectors[:, left_out]).mT
            process = process - influence[self.kernel, self.nugget].T * self._innovations[left_out]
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

    def error_samples(self, unit: Tensor, left_out: Tensor | None = None) -> Tensor:
        """S (case, neighbour, value) such that SᵀS is the covariance of the error at each case.

        With `left_out`, each case stands for that run, and is described as if the run were unknown.
        """
        if left_out is None:
            projected = (self.kernels(unit, self.runs) @ self.spectrum.vectors).square()
            prior = self.kernels.variance(unit)[:, None]
            unexplained = (prior - self.spectrum.inverse @ projected.mT).clamp_min(0)
            variance = unexplained + NUGGETS.to(unit.device)[:, None]
        else:
            variance = self._held_out_variance[:, :, left_out]
        nearest, weights = nearest_runs(unit, self.runs, self._metric, NEIGHBOURS, left_out)
        spread = variance[self.kernel, self.nugget].T.sqrt()
        samples = self._standardised[nearest]
        if left_out is not None:
            # The neighbours were predicted with that run's help, so their errors would give its own away.
            shared = self._partial_correlation(left_out, nearest)
            samples.addcmul_(shared, self._standardised[left_out, None], value=-1)
            samples.mul_(shared.square_().neg_().add_(1).clamp_min_(1e-6).rsqrt_())
        samples.mul_(spread[:, None])
        if self._further is not None:
            samples += self._further[nearest]
        return samples.mul_(weights.sqrt()[:, :, None])

    def _partial_correlation(self, runs: Tensor, others: Tensor) -> Tensor:
        """(case, other, value): the correlation between the leave-one-out errors of two runs."""
        pairs, pair = self._kernels_in_use()
        tables = []
        for kernel, nugget in pairs:
            vectors, deviation = self.spectrum.vectors[kernel], self._held_out_variance[kernel, nugget].sqrt()
            precision = (vectors[runs] * self.spectrum.inverse[kernel, nugget] @ vectors.T).gather(1, others)
            tables.append(precision * deviation[others] * deviation[runs, None])
        return torch.stack(tables, -1).gather(2, pair.expand(*others.shape, -1))

    def _errors_without_levels(self, weights: Tensor) -> Tensor:
        """(run, value): the errors when all runs at one of a parameter's levels are left out together.

        In a factorial design, the other runs at its levels predict a run far better than any point between.
        """
        pairs, pair = self._kernels_in_use()
        levels = [
            (column == level).nonzero()[:, 0]
            for column in self.runs.T
            for level in column.unique()
            if len(column.unique()) >= FEWEST_LEVELS
        ]
        errors = torch.zeros_like(weights)
        for index, (kernel, nugget) in enumerate(pairs):
            values = (pair == index).nonzero()[:, 0]
            for runs in levels:
                vectors = self.spectrum.vectors[kernel, runs]
                precision = vectors * self.spectrum.inverse[kernel, nugget] @ vectors.T
                errors[runs[:, None], values] += torch.linalg.solve(precision, weights[runs[:, None], values])
        return errors

    def _kernels_in_use(self) -> tuple[list[tuple[int, int]], Tensor]:
        """The pairs of kernel and nugget, and each value's place among them."""
        pairs, pair = (self.kernel * len(NUGGETS) + self.nugget).unique(return_inverse=True)
        return [divmod(each, len(NUGGETS)) for each in pairs.tolist()], pair


def _fit(spectrum: Spectrum, variance: Tensor, truth: Tensor, held_out: Tensor) -> tuple[Tensor, ...]:
    """From centred values: share, kernel, nugget (value,); weights, leave-one-out errors (run, value)."""
    y, h = spectrum.vectors.mT @ truth, spectrum.vectors.mT @ held_out
    yy, yh, hh = spectrum.inverse @ (y * y), spectrum.inverse @ (y * h), spectrum.inverse @ (h * h)

    def quadratic(share: Tensor) -> Tensor:
        return (yy - 2 * share * yh + share.square() * hh).maximum(1e-14 * yy)

    shares = (yh / hh.clamp_min(1e-300)).clamp(0, 1)
    deviance, best = spectrum.deviance(quadratic(shares)).flatten(0, 1).min(0)
    # A surrogate's errors mimic a shift of the parameters, which no weighting can undo. So it gets half
    # its fitted share where it predicts no better than the process alone, and all where it is far better.
    gain = (spectrum.deviance(yy).flatten(0, 1).amin(0) - deviance) / len(truth)
    share = shares.flatten(0, 1).gather(0, best[None])[0] * gain.sigmoid()

    deviance, nugget = spectrum.deviance(quadratic(share)).min(1)  # (kernel, value)
    every = torch.arange(len(nugget), device=nugget.device)[:, None]
    projected = y - share * h
    scaled = spectrum.inverse[every, nugget].mT * projected
    weights, variance = spectrum.vectors @ scaled, variance[every, nugget].mT  # (kernel, run, value)
    errors = weights * variance
    kernel = deviance.argmin(0)

    # A run's error is measured with the kernel that the other runs choose, or it would flatter the model.
    without = ((projected * scaled).sum(1, True) - weights * errors).clamp_min(1e-300)
    log_determinant = -spectrum.inverse.log().sum(-1)[every, nugget][:, None] - variance.log()
    unbiased = ((len(truth) - 1) * without.log() + log_determinant).min(0, True).indices
    chosen = kernel.expand(1, len(truth), -1)
    return (
        share,
        kernel,
        nugget.gather(0, kernel[None])[0],
        weights.gather(0, chosen)[0],
        errors.gather(0, unbiased)[0],
    )
