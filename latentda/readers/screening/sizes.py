"""Telling a run that diverged from one that is merely large."""

import re
from collections.abc import Iterator

import numpy as np

from latentda.core.snapshots import Snapshots

GAP_OVER_SPREAD = 8.0
"""Interquartile ranges of the log sizes that part a diverged run from the rest. The largest value of 1/x,
with x uniform, stands that far out once in several thousand designs."""
OVERFLOWING = 1e30
"""So close to the end of single precision that a gap of one interquartile range is enough."""
STRAY_SHARE = 0.1
"""More runs than this beyond a gap may be a second regime, such as a flame that has lit."""
FLOOR = 1e-9
"""Sizes this small, or this alike, may be an output that has not set in yet."""
IMPLAUSIBLE = 1e9
"""A second regime, or an output that has set in, is not believed above this size."""
_FILL_VALUE = re.compile(r"-9{3,}(\.9+)?|-10{9,}|-?1e\+[2-9]\d+|-1e\+1\d")
"""As programs mark a failure: -9999, -1e10, 1e30."""


def standard_design(snapshots: Snapshots) -> np.ndarray:
    """(run, parameter): those that vary, as logarithms where positive, standardised."""
    columns = [np.log(v) if (v > 0).all() else v for v in snapshots.parameters.values() if np.ptp(v) > 0]
    return (
        np.array([(column - column.mean()) / column.std() for column in columns])
        .reshape(-1, len(snapshots))
        .T
    )


def beyond_power_law(design: np.ndarray, logs: np.ndarray, trusted: np.ndarray, factor: float) -> np.ndarray:
    """The runs whose log sizes are `factor` times above a power law fitted to the `trusted` ones."""
    centred, level = design - design[trusted].mean(0), logs[trusted].mean()
    fitted = level + centred @ np.linalg.lstsq(centred[trusted], logs[trusted] - level)[0]
    expected = np.maximum(fitted + 2 * (logs - fitted)[trusted].std(), np.quantile(logs[trusted], 0.75))
    return ~trusted & (logs > expected + np.log(factor))


def blown_up_named(snapshots: Snapshots, factor: float) -> dict[int, str]:
    """Runs in which a series or a number holds a fill value, or stands far apart from all other runs."""
    lows = np.array([values.min(0) for values in snapshots.named_values]).T
    highs = np.array([values.max(0) for values in snapshots.named_values]).T
    design, reasons = standard_design(snapshots), dict[int, str]()
    for name, low, high in zip(snapshots.named, lows, highs, strict=True):
        sizes = np.maximum(-low, high)
        for run, value in _fill_values(low, high, factor):
            reasons.setdefault(run, f"{name} is {value:g}, which marks a failure")
            sizes[run] = 0
        for run in _beyond_gap(sizes, design, factor):
            reasons.setdefault(
                run, f"{name} blew up: it reaches {sizes[run]:.3g}, and a typical run {np.median(sizes):.3g}"
            )
    return reasons


def _fill_values(low: np.ndarray, high: np.ndarray, factor: float) -> Iterator[tuple[int, float]]:
    """Runs whose lowest or highest value is a fill value, `factor` times beyond that of any other run."""
    for extremes, sign in ((low, -1), (high, 1)):
        extreme = sign * (sign * extremes).max()
        if _FILL_VALUE.fullmatch(f"{extreme:.15g}") or _FILL_VALUE.fullmatch(f"{extreme:.7g}"):
            others = sign * extremes[extremes != extreme]
            if len(others) and abs(extreme) > factor * others.max():
                yield from ((int(run), extreme) for run in np.flatnonzero(extremes == extreme))


def _beyond_gap(sizes: np.ndarray, design: np.ndarray, factor: float) -> list[int]:
    """The runs above a wide gap in the sizes, unless they are a regime or their parameters explain them."""
    runs = np.flatnonzero(sizes > 0)
    logs = np.log(sizes[runs])
    ranked = np.sort(logs)
    for below in np.flatnonzero(np.diff(ranked) > np.log(factor)) + 1:
        if 2 * below <= len(ranked) or below < 3:  # most runs must lie below, and have a spread to speak of
            continue
        lower, upper = ranked[:below], ranked[below:]
        spread = np.ptp(np.quantile(lower, [0.25, 0.75]))
        if upper[0] - lower[-1] < spread * (1 if upper[0] >= np.log(OVERFLOWING) else GAP_OVER_SPREAD):
            continue
        many = len(upper) > max(1, STRAY_SHARE * len(sizes))
        dormant = spread < FLOOR or np.median(lower) < np.log(FLOOR) or 2 * len(runs) < len(sizes)
        regime = many or dormant or _at_one_end(design[runs], logs > lower[-1])
        if not regime or np.median(upper) > np.log(IMPLAUSIBLE):
            return runs[beyond_power_law(design[runs], logs, logs <= lower[-1], factor)].tolist()
    return []


def _at_one_end(design: np.ndarray, chosen: np.ndarray) -> bool:
    """Whether the `chosen` runs are just those past some value of one parameter, as at an onset."""
    inside, outside = design[chosen], design[~chosen]
    return bool(((inside.min(0) > outside.max(0)) | (inside.max(0) < outside.min(0))).any())
