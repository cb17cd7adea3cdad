"""Bringing runs that each have their own time steps onto common times."""

import numpy as np

from latentda.core.snapshots import Snapshots
from latentda.core.times import is_geometric, lagrange_weights, within

SAME_TIME = 0.1
"""Frames closer than this share of a time step are one frame that adaptive stepping has shifted."""


def common_times(snapshots: Snapshots) -> np.ndarray | None:
    """The runs' times or, where each run has its own, as many as the longest has, spread like theirs."""
    if snapshots.times is None:
        return None
    times, longest = np.sort(np.concatenate(snapshots.times)), max(snapshots.times, key=len)
    steps = np.diff(longest) if len(longest) > 1 else np.zeros(1)
    step = steps[(np.searchsorted(longest, times[:-1], "right") - 1).clip(0, len(steps) - 1)]
    edges = np.flatnonzero(np.r_[True, np.diff(times) > SAME_TIME * step, True])
    medians = times[(edges[:-1] + edges[1:] - 1) // 2]
    if len(longest) <= len(medians) <= 2 * len(longest):
        return medians
    return np.quantile(np.unique(times), np.linspace(0, 1, len(longest)))


def reached(times: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Which of the `knots` a run with these `times` speaks for."""
    return within(_reach(times), knots)


def resample(run: np.ndarray, times: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """A run (time, value) at the `knots`. Past its ends it repeats them."""
    if np.array_equal(times, knots):
        return run
    indices, weights = lagrange_weights(times, knots.clip(*_reach(times)), log_time=is_geometric(times))
    columns = zip(indices.T, weights.T.astype(run.dtype), strict=True)
    return np.asarray(sum(run[index] * weight[:, None] for index, weight in columns))


def _reach(times: np.ndarray) -> np.ndarray:
    ends = times[[0, -1]]
    return ends + SAME_TIME * (ends - times[[1, -2]]) if len(times) > 1 else ends
