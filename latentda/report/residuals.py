"""How well the calibrated model reproduces the observations."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from latentda.core.layout import OutputLayout
from latentda.observing.sites import Sites, unique_rows
from latentda.report.fields import MOST_FIELDS
from latentda.report.figures import BLUE, GREY, INK, WIDTH, add_axes, key, label, panels, png, shorten
from latentda.report.page import Section
from latentda.workflows.fits import Fit

MOST_SIDE_BY_SIDE = 40
MOST_DOTS = 4000
WORST_SHOWN = 5


def shade_expected(axes: Axes) -> None:
    """Where nine in ten standardised residuals should lie."""
    axes.axhspan(-1.645, 1.645, color=GREY, alpha=0.35, linewidth=0)
    axes.axhline(0, color=GREY, linewidth=0.8)
    axes.update_datalim([(1, -2.5), (1, 2.5)], updatex=False)  # so that the shade's edges show
    axes.autoscale(axis="y")


def sensors_of(fit: Fit, field: int, layout: OutputLayout) -> tuple[np.ndarray, list[str]]:
    """The places at which a field was measured and, if they are few, the sensors' names."""
    sites = fit.sites[np.isfinite(fit.observed) & (fit.sites.outputs == field)]
    if sites.derived or not len(sites):
        return np.zeros((0, 0)), []
    sites = sites[unique_rows(sites.positions)[0]]
    return sites.positions, _names(fit, layout, sites.sensors) if len(sites) <= MOST_SIDE_BY_SIDE else []


def _names(fit: Fit, layout: OutputLayout, sensors: np.ndarray) -> list[str]:
    """The user's, or else numbers: from 1 for the sensors of fields, and the index for derived values."""
    sites = fit.sites
    of_fields = np.unique(sites.sensors[layout.is_field(sites.outputs)])
    numbers = sensors if sites.derived else np.searchsorted(of_fields, sensors) + 1
    return [shorten(str(name)) for name in (numbers if sites.names is None else sites.names[sensors])]


def residual_section(fits: Mapping[str, Fit], layout: OutputLayout) -> Section:
    """Of one case, or of all that were fitted together. Sensors of fields are drawn for the first."""
    (first_case, first), *others = fits.items()
    sites, residuals = zip(*map(_standardised, fits.values()), strict=True)
    outputs, residual = np.concatenate([each.outputs for each in sites]), np.concatenate(residuals)
    text = (
        f"The {len(residual):,} residuals have a root mean square of {np.sqrt(np.mean(residual**2)):.2f} "
        "times what all errors together explain; about 1 is expected. "
        "The table has those that fit worst."
    )
    figures = {}
    placed = np.isfinite(first.observed) & (layout.is_field(first.sites.outputs) | first.sites.derived)
    if placed.any():
        figures["observed against predicted"] = png(_placed(first, np.flatnonzero(placed), layout))
        text += f" The sensors drawn are those of case {first_case}." if others else ""
    if not first.sites.derived and (numbers := layout.is_number(outputs)).any():
        figures["residuals of numbers"] = png(_of_numbers(outputs[numbers], residual[numbers], layout))
    return Section("Observed against predicted", [text], [_worst_of_all(fits, layout)], figures)


def _standardised(fit: Fit) -> tuple[Sites, np.ndarray]:
    """The sites that have a reading, and their residuals over the expected error."""
    seen = np.flatnonzero(np.isfinite(fit.observed))
    return fit.sites[seen], (fit.observed - fit.predicted)[seen] / fit.error_std[seen]


def _worst_of_all(fits: Mapping[str, Fit], layout: OutputLayout) -> pd.DataFrame:
    rows = [{"case": case} | row for case, fit in fits.items() for row in _worst_channels(fit, layout)]
    table = pd.DataFrame(rows).nlargest(WORST_SHOWN, "residual / expected").round(2)
    needless = {"case": len(fits) == 1, "sensor": not any(table.sensor)}
    return table.drop(columns=[name for name in needless if needless[name]])


def _worst_channels(fit: Fit, layout: OutputLayout) -> list[dict[str, str | float]]:
    """A channel is one sensor's readings of one output."""
    sites, residual = _standardised(fit)
    first, channel = unique_rows(np.c_[sites.sensors, sites.outputs])
    sizes = np.sqrt(np.bincount(channel, residual**2) / np.bincount(channel))
    worst, has_sensor = np.argsort(-sizes)[:WORST_SHOWN], layout.is_field(sites.outputs) & (not sites.derived)
    return [
        {
            "sensor": _names(fit, layout, sites.sensors[[value]])[0] if has_sensor[value] else "",
            "measures": sites.describe(value, layout),
            "residual / expected": float(size),
        }
        for value, size in zip(first[worst], sizes[worst], strict=True)
    ]


