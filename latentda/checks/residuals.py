"""Verdicts from the residuals: data that do not fit the model, and sensors that disagree with the others."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from latentda.checks import thresholds, verdicts
from latentda.checks.rehearsal import Worst
from latentda.checks.verdicts import Verdict
from latentda.inference.analysis import Analysis
from latentda.inference.errors.outliers import DEVIATION, channel_excess, misfit_level
from latentda.inference.task import Instruments


def judge_residuals(
    analysis: Analysis, instruments: Instruments, describe: Callable[[int], str], worst: Worst
) -> Iterator[tuple[int, Verdict]]:
    """Each verdict with its problem. `describe` names what measured a value."""
    z, seen = analysis.z, analysis.variance.isfinite()
    wild = _wild_values(z, seen, instruments.channels, worst)
    total, broken = (_count_sensors(mask, instruments.sensors) for mask in (seen, wild))
    excused = (broken <= (thresholds.MOST_BROKEN_SHARE * total).clamp_min(1)) & (
        total >= thresholds.FEWEST_SENSORS
    )
    large = _too_large(z, seen & ~(wild & excused[:, None]), worst) | (~excused & (broken > 0))
    limits = (
        torch.tensor(thresholds.PATTERN_LIMITS).to(z).clamp_min(thresholds.PATTERN_MARGIN * worst.patterns)
    )
    misfit = large | (analysis.patterns > limits).any(1) | _vast_noise(analysis, instruments)

    for problem in misfit.nonzero()[:, 0].tolist():
        size = float(z[problem, seen[problem]].square().mean().sqrt())
        yield problem, verdicts.misfit(size if large[problem] else None)
    for problem in (~misfit & (broken > 0)).nonzero()[:, 0].tolist():
        values = wild[problem].nonzero()[:, 0].cpu().numpy()
        firsts = values[np.unique(instruments.channels.cpu().numpy()[values], return_index=True)[1]]
        yield problem, verdicts.broken_sensors([describe(value) for value in firsts])


def _wild_values(z: Tensor, seen: Tensor, channels: Tensor, worst: Worst) -> Tensor:
    excess = channel_excess(z, seen, channels)[:, channels]
    by_channel = seen & (excess > thresholds.WILD_CHANNEL.given(worst.channel))
    return by_channel | (z.abs() > thresholds.WILD_VALUE.given(worst.value))


def _too_large(z: Tensor, counted: Tensor, worst: Worst) -> Tensor:
    chance = thresholds.MISFIT_DEVIATIONS * DEVIATION * counted.sum(1).clamp_min(1).rsqrt()
    return ~(misfit_level(z, counted) <= thresholds.MISFIT_ALLOWANCE + chance.clamp_min(worst.misfit))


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
