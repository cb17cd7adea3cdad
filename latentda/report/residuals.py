"""How well the calibrated model reproduces one case's observations."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from latentda.core.layout import OutputLayout
from latentda.observing.sites import Sites, unique_rows
from latentda.report.fields import MOST_FIELDS
from latentda.report.figures import BLUE, GREY, INK, WIDTH, add_axes, key, label, panels, png, shorten
from latentda.report.page import Section
from latentda.workflows.result import Fit

MOST_SIDE_BY_SIDE = 40
MOST_DOTS = 4000
WORST_SHOWN = 5


def sensors_of(fit: Fit, field: int) -> tuple[np.ndarray, list[str]]:
    """The places at which a field was measured and, if they are few, the sensors' names."""
    sites = fit.sites[np.isfinite(fit.observed) & (fit.sites.outputs == field)]
    if sites.derived or not len(sites):
        return np.zeros((0, 0)), []
    sites = sites[unique_rows(sites.positions)[0]]
    return sites.positions, _names(sites, sites.sensors) if len(sites) <= MOST_SIDE_BY_SIDE else []


def _names(sites: Sites, sensors: np.ndarray) -> list[str]:
    """The user's, or else numbers: from 1 for sensors, and the index for derived values."""
    numbers = sensors + (not sites.derived)
    return [shorten(str(name)) for name in (numbers if sites.names is None else sites.names[sensors])]


def residual_section(fit: Fit, layout: OutputLayout) -> Section:
    seen = np.flatnonzero(np.isfinite(fit.observed))
    sites, residual = fit.sites[seen], (fit.observed - fit.predicted)[seen] / fit.error_std[seen]
    text = (
        f"The {len(seen):,} residuals have a root mean square of {np.sqrt(np.mean(residual**2)):.2f} times "
        "what noise and surrogate error explain; about 1 is expected. The table has those that fit worst."
    )
    first, channel = unique_rows(np.c_[sites.sensors, sites.outputs])
    size = np.sqrt(np.bincount(channel, residual**2) / np.bincount(channel))
    worst = np.argsort(-size)[:WORST_SHOWN]
    table = pd.DataFrame({"measures": [sites.describe(value, layout) for value in first[worst]]})
    table["residual / expected"] = size[worst].round(2).astype(float)

    placed, figures = layout.is_field(sites.outputs) | sites.derived, {}
    if placed.any():
        figures["observed against predicted"] = png(_placed(fit, seen[placed], layout))
    if not sites.derived and placed[first[worst]].any():
        table.insert(
            0, "sensor", [_names(sites, sites.sensors[[n]])[0] if placed[n] else "" for n in first[worst]]
        )
    if not sites.derived and (numbers := layout.is_number(sites.outputs)).any():
        figures["residuals of numbers"] = png(_of_numbers(sites.outputs[numbers], residual[numbers], layout))
    return Section("Observed against predicted", [text], [table], figures)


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
    figure = _by_sensor(x, observed, predicted, fields, _names(sites, numbers))
    figure.axes[-1].set_xlabel(
        ("value" if sites.derived else "sensor") + (", each through time" if span else "")
    )
    return figure


def _of_numbers(outputs: np.ndarray, residual: np.ndarray, layout: OutputLayout) -> Figure:
    distinct, place = np.unique(outputs, return_inverse=True)
    names = [shorten(layout.outputs[n]) for n in distinct] if len(distinct) <= MOST_SIDE_BY_SIDE else []
    figure = Figure((WIDTH, 2.2 + 0.075 * max(map(len, names), default=2)))
    axes = add_axes(figure, 0.85, 0.2, WIDTH - 1.1, 1.7)
    axes.axhspan(-1.645, 1.645, color=GREY, alpha=0.35, linewidth=0)
    axes.plot(place, residual, "o", color=INK, markersize=5 if names else 2)
    axes.set(ylabel="residual / expected", xlim=(-0.5, len(distinct) - 0.5))
    if names:
        axes.set_xticks(range(len(names)), names, rotation=90)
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
