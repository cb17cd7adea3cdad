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
    ORANGE,
    PINK,
    RED,
    SKY,
    WIDTH,
    add_axes,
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
MOST_OUTPUTS = 12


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
    sections = [
        Section("What to measure", [summary], [placement.table().reset_index(names="rank")]),
        Section("What each further measurement buys", figures={"expected error": png(_errors(placement))}),
        *([_maps(placement)] if len(placement.candidates) else []),
        *([_readings(placement)] if len(placement.readings) else []),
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


def _readings(placement: Placement) -> Section:
    """Of the outputs that respond most: a curve for a series, and a dot for a number."""
    layout, readings = placement.model.layout, placement.readings
    strongest = readings.outputs[np.argsort(-placement.reading_sensitivity.max(0))]
    outputs = sorted(list(dict.fromkeys(strongest))[:MOST_OUTPUTS])
    figure, each = panels(len(placement.controls), min(max(len(placement.controls), 2), 3), 1.6)
    times = readings.times[~layout.is_number(readings.outputs)]
    for axes, name, ratios in zip(each, placement.controls, placement.reading_sensitivity, strict=True):
        for place, (output, (marker, colour)) in enumerate(
            zip(outputs, product("os", COLOURS), strict=False)
        ):
            own, word = readings.outputs == output, shorten(layout.outputs[output])
            if not layout.is_number(output):
                axes.plot(
                    readings.times[own],
                    ratios[own],
                    color=colour,
                    linestyle="-" if marker == "o" else ":",
                    label=word,
                )
            else:
                axes.plot(times.max() if len(times) else place, ratios[own], marker, color=colour, label=word)
        axes.set_title(shorten(name))
        time_axis(axes, times, layout.units) if len(times) else axes.set(xticks=[])
    figure.legend(
        *each[0].get_legend_handles_labels(), loc="lower center", ncols=6, borderaxespad=0, fontsize=8
    )
    text = "The ratio of signal to error of one reading of each series and number."
    return Section("Sensitivity of each output", [text], figures={"sensitivity of outputs": png(figure)})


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
