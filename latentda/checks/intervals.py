"""From an analysis to the intervals and verdicts that a user is given.

No doubtful case keeps a tight interval.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from latentda.checks import verdicts
from latentda.checks.rehearsal import growth, interval_arms
from latentda.checks.verdicts import Verdict
from latentda.core.parameters import Parameter
from latentda.inference.analysis import Analysis
from latentda.inference.background import Background

OVERSHOOT_LIMIT = 2.5
"""In standard deviations past a bound."""
RIVAL_LIMIT = 6.0
"""In -2 log posterior: odds of 20 to 1."""


@dataclass(frozen=True, eq=False)
class Intervals:
    lower: Tensor  # (case, control), in unit coordinates
    upper: Tensor
    samples: Tensor  # (case, sample, control)
    verdicts: list[list[Verdict]]


def make_intervals(
    analysis: Analysis,
    controls: tuple[Parameter, ...],
    background: Background,
    level: float,
    stretch: Tensor | None,
    found: list[list[Verdict]],
) -> Intervals:
    """`stretch` is rehearsal's, if there was one.

    A case with a verdict in `found` that voids it gets the bounds.
    """
    estimate, low, high = analysis.solution.estimate, background.low, background.high
    median, below, above = interval_arms(analysis, level)
    factor = torch.ones_like(median) if stretch is None else stretch * growth(analysis)
    lower, upper = median - below * factor, median + above * factor
    samples = median[:, None] + (analysis.samples - median[:, None]) * factor[:, None]
    samples = background.clip(2 * background.clip(samples) - samples)  # reflected, or they pile up on a bound
    sigma = analysis.covariance.diagonal(dim1=1, dim2=2).sqrt() * factor.clamp_min(1)

    unbounded = estimate + analysis.overshoot
    stopped = background.clip(unbounded)
    beyond = (unbounded - stopped) / sigma * ((stopped - estimate).abs() < 3 * sigma + 0.02)
    for case, index in (beyond.abs() > OVERSHOOT_LIMIT).nonzero().tolist():
        above_range = bool(beyond[case, index] > 0)
        bound = (high if above_range else low)[index]
        value, own = float(controls[index].from_unit(bound)), bool(0 < bound < 1)
        found[case].append(verdicts.outside(controls[index], above_range, value, own))
    # Holding one control at a bound biases the others by about the step that they were denied.
    denied = (analysis.overshoot.abs() + 2 * sigma) * (beyond.abs() > OVERSHOOT_LIMIT).any(1, True)
    lower, upper = lower.minimum(estimate - denied), upper.maximum(estimate + denied)

    offsets = analysis.rivals - estimate[:, None]
    inflation = factor.clamp_min(1).square().mean(1, True)
    rival = (analysis.handicap < RIVAL_LIMIT * inflation) & (offsets.abs() > 4 * sigma[:, None] + 0.02).any(
        -1
    )
    for case in rival.any(1).nonzero()[:, 0].tolist():
        shifts = torch.cat([0 * offsets[case, :1], offsets[case, rival[case]]])
        found[case].append(verdicts.ambiguous(controls, estimate[case] + shifts))
        lower[case] += shifts.amin(0)
        upper[case] += shifts.amax(0)
        samples[case] = background.clip(samples[case] + shifts[torch.arange(samples.shape[1]) % len(shifts)])

    for case in (~analysis.solution.converged).nonzero()[:, 0].tolist():
        found[case].append(verdicts.NOT_CONVERGED)
    loose = (samples.std(1) * math.sqrt(12) > verdicts.UNSEPARATED).any(1) & ~rival.any(1)
    for case, (each, is_loose) in enumerate(zip(found, loose.tolist(), strict=True)):
        if any(verdict.voids for verdict in each):
            lower[case], upper[case] = low, high
            ranks = samples[case].argsort(0).argsort(0)
            samples[case] = low + (high - low) * (ranks + 0.5) / len(ranks)
        elif is_loose:
            each.extend(verdicts.undetermined(controls, samples[case], analysis.covariance[case]))
    return Intervals(background.clip(lower), background.clip(upper), samples, found)
