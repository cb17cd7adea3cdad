"""From an analysis to the intervals and verdicts that a user is given. No doubtful one stays tight."""

from dataclasses import dataclass

import torch
from torch import Tensor

from latentda.checks import thresholds, verdicts
from latentda.checks.identifiability import undetermined, widths
from latentda.checks.rehearsal import arm_factor, interval_arms
from latentda.checks.verdicts import Verdict
from latentda.core.parameters import Parameter
from latentda.inference.analysis import Analysis
from latentda.inference.background import Background

DENIED_DEVIATIONS = 2.0
"""Added to the step that a bound denied, to make an interval about the unbounded estimate."""


@dataclass(eq=False)
class Intervals:
    """In unit coordinates. Each step of `make_intervals` widens them in place."""

    unknowns: tuple[Parameter, ...]
    prior: Background
    lower: Tensor  # (problem, unknown)
    upper: Tensor
    samples: Tensor  # (problem, sample, unknown)
    verdicts: list[list[Verdict]]


def make_intervals(
    analysis: Analysis,
    unknowns: tuple[Parameter, ...],
    prior: Background,
    level: float,
    stretch: Tensor | None,
    found: list[list[Verdict]],
) -> Intervals:
    """`stretch` is rehearsal's, if there was one, and `found` are the verdicts so far."""
    median, below, above = interval_arms(analysis, level)
    factor = torch.ones_like(median) if stretch is None else arm_factor(analysis, stretch)
    samples = median[:, None] + (analysis.samples - median[:, None]) * factor[:, None]
    reflected = prior.clip(2 * prior.clip(samples) - samples)  # or they would pile up on a bound
    intervals = Intervals(unknowns, prior, median - below * factor, median + above * factor, reflected, found)

    widening = factor.clamp_min(1)
    sigma = analysis.covariance.diagonal(dim1=1, dim2=2).sqrt() * widening
    _widen_at_bounds(intervals, analysis, sigma)
    ambiguous = _span_rivals(intervals, analysis, sigma, widening.square().mean(1, True))
    for problem in (~analysis.solution.converged).nonzero()[:, 0].tolist():
        found[problem].append(verdicts.NOT_CONVERGED)
    loose = (widths(intervals.samples) > thresholds.TIED_WIDTH).any(1) & ~ambiguous
    for problem, is_loose in enumerate(loose.tolist()):
        if any(verdict.voids for verdict in found[problem]):
            _give_the_bounds(intervals, problem)
        elif is_loose:
            found[problem] += undetermined(unknowns, intervals.samples[problem], analysis.covariance[problem])
    intervals.lower, intervals.upper = prior.clip(intervals.lower), prior.clip(intervals.upper)
    return intervals


def _widen_at_bounds(intervals: Intervals, analysis: Analysis, sigma: Tensor) -> None:
    """Holding one unknown at a bound biases the others by about the step that they were denied."""
    estimate, prior = analysis.solution.estimate, intervals.prior
    unbounded = estimate + analysis.overshoot
    stopped = prior.clip(unbounded)
    at_bound = (stopped - estimate).abs() < thresholds.NEAR_BOUND * sigma + thresholds.NEGLIGIBLE_DISTANCE
    pressed = at_bound & ((unbounded - stopped).abs() > thresholds.OVERSHOOT * sigma)
    for problem, index in pressed.nonzero().tolist():
        parameter, bound = intervals.unknowns[index], stopped[problem, index]
        above, users_own = bool(unbounded[problem, index] > bound), bool(0 < bound < 1)
        intervals.verdicts[problem].append(
            verdicts.outside(parameter, above, float(parameter.from_unit(bound)), users_own)
        )
    denied = (analysis.overshoot.abs() + DENIED_DEVIATIONS * sigma) * pressed.any(1, True)
    intervals.lower = intervals.lower.minimum(estimate - denied)
    intervals.upper = intervals.upper.maximum(estimate + denied)


def _span_rivals(intervals: Intervals, analysis: Analysis, sigma: Tensor, inflation: Tensor) -> Tensor:
    """Share the samples among separate solutions that fit about as well. Returns which problems have any."""
    estimate = analysis.solution.estimate
    offsets = analysis.rivals.points - estimate[:, None]
    apart = offsets.abs() > thresholds.RIVAL_DISTANCE * sigma[:, None] + thresholds.NEGLIGIBLE_DISTANCE
    rival = (analysis.rivals.handicap < thresholds.RIVAL_HANDICAP * inflation) & apart.any(-1)
    for problem in rival.any(1).nonzero()[:, 0].tolist():
        shifts = torch.cat([0 * offsets[problem, :1], offsets[problem, rival[problem]]])
        intervals.verdicts[problem].append(verdicts.ambiguous(intervals.unknowns, estimate[problem] + shifts))
        intervals.lower[problem] += shifts.amin(0)
        intervals.upper[problem] += shifts.amax(0)
        in_turn = shifts[torch.arange(intervals.samples.shape[1]) % len(shifts)]
        intervals.samples[problem] = intervals.prior.clip(intervals.samples[problem] + in_turn)
    return rival.any(1)


def _give_the_bounds(intervals: Intervals, problem: int) -> None:
    low, high = intervals.prior.low, intervals.prior.high
    intervals.lower[problem], intervals.upper[problem] = low, high
    ranks = intervals.samples[problem].argsort(0).argsort(0)
    intervals.samples[problem] = low + (high - low) * (ranks + 0.5) / len(ranks)