def _placed(fit: Fit, values: np.ndarray, layout: OutputLayout) -> Figure:
    """Of the fields, or of the user's own operator."""
    sites, observed, predicted = fit.sites[values], fit.observed[values], fit.predicted[values]
    numbers, sensor = np.unique(sites.sensors, return_inverse=True)
    fields = {
        "value" if sites.derived else label(layout.fields[n], layout.units): np.flatnonzero(
            sites.outputs == n
        )
        for n in np.unique(sites.outputs)[:MOST_FIELDS]
    }
    if len(numbers) > MOST_SIDE_BY_SIDE:
        return _against_each_other(observed, predicted, fields)
    span = np.ptp(sites.times)
    x = sensor + (0.76 * ((sites.times - sites.times.min()) / span - 0.5) if span else 0)
    figure = _by_sensor(x, observed, predicted, fields, _names(fit, layout, numbers))
    figure.axes[-1].set_xlabel(
        ("value" if sites.derived else "sensor") + (", each through time" if span else "")
    )
    return figure


def _of_numbers(outputs: np.ndarray, residual: np.ndarray, layout: OutputLayout) -> Figure:
    distinct, place = np.unique(outputs, return_inverse=True)
    names = [shorten(layout.outputs[n]) for n in distinct] if len(distinct) <= MOST_SIDE_BY_SIDE else []
    longest = max(map(len, names), default=0)
    upright = longest * len(names) > 100
    figure = Figure((WIDTH, 2.3 + 0.075 * longest * upright))
    axes = add_axes(figure, 0.85, 0.2, WIDTH - 1.1, 1.7)
    shade_expected(axes)
    axes.plot(place, residual, "o", color=INK, markersize=5 if names else 2)
    axes.set(ylabel="residual / expected", xlim=(-0.5, len(distinct) - 0.5))
    if names:
        axes.set_xticks(range(len(names)), names, rotation=90 * upright)
    return figure


def _by_sensor(
    x: np.ndarray,
    observed: np.ndarray,
    predicted: np.ndarray,
    fields: dict[str, np.ndarray],
    names: list[str],
) -> Figure:
    longest = max(map(len, names))
    upright = longest * len(names) > 100
    figure = Figure((WIDTH, 0.75 + 1.6 * len(fields) + 0.08 * longest * upright))
    for row, (name, rows) in enumerate(fields.items()):
        axes = add_axes(figure, 0.85, 0.3 + 1.6 * row, WIDTH - 1.1, 1.5)
        rows = rows[np.argsort(x[rows])]
        starts = np.flatnonzero(np.diff(x[rows].round())) + 1
        line = (np.insert(values[rows].astype(float), starts, np.nan) for values in (x, predicted))
        few = len(rows) <= 4 * len(names)
        axes.plot(*line, color=BLUE, marker="_" if few else "", markersize=12, mew=1.5, label="predicted")
        dots = rows[:: -(-len(rows) // MOST_DOTS)]
        axes.plot(x[dots], observed[dots], ".", color=INK, markersize=5 if few else 2, label="observed")
        between = np.arange(len(names) - 1) + 0.5
        axes.vlines(between, 0, 1, transform=axes.get_xaxis_transform(), color=GREY, linewidth=0.4)
        axes.set(xticks=[], xlim=(-0.5, len(names) - 0.5), ylabel=name)
    # Plain text is several times quicker to draw than tick labels.
    for place, name in enumerate(names):
        axes.text(
            place,
            -0.04,
            name,
            transform=axes.get_xaxis_transform(),
            ha="center",
            va="top",
            rotation=90 * upright,
        )
    axes.xaxis.labelpad = 18 + 5.5 * longest * upright
    key(figure, axes)
    return figure


def _against_each_other(observed: np.ndarray, predicted: np.ndarray, fields: dict[str, np.ndarray]) -> Figure:
    figure, each = panels(len(fields), max(len(fields), 3), 2.0)
    for axes, (name, rows) in zip(each, fields.items(), strict=True):
        dots = rows[:: -(-len(rows) // MOST_DOTS)]
        axes.plot(*[[observed[rows].min(), observed[rows].max()]] * 2, color=GREY, linewidth=1)
        axes.plot(observed[dots], predicted[dots], ".", color=BLUE, markersize=3, alpha=0.5)
        axes.set(title=name, xlabel="observed", ylabel="predicted")
    return figure
