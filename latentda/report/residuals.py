"""How well the calibrated model reproduces one case's observations."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from latentda.core.layout import FieldLayout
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
    sites = fit.sites[np.isfinite(fit.observed) & (fit.sites.fields == field)]
    if not sites.positions.size:
        return np.zeros((0, 0)), []
    sites = sites[unique_rows(sites.positions)[0]]
    return sites.positions, _names(sites, sites.sensors) if len(sites) <= MOST_SIDE_BY_SIDE else []


def _names(sites: Sites, sensors: np.ndarray) -> list[str]:
    """The user's, or else numbers: from 1 for sensors, and the index for derived values."""
    numbers = sensors + bool(sites.positions.shape[1])
    return [shorten(str(name)) for name in (numbers if sites.names is None else sites.names[sensors])]


def residual_section(fit: Fit, layout: FieldLayout) -> Section:
    seen = np.flatnonzero(np.isfinite(fit.observed))
    sites, observed, predicted = fit.sites[seen], fit.observed[seen], fit.predicted[seen]
    placed = bool(sites.positions.shape[1])
    residual = (observed - predicted) / fit.error_std[seen]
    numbers, sensor = np.unique(sites.sensors, return_inverse=True)
    fields = {
        label(layout.fields[n], layout.units) if placed else "value": np.flatnonzero(sites.fields == n)
        for n in np.unique(sites.fields)[:MOST_FIELDS]
    }
    text = (
        f"The {len(seen):,} residuals have a root mean square of {np.sqrt(np.mean(residual**2)):.2f} times "
        "what noise and surrogate error explain; about 1 is expected. The table has those that fit worst."
    )
    if len(numbers) <= MOST_SIDE_BY_SIDE:
        span = np.ptp(sites.times)
        x = sensor + (0.76 * ((sites.times - sites.times.min()) / span - 0.5) if span else 0)
        figure = _by_sensor(x, observed, predicted, fields, _names(sites, numbers))
        figure.axes[-1].set_xlabel(
            ("sensor" if placed else "value") + (", each through time" if span else "")
        )
    else:
        figure = _against_each_other(observed, predicted, fields)

    first, channel = unique_rows(np.c_[sensor, sites.fields])
    size = np.sqrt(np.bincount(channel, residual**2) / np.bincount(channel))
    worst = np.argsort(-size)[:WORST_SHOWN]
    table = pd.DataFrame({"sensor" if placed else "value": _names(sites, sites.sensors[first[worst]])})
    if placed:
        table["measures"] = [sites.describe(value, layout) for value in first[worst]]
    table["residual / expected"] = size[worst].round(2).astype(float)
    return Section("Observed against predicted", [text], [table], {"observed against predicted": png(figure)})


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
