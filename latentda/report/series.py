"""Figures of series and numbers: readings against the fit, and forecasts before and after calibration."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from latentda.report.axes import time_axis, value_axis
from latentda.report.figures import (
    BLUE,
    GREY,
    INK,
    LEFT,
    RED,
    SKY,
    WIDTH,
    add_axes,
    key,
    label,
    panels,
    png,
    shorten,
)
from latentda.report.page import Section
from latentda.report.residuals import shade_expected
from latentda.workflows.fits import Fit
from latentda.workflows.forecast import Forecast, forecast
from latentda.workflows.result import Calibration

MOST_PANELS, MOST_NUMBERS, MOST_TIMES, MOST_DOTS = 12, 24, 200, 1500


def named_sections(result: Calibration, cases: Sequence[int]) -> list[Section]:
    """The fit in each of `cases`, and the forecasts of the first."""
    layout = result.model.layout
    measured = [
        (row, int(output))
        for row, case in enumerate(cases)
        for output in np.unique(result.fits[case].sites.outputs[np.isfinite(result.fits[case].observed)])
        if not (layout.is_field(output) or result.fits[case].sites.derived)
    ]
    curves = [(row, output) for row, output in measured if not layout.is_number(output)]
    fitted = curves[:MOST_PANELS]
    seen = {output for row, output in measured if row == 0}
    unmeasured_first = sorted(range(len(layout.fields), len(layout.outputs)), key=seen.__contains__)
    series = [output for output in unmeasured_first if not layout.is_number(output)][:MOST_PANELS]
    numbers = [output for output in unmeasured_first if layout.is_number(output)][:MOST_NUMBERS]
    bands = _bands(result, cases, sorted({*series, *numbers, *(output for _, output in fitted)}))

    figures = {"forecast series": png(_series_forecasts(bands, series))} if series else {}
    figures |= (
        {"forecast numbers": png(_number_forecasts(bands, numbers, result.fits[cases[0]]))} if numbers else {}
    )
    text = f"The {100 * result.level:g}% bands before and after calibration, unmeasured outputs first."
    if len(result.cases) > 1:
        text += f" This is case {result.cases[cases[0]]}."
    if len(series) + len(numbers) < len(layout.named):
        text += f" `latentda predict` has all {len(layout.named):,}."
    forecasts = Section("Forecasts", [text], figures=figures)
    if not fitted:
        return [forecasts]
    text = (
        "The band is that of the calibrated output, without the readings' noise. Below each series are its "
        "residuals over what all errors together explain; nine in ten should lie in the shade."
    )
    if len(fitted) < len(curves):
        text += f" These are the first {len(fitted)} series."
    return [
        Section("Readings and fit", [text], figures={"series": png(_fits(result, cases, bands, fitted))}),
        forecasts,
    ]


def _bands(result: Calibration, cases: Sequence[int], outputs: Sequence[int]) -> Forecast:
    """Of each of `cases`, and last of the first one's prior."""
    layout, posterior, rows = result.model.layout, result.posterior(), [*cases, cases[0]]
    samples, estimate = posterior.samples[rows], posterior.estimate[rows]
    samples[-1, :, : len(result.controls)] = np.resize(
        result.prior_samples, (samples.shape[1], len(result.controls))
    )
    estimate[-1] = np.median(samples[-1], 0)
    traces = *(posterior.traces[case] for case in cases), None
    chosen = replace(
        posterior, cases=tuple(map(str, rows)), estimate=estimate, samples=samples, traces=traces
    )
    times = None if layout.times is None else layout.times[:: -(-len(layout.times) // MOST_TIMES)]
    return forecast(
        result.model, chosen, times, outputs=[layout.outputs[n] for n in outputs], extrapolate=True
    )


def _columns(count: int) -> int:
    return 2 if count == 4 else min(count, 3)


def _draw_band(axes: Axes, bands: Forecast, row: int, values: np.ndarray, colour: str, word: str) -> None:
    ends = bands.lower[row, values], bands.upper[row, values]
    axes.fill_between(bands.sites.times[values], *ends, color=colour, alpha=0.55, linewidth=0, label=word)


def _fits(
    result: Calibration, cases: Sequence[int], bands: Forecast, shown: Sequence[tuple[int, int]]
) -> Figure:
    layout, columns = result.model.layout, _columns(len(shown))
    pitch, height = (WIDTH - 0.25) / columns, 2.2 if columns < 3 else 1.5
    figure = Figure((WIDTH, 0.15 + -(-len(shown) // columns) * (height + 1.65)))
    for panel, (row, output) in enumerate(shown):
        left, top = LEFT + panel % columns * pitch, 0.55 + panel // columns * (height + 1.65)
        above, below = (
            add_axes(figure, left, top, pitch - LEFT, height),
            add_axes(figure, left, top + height + 0.1, pitch - LEFT, 0.6),
        )
        fit = result.fits[cases[row]]
        seen = np.flatnonzero(np.isfinite(fit.observed) & (fit.sites.outputs == output))
        seen = seen[:: -(-len(seen) // MOST_DOTS)]
        times, values = fit.sites.times[seen], _around(bands, output, fit.sites.times[seen])
        _draw_band(above, bands, row, values, SKY, f"{100 * result.level:g}% band")
        above.plot(bands.sites.times[values], bands.estimate[row, values], color=BLUE, label="fit")
        above.plot(times, fit.observed[seen], ".", color=INK, markersize=4, label="readings")
        case = f", case {shorten(result.cases[cases[row]])}" if len(cases) > 1 else ""
        above.set_title(label(layout.outputs[output], layout.units) + case)
        value_axis(above, fit.observed[seen])
        shade_expected(below)
        below.plot(
            times, (fit.observed - fit.predicted)[seen] / fit.error_std[seen], ".", color=INK, markersize=3
        )
        below.locator_params("y", nbins=3, symmetric=True)
        for axes in (above, below):
            time_axis(axes, times, layout.units)
        below.set(ylabel="residual", xlim=above.get_xlim())
        above.set(xlabel="", xticks=[])
    key(figure, figure.axes[0])
    return figure


def _around(bands: Forecast, output: int, times: np.ndarray) -> np.ndarray:
    """The values of one series that span `times`, and one more on each side."""
    values = np.flatnonzero(bands.sites.outputs == output)
    first, last = np.searchsorted(bands.sites.times[values], [times.min(), times.max()])
    return values[max(first - 1, 0) : last + 1]


def _series_forecasts(bands: Forecast, outputs: Sequence[int]) -> Figure:
    layout = bands.layout
    figure, each = panels(len(outputs), _columns(len(outputs)), 1.9)
    for axes, output in zip(each, outputs, strict=True):
        values = np.flatnonzero(bands.sites.outputs == output)
        _draw_band(axes, bands, -1, values, GREY, "prior")
        _draw_band(axes, bands, 0, values, SKY, "posterior")
        axes.plot(
            bands.sites.times[values], bands.estimate[0, values], color=BLUE, linewidth=1, label="estimate"
        )
        axes.set_title(label(layout.outputs[output], layout.units))
        time_axis(axes, bands.sites.times[values], layout.units)
        if layout.scales.logged[output] and not layout.scales.floor[output]:
            value_axis(axes, np.r_[bands.lower[-1, values], bands.upper[-1, values]])
    key(figure, each[0])
    return figure


def _number_forecasts(bands: Forecast, outputs: Sequence[int], fit: Fit) -> Figure:
    layout, columns = bands.layout, min(max(len(outputs), 3), 6)
    figure, each = panels(len(outputs), columns, 1.2)
    for axes, output in zip(each, outputs, strict=True):
        (value,) = np.flatnonzero(bands.sites.outputs == output)
        for place, (row, colour, word) in enumerate(((-1, GREY, "prior"), (0, BLUE, "posterior"))):
            ends = bands.lower[row, value], bands.upper[row, value]
            axes.plot([place] * 2, ends, color=colour, linewidth=9, solid_capstyle="butt", label=word)
        axes.plot(1, bands.estimate[0, value], "_", color=INK, markersize=14, label="estimate")
        readings = fit.observed[(fit.sites.outputs == output) & (not fit.sites.derived)]
        if len(readings):
            axes.plot(np.full(len(readings), 1.7), readings, "<", color=RED, markersize=5, label="reading")
        axes.set(xticks=[], xlim=(-0.6, 2.2))
        axes.set_title(label(layout.outputs[output], layout.units), size=9, loc="right")
        if layout.scales.logged[output]:
            value_axis(axes, bands.samples[-1, :, value])
    key(figure, each[-1])  # measured numbers come last
    return figure
