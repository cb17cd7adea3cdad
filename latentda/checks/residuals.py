"""Verdicts from the residuals: data that do not fit the model, and sensors that disagree with the others."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from latentda.checks import thresholds, verdicts
from latentda.checks.rehearsal import Worst
from latentda.checks.verdicts import Verdict
from latentda.inference.analysis import Analysis
from latentda.inference.errors.outliers import channel_excess
from latentda.inference.task import Instruments


def judge_residuals(
    analysis: Analysis, instruments: Instruments, describe: Callable[[int], str], worst: Worst
) -> Iterator[tuple[int, Verdict]]:
    """Each verdict with its problem. `describe` names what measured a value."""
    seen = analysis.variance.isfinite()
    residual = (analysis.z * analysis.variance.sqrt()).where(seen, 0)
    wild = _wild_values(analysis.outlying, seen, instruments.channels, worst)
    total, broken = (_count_sensors(mask, instruments.sensors) for mask in (seen, wild))
    few = broken <= (thresholds.MOST_BROKEN_SHARE * total).clamp_min(1)
    excused = few & (total >= thresholds.FEWEST_SENSORS)
    share = _unexplained_share(analysis, instruments, residual, seen & ~(wild & excused[:, None]))
    large = ~(share <= thresholds.MISFIT_SHARE) | (~excused & (broken > 0))
    limits = (
        torch.tensor(thresholds.PATTERN_LIMITS)
        .to(share)
        .clamp_min(thresholds.PATTERN_MARGIN * worst.patterns)
    )
    misfit = large | (analysis.patterns > limits).any(1) | _vast_noise(analysis, instruments)

    for problem in misfit.nonzero()[:, 0].tolist():
        yield (
            problem,
            verdicts.misfit(float(share[problem]) if share[problem] > thresholds.MISFIT_SHARE else None),
        )
    for problem in (~misfit & (broken > 0)).nonzero()[:, 0].tolist():
        values = wild[problem].nonzero()[:, 0].cpu().numpy()
        firsts = values[np.unique(instruments.channels.cpu().numpy()[values], return_index=True)[1]]
        yield problem, verdicts.broken_sensors([describe(value) for value in firsts])


def _wild_values(z: Tensor, seen: Tensor, channels: Tensor, worst: Worst) -> Tensor:
    excess = channel_excess(z, seen, channels)[:, channels]
    by_channel = seen & (excess > thresholds.WILD_CHANNEL.given(worst.channel))
    return by_channel | (z.abs() > thresholds.WILD_VALUE.given(worst.value))


def _unexplained_share(
    analysis: Analysis, instruments: Instruments, residual: Tensor, counted: Tensor
) -> Tensor:
    """(problem,): the size of the residuals beyond noise and surrogate error, as a share of the signal's."""
    outputs, weights = instruments.outputs, counted.to(residual)

    def mean(values: Tensor) -> Tensor:
        sums = values.new_zeros(2, len(values), len(instruments.spread))
        sums.index_add_(2, outputs, torch.stack([values.where(counted, 0), weights]))
        return (sums[0] / sums[1].clamp_min(1))[:, outputs]

    fit = analysis.closest.to(residual)
    # How much the fit varies over the readings; or, if more, how much such a value varies between runs.
    signal = mean((fit - mean(fit)).square()).maximum(
        mean(fit.square()).minimum(instruments.spread[outputs].square())
    )
    allowed = thresholds.MISFIT_VARIANCES * _usual_variance(analysis, outputs)
    excess = mean(residual.square() - allowed).clamp_min(0)
    shares = (excess / signal.clamp_min(torch.finfo(signal.dtype).tiny)).where(counted, 0)
    return (shares.sum(1) / weights.sum(1).clamp_min(1)).sqrt()


def _usual_variance(analysis: Analysis, outputs: Tensor) -> Tensor:
    """Of noise and surrogate error. Stated noise counts in full, even if part of it proved correlated."""
    systematic, stated = analysis.systematic, analysis.noise_std.isnan()[:, outputs]
    correlated = analysis.noise.nan_to_num(posinf=0) * (1 / systematic.noise_share[:, None] - 1)
    return analysis.variance - systematic.variance() + correlated * stated


def _vast_noise(analysis: Analysis, instruments: Instruments) -> Tensor:
    """(problem,): whether residuals that were put down to unstated noise are more likely a wrong unit."""
    zeros, trusted, outputs = torch.zeros_like(analysis.noise_std), analysis.trusted, instruments.outputs
    count = zeros.index_add(1, outputs, trusted.to(zeros))
    squares = zeros.index_add(1, outputs, (analysis.z.square() * analysis.variance).where(trusted, 0))
    vast = squares > count * (thresholds.VAST_NOISE * instruments.spread).square()
    return (vast & (count < thresholds.FEW_VALUES) & analysis.noise_std.isfinite()).any(1)


def _count_sensors(mask: Tensor, sensors: Tensor) -> Tensor:
    counts = torch.zeros(len(mask), int(sensors.max()) + 1, device=mask.device)
    return (counts.index_add(1, sensors, mask.float()) > 0).sum(1)
