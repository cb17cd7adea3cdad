"""Reading a run between the times at which it was saved."""

import numpy as np

from latentda.core.domain import bracket


def within(knots: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Whether each time lies in the span of `knots`, give or take single-precision rounding."""
    slack = 1e-6 * (knots[-1] - knots[0] or abs(knots[0]))
    return (times >= knots[0] - slack) & (times <= knots[-1] + slack)


def is_geometric(knots: np.ndarray) -> bool:
    """Whether the ascending `knots` are far more evenly spaced on a logarithmic axis than on a linear one."""
    if len(knots) < 4 or knots[0] <= 0:
        return False
    linear, logarithmic = (np.log(np.diff(axis)).std() for axis in (knots, np.log(knots)))
    return bool(knots[-1] > 10 * knots[0] and logarithmic < 0.7 * linear)


def lagrange_weights(
    knots: np.ndarray, times: np.ndarray, order: int = 3, log_time: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Local polynomial interpolation in time or its logarithm, as indices and weights (time, order + 1).

    A time on a knot uses it alone.
    """
    if log_time:
        knots, times = np.log(knots), np.log(times.clip(knots[0] / 2))
    count = min(order + 1, len(knots))
    pair, share = bracket(knots, times)
    times = np.where(share.max(-1) > 1 - 1e-4, knots[pair[np.arange(len(pair)), share.argmax(-1)]], times)
    first = np.clip(pair[:, 0] - (count - 1) // 2, 0, len(knots) - count)
    indices = first[:, None] + np.arange(count)
    nodes, weights = knots[indices], np.ones(indices.shape)
    for own in range(count):
        for other in set(range(count)) - {own}:
            weights[:, own] *= (times - nodes[:, other]) / (nodes[:, own] - nodes[:, other])
    return indices, weights
