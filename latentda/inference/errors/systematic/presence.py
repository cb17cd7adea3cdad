"""Whether one kind of error is present, given the others.

It is taken to have ν directions, in each of which it raises the variance by one factor t. Either t = 1, or t
has the hyper-g prior p(t) ∝ t^(−3/2) of Liang et al., J. Am. Stat. Assoc. 103, 2008. The posterior of 1/t is
then a truncated gamma, which gives the Bayes factor and the size in closed form.
"""

import torch
from torch import Tensor

from latentda.inference.errors.systematic.evidence import Evidence

MOST_FILLED = 0.95
"""The most of a direction's variance that is credited to one kind. It keeps the result finite."""


def presence(evidence: Evidence, current: Tensor) -> tuple[Tensor, Tensor]:
    """The log Bayes factor for each kind, and its variance if it is present, from its `current` variance."""
    found, expected, freedom = evidence.found, evidence.expected, evidence.freedom
    freedom = freedom.maximum(expected * current / MOST_FILLED)
    # The eigenvalue of P C in each direction, and the residuals' χ² in them, as if the kind were absent.
    unfilled = 1 - current * expected / freedom
    eigenvalue = expected / freedom / unfilled
    half_chi_square = (found / eigenvalue / unfilled.square()).maximum(freedom / 2) / 2

    shape = (freedom + 1) / 2
    inside = torch.special.gammainc(shape, half_chi_square)
    log_factor = half_chi_square - shape * half_chi_square.log() + shape.lgamma() + (inside / 2).log()
    mean_inverse = shape / half_chi_square * torch.special.gammainc(shape + 1, half_chi_square) / inside
    variance = (1 / mean_inverse - 1) / eigenvalue
    possible = (expected > 0) & variance.isfinite() & (variance > 0)
    return log_factor.where(possible, -torch.inf), variance.where(possible, 0)
