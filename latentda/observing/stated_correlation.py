"""The correlation that a user states of the noise, between values or between their averages."""

from collections.abc import Callable

import numpy as np

from latentda.core.observations import NoiseCorrelation
from latentda.observing.sites import Sites

Subtraction = Callable[[np.ndarray, np.ndarray], np.ndarray]

MOST_MEMBERS = 4
"""Of the readings in an average, so many stand for all in its correlation with other averages."""
PARTNERS = 16
"""Each reading is paired with so many others of its average, to find that average's variance."""
JITTER = 1e-6
"""Repeated readings must not make the matrix singular."""


def stated_correlation(
    sites: Sites, bins: np.ndarray, stated: NoiseCorrelation
) -> tuple[np.ndarray | None, np.ndarray]:
    """The correlation between the `bins`' means, and each one's variance over that of independent noise."""
    counts = np.bincount(bins)
    if not (stated.length or stated.duration):
        return None, np.ones(len(counts))
    members, order = min(counts.max(), MOST_MEMBERS), bins.argsort(kind="stable")
    ranks = ((np.arange(members)[:, None] + 0.5) / members * counts).astype(int)
    chosen = [sites[order[counts.cumsum() - counts + rank]] for rank in ranks]
    covariance = np.zeros((len(counts),) * 2)
    for index, first in enumerate(chosen):
        for second in chosen[: index + 1]:
            pairs = _between(first, second, stated, np.subtract.outer)
            covariance += pairs if second is first else pairs + pairs.T
    deviation = np.sqrt(covariance.diagonal())
    correlation = covariance / deviation / deviation[:, None] * (1 - JITTER) + JITTER * np.eye(len(counts))
    return correlation, 1 + (counts - 1) * _mean_within(sites[order], counts, stated)


def _mean_within(sites: Sites, counts: np.ndarray, stated: NoiseCorrelation) -> np.ndarray:
    """The mean correlation between two readings of one bin, from `sites` in the order of their bins."""
    bins, values = np.arange(len(counts)).repeat(counts), np.arange(len(sites))
    size, start = counts[bins], (counts.cumsum() - counts)[bins]
    partners, random = min(counts.max() - 1, PARTNERS), np.random.default_rng(0)
    total = np.zeros(len(counts))
    for partner in range(partners):
        step = 1 + ((partner + random.random(len(sites))) / partners * (size - 1)).astype(int)
        total += np.bincount(
            bins, _between(sites, sites[start + (values - start + step) % size], stated, np.subtract)
        )
    return total / counts / max(partners, 1)


def _between(first: Sites, second: Sites, stated: NoiseCorrelation, subtract: Subtraction) -> np.ndarray:
    """exp(−distance / length − lag / duration) within an output, for all pairs or for matching ones."""
    correlation = (subtract(first.outputs, second.outputs) == 0).astype(float)
    squares = sum(
        (subtract(a, b) ** 2 for a, b in zip(first.positions.T, second.positions.T, strict=True)), np.zeros(1)
    )
    for distance, reach in (
        (np.sqrt(squares), stated.length),
        (abs(subtract(first.times, second.times)), stated.duration),
    ):
        correlation *= np.exp(-distance / reach) if reach else distance == 0
    return correlation
