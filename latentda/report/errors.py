"""One case's error budget, and where and when its systematic errors were found."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from latentda.core.layout import OutputLayout
from latentda.observing.sites import Sites, unique_rows
from latentda.report.axes import time_axis
from latentda.report.fields import MOST_FIELDS, Scale, View
from latentda.report.figures import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PINK,
    RED,
    SKY,
    key,
    label,
    listed,
    panels,
    png,
    write_plainly,
)
from latentda.report.page import Section
from latentda.workflows.fits import Fit
from latentda.workflows.result import Calibration

MOST_OUTPUTS, MOST_PANELS, SPANS = 24, 9, 3
VISIBLE = 0.5
"""Of noise and surrogate error. An estimated error that stays below this is lost in the scatter."""
MINOR = 0.05
"""Of the largest estimated error. A line for less would lie along the axis."""
LISTED_SHARE = 0.01
"""Of an output's variance. A source with less in every output changes no interval visibly."""
USUAL_GAIN_PERCENT = 2
"""A common tolerance on a data sheet."""
SENSITIVE_SHIFT = 0.25
"""Of an interval's width. Beyond this, a 90% interval holds the truth less than 80% of the time."""
COLOURS = {
    "simulator": RED,
    "offset": BLUE,
    "gain": GREEN,
    "drift": ORANGE,
    "position": PINK,
    "clock": INK,
    "correlated noise": SKY,
}
"""Of the sources that have a shape to draw, as independent noise has not."""


def error_section(result: Calibration, case: int) -> Section:
    fit, layout = result.fits[case], result.model.layout
    text = "The standard deviation of a reading's error, by source. The squares add up to that of all."
    if len(result.cases) > 1:
        text += f" This is case {result.cases[case]}."
    table = budget_table(fit, layout)
    if len(table) > MOST_OUTPUTS:
        text += f" These are the first {MOST_OUTPUTS} outputs."
    paragraphs, figures = [text, *gain_warning(result, case)], _figures(fit, layout)
    if figures:
        paragraphs.append(
            "The figures show what each source is estimated to have added to the readings, where that is "
            "largest. Sources of a like shape can stand in for one another. The simulator's is what the real "
            "system has and the simulation lacks."
        )
    return Section("Error budget", paragraphs, [table.head(MOST_OUTPUTS)], figures)


def budget_table(fit: Fit, layout: OutputLayout) -> pd.DataFrame:
    """A row per output: each source's standard deviation, as a root mean square over the readings."""
    seen = np.isfinite(fit.observed)
    deviations = pd.DataFrame({**fit.budget, "all": fit.error_std})[seen]
    variances = (deviations**2).groupby(fit.sites.outputs[seen]).mean()
    counts = variances.div(variances["all"], axis=0).max() >= LISTED_SHARE
    table = variances.loc[:, counts | variances.columns.isin(["noise", "surrogate"])] ** 0.5
    names = [
        "the values" if fit.sites.derived else label(layout.outputs[n], layout.units) for n in table.index
    ]
    return table.map(lambda size: float(f"{size:.2g}")).set_axis(names).reset_index(names="output")


def gain_warning(result: Calibration, case: int) -> list[str]:
    """A paragraph, if one gain on all sensors would matter and none was declared."""
    fit, units = result.fits[case], result.model.layout.units
    shifts, widths = USUAL_GAIN_PERCENT * fit.gain_shift, result.upper[case] - result.lower[case]
    sensitive = np.flatnonzero((abs(shifts) > SENSITIVE_SHIFT * widths) & (widths > 0))
    if not len(sensitive) or fit.sites.derived or (fit.trace and "common_gain" in fit.trace.sizes):
        return []
    moves = [
        f"{result.controls[n]} by {shifts[n]:+.2g} {units.get(result.controls[n], '')}".rstrip()
        + f" ({abs(shifts[n]) / widths[n]:.0%} of its interval's width)"
        for n in sorted(sensitive, key=lambda n: -abs(shifts[n]) / widths[n])
    ]
    return [
        "The estimate is sensitive to one gain on all sensors, which residuals cannot reveal. If all read "
        f"{USUAL_GAIN_PERCENT}% high, that has moved {listed(moves)}. To count such an error, declare it: "
        f"observations.tolerance='{{common_gain:{USUAL_GAIN_PERCENT / 100:g}}}'."
    ]


def _figures(fit: Fit, layout: OutputLayout) -> dict[str, bytes]:
    peaks = {source: _size(fit, added).max() for source, added in fit.systematic.items() if source in COLOURS}
    least = max(VISIBLE, MINOR * max(peaks.values(), default=0))
    visible = {source: fit.systematic[source] for source in peaks if peaks[source] > least}
    if not visible or fit.sites.derived:
        return {}
    figures = {}
    if channels := _worst_series(fit, visible):
        figures["systematic errors over time"] = png(_over_time(fit, layout, visible, channels))
    if maps := _maps(fit, layout, visible):
        figures["systematic errors over space"] = png(_over_space(fit.sites, layout, maps))
    return figures


def _size(fit: Fit, added: np.ndarray) -> np.ndarray:
    """(value,): beside the errors that were known beforehand, and zero in gaps."""
    return np.nan_to_num(abs(added) / np.hypot(fit.budget["noise"], fit.budget["surrogate"]))


