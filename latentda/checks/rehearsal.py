"""Rehearsal: the user's own calibration, run on the held-out runs, whose true parameters are known.

It says how far the intervals must be stretched to hold, and how large residuals get when nothing is wrong.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from latentda.inference.analysis import Analysis, analyse
from latentda.inference.background import Background
from latentda.inference.cost import Cases, CostBuilder
from latentda.inference.errors.outliers import channel_excess, misfit_level
from latentda.inference.settings import MCMC, GaussNewton, Method, Minimiser

FEWEST_CASES = 128
"""Few runs are rehearsed several times, with fresh noise."""


@dataclass(frozen=True)
class Worst:
    """How large each measure of the residuals gets, but for about one run in a hundred."""

    misfit: float = 0.0
    channel: float = 0.0
    value: float = 0.0
    patterns: Tensor | float = 0.0


@dataclass(frozen=True, eq=False)
class Rehearsal:
    runs: int
    scores: Tensor  # (case, control): the truth's distance from the posterior's median, in interval arms
    error: Tensor  # (control,): the mean absolute error, in unit coordinates
    worst: Worst

    def stretch(self, level: float) -> Tensor | None:
        return conformal_quantile(self.scores, self.runs, level)


def conformal_quantile(scores: Tensor, runs: int, level: float) -> Tensor | None:
    """Of `scores` (trial, control) from so many `runs`, or None if they are too few to vouch for `level`."""
    rank = math.ceil((runs + 1) * level - 1e-9)
    if rank > runs:
        return None
    return scores.sort(0).values[math.ceil(rank * len(scores) / runs) - 1]


def interval_arms(analysis: Analysis, level: float) -> tuple[Tensor, Tensor, Tensor]:
    """The posterior's median and its distances to the interval's ends, as (case, control)."""
    probabilities = torch.tensor([(1 - level) / 2, 0.5, (1 + level) / 2]).to(analysis.samples)
    low, median, high = analysis.samples.quantile(probabilities, 1)
    return median, (median - low).clamp_min(1e-12), (high - median).clamp_min(1e-12)


def growth(analysis: Analysis) -> Tensor:
    """(case, 1): a factor on the arms, because residuals larger than expected go with larger errors."""
    return misfit_level(analysis.z, analysis.trusted).clamp(0, 3).exp()[:, None]


def rehearse(
    builder: CostBuilder,
    like: Cases,
    noise: Tensor,
    default: Background,
    method: Method,
    level: float,
    seed: int,
) -> Rehearsal:
    """The cases take their gaps, priors and true `noise` variances in turn from those they are `like`."""
    correction, generator = builder.forward.correction, torch.Generator().manual_seed(seed)
    assert correction is not None
    count, device = len(correction.runs), noise.device
    runs = builder.forward.fold.argsort(stable=True).repeat_interleave(math.ceil(FEWEST_CASES / count))
    model = torch.arange(len(runs), device=device) % len(like)
    truth = correction.runs[runs] @ builder.placement.T

    normal = torch.randn(len(runs), noise.shape[1], generator=generator, dtype=torch.float64).to(device)
    if builder.correlation is not None:
        normal = normal @ torch.linalg.cholesky(builder.correlation).T
    expected = builder.forward(correction.runs[runs], runs)
    observed = expected + correction.errors[runs] + normal * noise[model].sqrt()
    cases = Cases(
        observed=observed.where(noise[model].isfinite(), 0),
        noise=like.noise[model],
        unknown=like.unknown[model],
        known=correction.runs[runs] - truth @ builder.placement,
        background=like.background.around(truth, default, generator),
        left_out=runs,
    )
    # These methods all describe the posterior of one cost, whose minimum Gauss-Newton finds soonest.
    stand_in = GaussNewton(iterations=20, tolerance=0.02) if isinstance(method, Minimiser | MCMC) else method
    analysis = analyse(builder, cases, stand_in, seed, start=cases.background.clip(truth))

    median, below, above = interval_arms(analysis, level)
    seen = analysis.variance.isfinite()
    measures = (
        misfit_level(analysis.z, seen),
        channel_excess(analysis.z, seen, builder.channels).amax(1),
        analysis.z.abs().amax(1),
    )
    misfit, channel, value = (float(measure.quantile(0.99)) for measure in measures)
    return Rehearsal(
        runs=count,
        scores=((median - truth) / below).maximum((truth - median) / above) / growth(analysis),
        error=(analysis.solution.estimate - truth).abs().mean(0),
        worst=Worst(misfit, channel, value, patterns=analysis.patterns.quantile(0.99, 0)),
    )
