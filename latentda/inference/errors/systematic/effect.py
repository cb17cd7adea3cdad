"""From the sizes of systematic errors to their share of R, and to an estimate of each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from latentda.core.batch import Batch
from latentda.inference.errors.component import Component
from latentda.inference.errors.systematic.kinds import DECLARED, LEARNT, SOURCES, Kind
from latentda.inference.errors.systematic.projection import Projection, project
from latentda.inference.errors.systematic.sizes import (
    Setting,
    Sizes,
    averaged,
    first_sizes,
    fit_sizes,
)
from latentda.inference.task import Task

JITTER = 1e-9
"""Keeps a covariance of low rank factorable, as a share of its largest variance."""


@dataclass(frozen=True, eq=False)
class Systematic(Batch):
    """What was found in each problem."""

    sizes: Sizes
    """As fitted."""
    used: Sizes
    """With their uncertainty counted."""
    noise_share: Tensor  # (problem,): of the noise's variance, what stays independent
    clock_shift: Tensor  # (problem,): how much later the readings were taken than their times say
    estimates: Tensor  # (problem, source, value): what each source added to the readings
    level: Tensor  # (problem, value): the unit of offsets and other additive sizes
    deviations: Tensor  # (problem, source, value): its standard deviation before the readings were seen

    @classmethod
    def none(cls, observed: Tensor) -> "Systematic":
        zeros = observed.new_zeros(1, 1, 1).expand(len(observed), len(SOURCES), observed.shape[1])
        return cls(
            Sizes.none(observed),
            Sizes.none(observed),
            torch.ones_like(observed[:, 0]),
            zeros[:, 0, 0],
            zeros,
            zeros[:, 0],
            zeros,
        )

    def variance(self) -> Tensor:
        """(problem, value): of all sources together."""
        return self.deviations.square().sum(1)


def screen(task: Task, at: Tensor, errors: Component) -> Sizes:
    """A first look at the residuals, which finds nothing in most sound data."""
    return first_sizes(_setting(task, at, errors)[0])


def learn(task: Task, at: Tensor, errors: Component, start: Sizes) -> tuple[Component, Systematic]:
    """The known `errors` with the systematic ones added, and what was found."""
    setting, kinds = _setting(task, at, errors)
    sizes = fit_sizes(setting, start)
    used = replace(sizes, variances=averaged(setting, sizes))
    variances = torch.nn.functional.pad(used.variances[:, :-1], (0, len(kinds) - len(LEARNT)), value=1)
    pulls = setting.marginal(used.variances).pulls
    samples, independent, estimates, deviations, scatter = [], [], [], [], []
    for term, pull in zip(setting.terms, pulls, strict=True):
        own = term.by_row(variances)
        slow = torch.tensor([kind.correlation != "independent" for kind in kinds], device=at.device)
        samples.append(_factor(term, kinds, own * slow))
        independent.append(_variances(term, kinds, own * ~slow).sum(1, True))
        estimates.append(_estimates(term, kinds, own, pull))
        deviations.append(_variances(term, kinds, own).sqrt())
        scatter.append(_scatter_within_bins(term, estimates[-1]))

    slope = task.gather([term.weights["time slope"] for term in setting.terms])[:, 0]
    shift = (task.gather(estimates)[:, SOURCES.index("clock")] * slope).sum(1) / slope.square().sum(
        1
    ).clamp_min(1e-300)
    level = task.gather([term.weights["level"] for term in setting.terms])[:, 0]
    share = used.noise_share.maximum(torch.stack(scatter).amax(0))
    noise = errors.noise * share[:, None]
    total = (
        replace(errors, noise=noise)
        + Component.of_independent(task.gather(independent)[:, 0])
        + Component.of_samples(task.gather(samples))
    )
    return total, Systematic(
        sizes, used, share, shift, task.gather(estimates), level, task.gather(deviations)
    )


def _setting(task: Task, at: Tensor, errors: Component) -> tuple[Setting, tuple[Kind, ...]]:
    """And all kinds: those that are learnt, then those declared, whose weights hold their sizes."""
    terms, tolerances = project(task, at, errors), task.instruments.tolerances
    declared = tuple(DECLARED[name]._replace(weight=f"declared {name}") for name in tolerances)
    for (name, by_output), kind in zip(tolerances.items(), declared, strict=True):
        by_value = task.split(by_output[task.instruments.outputs].expand(len(task), 1, -1))
        for term, sizes in zip(terms, by_value, strict=True):
            term.weights[kind.weight] = term.weights[DECLARED[name].weight] * sizes
    known = [term.base_covariance() for term in terms]
    for term, covariance in zip(terms, known, strict=True) if declared else ():
        covariance += term.covariance(declared, covariance.new_ones(len(covariance), len(declared)))
    estimated = (task.unstated > 0).sum(1) > task.noise.isfinite().sum(1) / 2
    return Setting(terms, known, _free_to_move(at), estimated), (*LEARNT, *declared)


def _free_to_move(at: Tensor) -> Tensor:
    """The normal equations of a prior as wide as the ranges, about the estimate.

    With the user's own prior, data that contradict it would be put down to their sensors.
    """
    return torch.nn.functional.pad(torch.full_like(at, 12), (1, 0)).diag_embed()


def _factor(term: Projection, kinds: Sequence[Kind], variances: Tensor) -> Tensor:
    """S (row, bin, value), such that SᵀS is the covariance of the error as its bins predict it (Nyström).

    That is exact where each value has a bin to itself.
    """
    covariance = term.covariance(kinds, variances)
    diagonal = covariance.diagonal(dim1=1, dim2=2)
    diagonal += JITTER * diagonal.amax(1, True).clamp_min(1)
    root = torch.linalg.cholesky_ex(covariance).L
    return torch.linalg.solve_triangular(root, term.covariance(kinds, variances, to_values=True), upper=False)


def _variances(term: Projection, kinds: Sequence[Kind], variances: Tensor) -> Tensor:
    """(row, source, value)."""
    total = variances.new_zeros(len(variances), len(SOURCES), len(term.geometry.bins))
    for kind, variance in zip(kinds, variances.T, strict=True):
        if term.has(kind):
            total[:, SOURCES.index(kind.source)] += variance[:, None] * term.weights[
                kind.weight
            ].square().sum(1)
    return total


def _estimates(term: Projection, kinds: Sequence[Kind], variances: Tensor, pull: Tensor) -> Tensor:
    """(row, source, value): the best linear unbiased prediction, C P (y − H)."""
    total = variances.new_zeros(len(variances), len(SOURCES), len(term.geometry.bins))
    for kind, variance in zip(kinds, variances.T, strict=True):
        if term.has(kind):
            amounts = (
                term.binned_weights[kind.weight]
                * pull[:, None]
                @ term.geometry.correlations[kind.correlation]
            )
            by_value = (amounts[..., term.geometry.bins] * term.weights[kind.weight]).sum(1)
            total[:, SOURCES.index(kind.source)] -= variance[:, None] * by_value
    return total


def _scatter_within_bins(term: Projection, estimates: Tensor) -> Tensor:
    """(problem,): the variance of residuals about their bins' means, over that expected."""
    left = term.fit[:, :1] + estimates.sum(1, True)
    precision = 1 / term.variance
    within = (left[:, 0].square() * precision).sum(1) - term.binned(left)[:, 0].square().sum(1)
    freedom = (precision > 0).sum(1) - (term.binned(torch.ones_like(left))[:, 0] > 0).sum(1)
    ratio = term.by_problem(within) / term.by_problem(freedom).clamp_min(1)
    return ratio.clamp_max(1) * (term.by_problem(freedom) > 0)