def _worst_series(fit: Fit, added: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    """The values of the channels that were read at several times, those with the largest errors first."""
    size = sum(_size(fit, each) ** 2 for each in added.values())
    rows = pd.DataFrame({"channel": fit.sites.channels(), "time": fit.sites.times, "size": size})
    channels = rows[np.isfinite(fit.observed)].groupby("channel")
    worst = channels["size"].mean()[channels["time"].nunique() > 1].nlargest(MOST_PANELS)
    return [channels.get_group(channel).index.to_numpy() for channel in worst.index]


def _over_time(
    fit: Fit, layout: OutputLayout, added: Mapping[str, np.ndarray], channels: list[np.ndarray]
) -> Figure:
    figure, each = panels(len(channels), 2 if len(channels) == 4 else min(len(channels), 3), 1.4)
    first_of_output: dict[int, Axes] = {}
    for axes, values in zip(each, channels, strict=True):
        times, output = fit.sites.times[values], fit.sites.outputs[values[0]]
        axes.sharey(first_of_output.setdefault(output, axes))
        axes.axhline(0, color=GREY, linewidth=0.8)
        residual = (fit.observed - fit.predicted)[values]
        axes.plot(times, residual, ".", color="#8a93a0", markersize=4, label="reading − fit")
        for source, amounts in added.items():
            axes.plot(times, amounts[values], color=COLOURS[source], linewidth=1.3, label=source)
        axes.set_title(fit.sites.describe(values[0], layout), size=9)
        axes.set_ylabel(layout.units.get(layout.outputs[output], ""))
        write_plainly(axes.yaxis)
        time_axis(axes, times, layout.units)
    key(figure, each[0], len(added) + 1)
    return figure


def _maps(fit: Fit, layout: OutputLayout, added: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """By title, the simulator's and the sensors' error in each field, NaN for all other values."""
    of_sensors = [each for source, each in added.items() if source not in ("simulator", "correlated noise")]
    parts = {"simulator": added.get("simulator", 0), "sensors": sum(of_sensors)}
    maps = {}
    for field, name in enumerate(layout.fields):
        own = np.isfinite(fit.observed) & (fit.sites.outputs == field)
        for part, amounts in parts.items():
            values = np.where(own, amounts, np.nan)
            if _size(fit, values).max() > VISIBLE and len(unique_rows(fit.sites.positions[own])[0]) > 1:
                maps[f"{label(name, layout.units)}, {part}"] = values
    return dict(list(maps.items())[:MOST_FIELDS])


def _over_space(sites: Sites, layout: OutputLayout, maps: Mapping[str, np.ndarray]) -> Figure:
    """A panel for each map and span of the record, since a mean over all may cancel."""
    times = np.unique(sites.times[np.isfinite(list(maps.values())).any(0)])
    spans = np.array_split(times, min(SPANS, len(times)))
    figure, each = panels(len(maps) * len(spans), max(len(spans), 2), 2.0 if len(spans) > 1 else 2.8)
    view = View(layout.domain, layout.units)
    for row, (title, values) in enumerate(maps.items()):
        means = [_sensor_means(sites, np.where(np.isin(sites.times, span), values, np.nan)) for span in spans]
        scale = Scale.about_zero(np.concatenate([mean for _, mean in means]))
        for axes, span, (positions, mean) in zip(each[row * len(spans) :], spans, means, strict=False):
            when = " to ".join(f"{time:.3g}" for time in np.unique(span[[0, -1]]))
            axes.set_title(title + (f", time {when}" if layout.times is not None else ""), size=9)
            _draw_at_sensors(axes, view, positions, mean, scale)
    return figure


def _sensor_means(sites: Sites, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each place that has `values`, and their mean there."""
    positions, values = sites.positions[np.isfinite(values)], values[np.isfinite(values)]
    if not len(values):
        return positions, values
    first, place = unique_rows(positions)
    return positions[first], np.bincount(place, values) / np.bincount(place)


def _draw_at_sensors(axes: Axes, view: View, positions: np.ndarray, values: np.ndarray, scale: Scale) -> None:
    """Dots along a line, or coloured ones on the plane that is in view."""
    names = [label(view.domain.axes[n], view.units) for n in view.axes]
    bounds, places = view.domain.bounds[view.axes], positions[:, view.axes].T
    axes.set(xlabel=names[0], xlim=bounds[0])
    if len(names) == 1:
        axes.axhline(0, color=GREY, linewidth=0.8)
        axes.plot(places[0], values, "o", color=BLUE, markersize=4, clip_on=False)
        axes.set_ylim(1.1 * scale.low, 1.1 * scale.high)
        write_plainly(axes.yaxis)
        return
    axes.set(ylabel=names[1], ylim=bounds[1])
    area = min(70, 8000 / max(len(values), 1))  # in points², so that a dense image does not overlap
    dots = axes.scatter(
        places[0],
        places[1],
        s=area,
        c=values,
        cmap=scale.colours,
        edgecolors=INK,
        linewidths=area / 140,
        clip_on=False,
    )
    dots.set_clim(scale.low, scale.high)
    axes.figure.colorbar(dots, ax=axes, fraction=0.25, aspect=25, ticks=MaxNLocator(4), format="%g")
