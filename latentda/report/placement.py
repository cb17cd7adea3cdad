"""The page of a sensor placement: where to measure, what each sensor buys, and why there."""

from collections.abc import Mapping
from itertools import cycle, product
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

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
    plot_decades,
    png,
    shorten,
    styled,
)
from latentda.report.page import Section, write_page
from latentda.workflows.place import Placement


@styled
def write_placement_report(
    placement: Placement, path: str | Path, provenance: Mapping[str, str]
) -> dict[str, bytes]:
    """Write the page, and return its figures as PNGs."""
    layout, count = placement.model.layout, len(placement.positions)
    view = View(layout.domain, layout.units)
    ranks = [str(n + 1) for n in range(count)]
    maps = [
        [Panel(shorten(name), values, Scale.of(values, np.zeros(1)), placement.positions, ranks)]
        for name, values in zip(placement.controls, placement.sensitivity, strict=True)
    ]
    before, after = placement.expected_error[[0, -1]].mean(1)
    summary = (
        f"Chosen from {len(placement.candidates):,} positions, best first. The mean expected error "
        f"goes from {before:.3g}% of range with no sensor to {after:.3g}% with {count}."
    )
    sections = [
        Section("Where to measure", [summary], [placement.to_pandas().reset_index(names="sensor")]),
        Section("What each further sensor buys", figures={"expected error": png(_errors(placement))}),
        Section(
            "Sensitivity to each parameter",
            [
                "The ratio of signal to error of one sensor at each point. Numbers rank the sensors."
                + view.sensor_remark
            ],
            figures={"sensitivity": png(field_figure(view, maps, large=len(maps) <= 4))},
        ),
        Section("What produced this", listing=provenance),
    ]
    return write_page(path, f"Sensors for {listed(placement.controls)}", sections)


def _errors(placement: Placement) -> Figure:
    figure = Figure((WIDTH, 3.4))
    axes = add_axes(figure, 0.85, 0.15, 6.0, 2.7)
    styles = cycle(product("os^", (BLUE, RED, GREEN, ORANGE, PINK, SKY)))
    for errors, (marker, colour) in zip(placement.expected_error.T, styles, strict=False):
        plot_decades(axes, errors, first=0, color=colour, marker=marker, markersize=4)
    axes.set(xlabel="sensors", ylabel="expected error [% of range]")
    axes.locator_params("x", nbins=12)
    axes.legend(axes.lines, map(shorten, placement.controls), loc="upper left", bbox_to_anchor=(1.02, 1))
    return figure
