"""The page of a sensor placement: where to measure, what each sensor buys, and why there."""

from collections.abc import Mapping
from itertools import cycle, product
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from latentda.report.axes import time_axis
from latentda.report.fields import Panel, Scale, View, field_figure
from latentda.report.figures import (
    BLUE,
    GREEN,
    INK,
    ORANGE,
    PINK,
    RED,
    SKY,
    WIDTH,
    add_axes,
    key,
    listed,
    panels,
    plot_decades,
    png,
    shorten,
    styled,
)
from latentda.report.page import Section, write_page
from latentda.workflows.place import Placement

COLOURS = BLUE, RED, GREEN, ORANGE, PINK, SKY
MOST_SERIES, MOST_NUMBERS = 6, 24


@styled
def write_placement_report(
    placement: Placement, path: str | Path, provenance: Mapping[str, str]
) -> dict[str, bytes]:
    """Write the page, and return its figures as PNGs."""
    before, after = placement.expected_error[[0, -1]].mean(1)
    summary = (
        f"Chosen from {len(placement.candidates) + len(placement.readings):,} candidates, best first. "
        f"The mean expected error goes from {before:.3g}% of range with none to {after:.3g}% with these."
    )
    is_number = placement.model.layout.is_number(placement.readings.outputs)
    sections = [
        Section("What to measure", [summary], [placement.table().reset_index(names="rank")]),
        Section("What each further measurement buys", figures={"expected error": png(_errors(placement))}),
        *([_maps(placement)] if len(placement.candidates) else []),
        *([_series(placement)] if not is_number.all() else []),
        *([_numbers(placement)] if is_number.any() else []),
        Section("What produced this", listing=provenance),
    ]
    return write_page(path, f"Measurements for {listed(placement.controls)}", sections)


def _maps(placement: Placement) -> Section:
    layout, placed = placement.model.layout, np.isfinite(placement.positions).all(1)
    view, ranks = View(layout.domain, layout.units), list(map(str, placement.chosen.index[placed]))
    maps = [
        [Panel(shorten(name), values, Scale.of(values, np.zeros(1)), placement.positions[placed], ranks)]
        for name, values in zip(placement.controls, placement.sensitivity, strict=True)
    ]
    text = "The ratio of signal to error of one sensor at each point. Numbers rank the sensors."
    figure = field_figure(view, maps, large=len(maps) <= 4)
    return Section(
        "Sensitivity to each parameter", [text + view.sensor_remark], figures={"sensitivity": png(figure)}
    )


def _most_responsive(placement: Placement, among: np.ndarray, count: int) -> list[int]:
    """The outputs whose readings respond most to some control. `among` marks the readings to consider."""
    order = np.argsort(-placement.reading_sensitivity[:, among].max(0))
    return sorted(list(dict.fromkeys(placement.readings.outputs[among][order]))[:count])


def _series(placement: Placement) -> Section:
    layout, readings, count = placement.model.layout, placement.readings, len(placement.controls)
    timed = ~layout.is_number(readings.outputs)
    outputs = _most_responsive(placement, timed, MOST_SERIES)
    figure, each = panels(count, *((min(max(count, 2), 3), 1.6) if count <= 6 else (4, 0.9)))
    for axes, name, ratios in zip(each, placement.controls, placement.reading_sensitivity, strict=True):
        for output, colour in zip(outputs, COLOURS, strict=False):
            own, word = readings.outputs == output, layout.outputs[output]
            times = readings.times[own]
            axes.plot(times, ratios[own], color=colour, label=shorten(word))
            chosen = np.isin(times, _chosen_times(placement, word))
            axes.plot(times[chosen], ratios[own][chosen], "o", color=colour, mec=INK, markersize=5)
        axes.set_title(shorten(name))
        axes.set_ylim(0, 1.1 * axes.dataLim.ymax or 1)
        time_axis(axes, readings.times[timed], layout.units)
    key(figure, each[0], columns=MOST_SERIES)
    text = "The ratio of signal to error of one reading at each time. Dots mark the readings chosen."
    if len(outputs) < len(np.unique(readings.outputs[timed])):
        text += f" These are the {len(outputs)} series that respond most."
    return Section("Sensitivity of the series", [text], figures={"sensitivity of series": png(figure)})


def _chosen_times(placement: Placement, output: str) -> np.ndarray:
    chosen = placement.chosen.reindex(columns=["output", "time"])
    return chosen.time[chosen.output == output].to_numpy(float)


def _numbers(placement: Placement) -> Section:
    layout, readings = placement.model.layout, placement.readings
    is_number = layout.is_number(readings.outputs)
    shown = np.isin(readings.outputs, _most_responsive(placement, is_number, MOST_NUMBERS))
    names = [shorten(layout.outputs[output]) for output in readings.outputs[shown]]
    ratios = placement.reading_sensitivity[:, shown]
    height, names_height = 0.28 * len(ratios), 0.075 * max(map(len, names))
    figure = Figure((WIDTH, height + names_height + 0.45))
    axes = add_axes(figure, 2.2, 0.15, min(0.6 * len(names), WIDTH - 2.45), height)
    # Each row has its own shading, so that a weak control's best output still stands out.
    shares = ratios / np.maximum(ratios.max(1, keepdims=True), 1e-300)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=2, aspect="auto")
    for (row, column), ratio in np.ndenumerate(ratios):
        axes.text(column, row, f"{ratio:.{int(ratio < 10)}f}", ha="center", va="center", size=7)
    axes.set_xticks(range(len(names)), names, rotation=90)
    axes.set_yticks(range(len(ratios)), list(map(shorten, placement.controls)))
    text = "The ratio of signal to error of one reading of each number, for each parameter."
    if len(names) < is_number.sum():
        text += f" These are the {len(names)} numbers that respond most."
    return Section("Sensitivity of the numbers", [text], figures={"sensitivity of numbers": png(figure)})


def _errors(placement: Placement) -> Figure:
    figure = Figure((WIDTH, max(3.4, 0.3 + 0.2 * len(placement.controls))))
    axes = add_axes(figure, 0.85, 0.15, 6.0, 2.7)
    styles = cycle(product("os^", COLOURS))
    for errors, (marker, colour) in zip(placement.expected_error.T, styles, strict=False):
        plot_decades(axes, errors, first=0, color=colour, marker=marker, markersize=4)
    axes.set(xlabel="measurements", ylabel="expected error [% of range]")
    axes.locator_params("x", nbins=12)
    axes.legend(axes.lines, map(shorten, placement.controls), loc="upper left", bbox_to_anchor=(1.02, 1))
    return figure
