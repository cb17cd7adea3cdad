"""Measures of standardised residuals z (case, value) that a few wild values cannot take over.

They build on log(1 + z²), whose mean and standard deviation for standard normal z are given below.
"""

import torch
from torch import Tensor

MEAN, DEVIATION = 0.533, 0.56
WILD_VALUE = 5.0
WILD_CHANNEL = 3.0
SHARED_ALLOWANCE = 2.0
"""A whole channel may be off by this many times more than one value, and still have a mere offset."""
DISTRUSTED = 10
"""A value whose variance is raised by this factor no longer counts as evidence on the others."""


def channel_excess(z: Tensor, seen: Tensor, channels: Tensor) -> Tensor:
    """(case, channel): how many standard deviations too large each channel's residuals are.

    The constant allows for a channel's errors being correlated in time, and so never averaging out.
    """
    shape = len(z), int(channels.max()) + 1
    count = z.new_zeros(shape).index_add(1, channels, seen.to(z.dtype)).clamp_min(1)
    level = z.new_zeros(shape).index_add(1, channels, (z / SHARED_ALLOWANCE).square().log1p()) / count
    return (level - MEAN) / (DEVIATION * (count.rsqrt() + 0.35))


def misfit_level(z: Tensor, seen: Tensor) -> Tensor:
    """(case,): about the logarithm of the factor by which the residuals exceed their stated size."""
    return (z.square().log1p() * seen).sum(1) / seen.sum(1).clamp_min(1) - MEAN


def distrust(z: Tensor, seen: Tensor, channels: Tensor) -> Tensor:
    """Factors on each value's variance: exactly 1 for plausible residuals, and vast for broken sensors.

    Residuals are judged against the case's typical one, so that a poor fit does not condemn every sensor.
    """
    typical = z.abs().where(seen, torch.nan).nanmedian(1, True).values / 0.674
    z = z / typical.clamp_min(1)
    by_value = (z / WILD_VALUE).square().square()
    by_channel = torch.exp(3 * (channel_excess(z, seen, channels) - WILD_CHANNEL))[:, channels]
    return by_value.maximum(by_channel).clamp(1, 1e30)
