"""Choosing each output's scale, by how well a rough regression then predicts its large and small values."""

import numpy as np
import torch

from latentda.core.scales import Scales
from latentda.core.smoothing import MOST_RUNS, leave_one_out

ROUND_OFF = 1e-6
"""A solver may cross zero by this share of the largest value, in a quantity that cannot."""
LEAST_RATIO = 5
"""Of the largest value to the smallest. Over a narrower span, a logarithm changes little."""
FIELD_RATIOS = 1e2, 1e10
"""A field is compressed before it is learnt, which the trial here leaves out. So it needs a wide span to be
tried at all, and not so wide that its modes would be spent on the far tails."""
FLOORS = (0.0, 1e-12, 1e-9, 1e-6, 1e-4, 1e-3, 1e-2)
"""Those tried, as shares of the largest value."""
LARGE_VALUES_WEIGHT = 5.0
"""Most sensors resolve only the large values, so a loss there must buy a much greater gain elsewhere."""
CLEAR_GAIN = 0.75
"""A logarithm is used only if it cuts the loss to this share."""
BELOW_ANY_RUN = 1e-3
"""A prediction may be this share of the smallest value in the runs, and no nearer to zero."""


def choose_scales(
    points: np.ndarray, samples: list[np.ndarray], low: np.ndarray, high: np.ndarray, is_field: np.ndarray
) -> Scales:
    """From the runs' unit `points`, some of each output's values (run, column), and its `low` and `high`."""
    largest = np.maximum(high, -low)
    sign = (low >= -ROUND_OFF * largest).astype(float) - (high <= ROUND_OFF * largest)
    smallest = np.minimum(sign * low, sign * high)
    wide = (sign != 0) & (smallest < largest / LEAST_RATIO)
    wide &= ~is_field | ((largest / FIELD_RATIOS[1] < smallest) & (smallest < largest / FIELD_RATIOS[0]))

    floor = np.full(len(low), np.nan)
    for kind, floors in ((is_field, FLOORS[:1]), (~is_field, FLOORS)):
        if len(tried := np.flatnonzero(wide & kind)):
            shares = np.stack([samples[n][:MOST_RUNS] * sign[n] / largest[n] for n in tried], 1)
            lowest = smallest[tried] / largest[tried]
            floor[tried] = _best_floors(points[:MOST_RUNS], shares, lowest, floors) * largest[tried]
    logged = np.isfinite(floor)
    origin = np.where(is_field | logged, 0, (low + high) / 2)
    members = origin, logged, np.nan_to_num(floor), sign, BELOW_ANY_RUN * smallest.clip(0)
    return Scales(*map(torch.from_numpy, members))


def _best_floors(
    points: np.ndarray, values: np.ndarray, lowest: np.ndarray, floors: tuple[float, ...]
) -> np.ndarray:
    """For each output of `values` (run, output, column) up to 1, the best floor; NaN if no logarithm is."""

    def predicted(scaled: np.ndarray) -> np.ndarray:
        return leave_one_out(points, scaled.reshape(len(scaled), -1)).reshape(scaled.shape)

    losses = [CLEAR_GAIN * _loss(predicted(values), values)]
    for floor in floors:
        logarithms = predicted(np.log((values + floor).clip(np.finfo(float).tiny)))
        loss = _loss(np.exp(logarithms.clip(None, 10)) - floor, values)
        losses.append(np.where(lowest > -floor / 2, loss, np.inf))
    return np.array([np.nan, *floors])[np.argmin(losses, 0)]


def _loss(predicted: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(output,): the mean relative error, in which small values count alike, plus that of the large ones."""
    error, axes = abs(predicted - values), (0, 2)
    relative = np.where(values > 0, np.minimum(error, values) / values.clip(np.finfo(float).tiny), 0)
    large = error.sum(axes) / abs(values).sum(axes).clip(np.finfo(float).tiny)
    return relative.mean(axes) + LARGE_VALUES_WEIGHT * large
