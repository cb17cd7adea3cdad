"""Choosing linear or logarithmic axes to suit the data, with ticks that need no mathtext."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import LogLocator
from numpy.typing import ArrayLike

from latentda.report.figures import label, make_logarithmic, write_plainly

LEAST_HORIZONTAL_RATIO = 30
"""Of the largest time or parameter to the smallest, for a logarithmic axis to be worth its strangeness."""
LEAST_VERTICAL_RATIO = 300
"""The same for outputs."""


def time_axis(axes: Axes, times: ArrayLike, units: Mapping[str, str]) -> None:
    """Label the horizontal axis, and make it logarithmic if that spaces `times` more evenly."""
    axes.set_xlabel(label("time", units))
    times = np.unique(_finite(times))
    later = times[times > 0]
    if len(later) < 3 or times[0] < 0 or later[-1] < LEAST_HORIZONTAL_RATIO * later[0]:
        return
    if _is_spread_logarithmically(later):
        make_logarithmic(axes, "x")


def value_axis(axes: Axes, values: ArrayLike) -> None:
    """Make the vertical axis logarithmic if `values` have one sign and fill many decades."""
    write_plainly(axes.yaxis)  # or a common factor would be written over the title
    values = _finite(values)
    if not len(values) or not ((values > 0).all() or (values < 0).all()):
        return
    sizes = np.abs(values)
    if sizes.max() < LEAST_VERTICAL_RATIO * sizes.min() or not _is_spread_logarithmically(sizes):
        return
    if values[0] > 0:
        make_logarithmic(axes, "y")
    else:
        axes.set_yscale("asinh", linear_width=sizes.min() / 10)  # logarithmic wherever there are values
        _tick_negative_decades(axes.yaxis, sizes)
        axes.autoscale_view(scalex=False)  # the margins were those of a linear axis


def parameter_axis(axes: Axes, values: ArrayLike) -> None:
    """Make the horizontal axis logarithmic if a parameter was sampled that way."""
    values = _finite(values)
    if values.max() >= LEAST_HORIZONTAL_RATIO * values.min() > 0 and _is_spread_logarithmically(values):
        make_logarithmic(axes, "x")


def _is_spread_logarithmically(positive: np.ndarray) -> bool:
    """Whether the values fill a logarithmic axis more evenly than a linear one."""
    return _unevenness(np.log(positive)) < _unevenness(positive)


def _unevenness(values: np.ndarray) -> float:
    """The mean distance from evenly spaced values, as a share of the range."""
    shares = (np.sort(values) - values.min()) / np.ptp(values)
    return float(np.abs(shares - np.linspace(0, 1, len(values))).mean())


def _finite(values: ArrayLike) -> np.ndarray:
    values = np.asarray(values, float)
    return values[np.isfinite(values)]


def _tick_negative_decades(axis: Axis, sizes: np.ndarray) -> None:
    decades = np.asarray(LogLocator(numticks=6).tick_values(sizes.min(), sizes.max()))
    axis.set_ticks(-decades[(decades >= sizes.min()) & (decades <= sizes.max())])
    write_plainly(axis)
