"""What was understood of a user's runs, in words and as a contact sheet."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from latentda.core.domain import Domain, Grid
from latentda.core.errors import abridged
from latentda.core.snapshots import Snapshots
from latentda.report.axes import parameter_axis, time_axis, value_axis
from latentda.report.fields import MOST_FIELDS, Panel, Scale, View, field_figure, moment
from latentda.report.figures import (
    BLUE,
    BOTTOM,
    LEFT,
    TOP,
    WIDTH,
    add_axes,
    label,
    listed,
    shorten,
    styled,
    write_png,
)

MOST_LEFT_OUT = 20
MOST_PARAMETERS = 12
MOST_OUTPUTS = 6
"""Of series, and of numbers, that get a line or a panel each."""
RUNS_SHOWN = 6
COLUMNS, PANEL_HEIGHT, LEGEND_HEIGHT = 3, 1.7, 0.3
ROW_HEIGHT = TOP + PANEL_HEIGHT + BOTTOM


def describe(snapshots: Snapshots) -> str:
    """Reads no field."""
    units, cases = snapshots.units, snapshots.cases
    entries = {
        "source": [snapshots.source],
        "runs": [f"{len(cases)} ({', '.join(cases if len(cases) <= 4 else [*cases[:2], '…', cases[-1]])})"],
    }
    if snapshots.fields:
        entries["fields"] = [abridged(f"{f} [{units[f]}]" if units.get(f) else f for f in snapshots.fields)]
        entries["domain"] = _domain(snapshots.domain, units)
    extremes = _extremes(snapshots)
    for kind, names in (("series", snapshots.series), ("numbers", snapshots.numbers)):
        if names:
            entries[kind] = _spans({name: extremes[name] for name in names}, units, MOST_OUTPUTS)
    entries["times"] = [_times(snapshots)]
    entries["parameters"] = _spans(snapshots.parameters, units, MOST_PARAMETERS)
    entries["left out"] = _left_out(snapshots.left_out)
    return "\n".join(
        f"{'' if row else name:<12}{line}"
        for name, lines in entries.items()
        for row, line in enumerate(lines or ["none"])
    )


def _span(values: np.ndarray, unit: str) -> str:
    low, high = values.min(), values.max()
    text = f"{low:.6g} to {high:.6g}" if low < high else f"always {low:.6g}"
    return f"{text} {unit}".rstrip()


def _spans(values: Mapping[str, np.ndarray], units: Mapping[str, str], most: int) -> list[str]:
    names = list(values)
    shown = names if len(names) <= most + 1 else names[:most]
    lines = [f"{name}: {_span(values[name], units.get(name, ''))}" for name in shown]
    if rest := names[len(shown) :]:
        lines.append(f"also {listed(rest)} ({len(names):,} in all)")
    return lines


def _extremes(snapshots: Snapshots) -> dict[str, np.ndarray]:
    """Each named output's least and greatest value in each run."""
    ends = [end.reduce(values) for values in snapshots.named_values for end in (np.fmin, np.fmax)]
    return dict(zip(snapshots.named, np.transpose(ends), strict=True))


def _domain(domain: Domain, units: Mapping[str, str]) -> list[str]:
    if isinstance(domain, Grid):
        kind = f"grid of {' × '.join(map(str, domain.shape[::-1]))} points ({' × '.join(domain.axes)})"
    else:
        cells = "no cells" if domain.cells is None else f"{len(domain.cells):,} cells"
        kind = f"mesh of {len(domain.points):,} points and {cells}"
    return [kind, *_spans(dict(zip(domain.axes, domain.points.T, strict=True)), units, len(domain.axes))]


def _times(snapshots: Snapshots) -> str:
    if snapshots.times is None:
        return "steady"
    fewest, most = min(map(len, snapshots.times)), max(map(len, snapshots.times))
    frames = str(most) if fewest == most else f"{fewest} to {most}"
    return f"{frames} per run, {_span(snapshots.all_times(), snapshots.units.get('time', ''))}"


def _left_out(reasons: Mapping[str, str]) -> list[str]:
    lines = [f"{case}: {reason}" for case, reason in reasons.items()]
    if len(lines) > MOST_LEFT_OUT:
        lines[MOST_LEFT_OUT:] = [f"and {len(lines) - MOST_LEFT_OUT} more"]
    return lines


@styled
def write_contact_sheet(snapshots: Snapshots, path: str | Path) -> None:
    write_png(contact_sheet(snapshots), path)


def contact_sheet(snapshots: Snapshots) -> Figure:
    """Fields and series of a few runs that span the first varying parameter, and numbers of all runs."""
    varying = {name: values for name, values in snapshots.parameters.items() if np.ptp(values)}
    order = np.argsort(next(iter(varying.values()))) if varying else np.arange(len(snapshots))
    shown = snapshots.select(order[_evenly_spaced(len(order), RUNS_SHOWN)])
    series = _evenly_spaced(len(snapshots.series), MOST_OUTPUTS)
    numbers = len(snapshots.series) + _evenly_spaced(len(snapshots.numbers), MOST_OUTPUTS)

    count = len(series) + len(numbers)
    height = -(-count // COLUMNS) * ROW_HEIGHT + (LEGEND_HEIGHT if len(series) else 0)
    figure = _last_frames(shown, below=height) if snapshots.fields else Figure((WIDTH, height))
    panels = _panels_at_foot(figure, count, height)
    for axes, column in zip(panels, series, strict=False):
        _draw_series(axes, shown, column)
    for axes, column in zip(panels[len(series) :], numbers, strict=True):
        _draw_number(axes, snapshots, column, varying)
    if len(series):
        figure.legend(*panels[0].get_legend_handles_labels(), loc="lower center", ncols=RUNS_SHOWN)
    return figure


def _evenly_spaced(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(most, count)).round().astype(int)


def _last_frames(shown: Snapshots, below: float) -> Figure:
    """Each field on one scale."""
    frames = np.stack([shown.read_run(run)[-1, :MOST_FIELDS].copy() for run in range(len(shown))])
    units, groups = shown.units, []
    scales = [Scale.of(values) for values in frames.swapaxes(0, 1)]
    for run, frame in enumerate(frames):
        when = moment(None if shown.times is None else shown.times[run], -1, units)
        case = shorten(f"case {shown.cases[run]}")
        groups.append(
            [
                Panel(f"{label(name, units)}, {case}{'' if n else when}", values, scale)
                for n, (name, values, scale) in enumerate(zip(shown.fields, frame, scales, strict=False))
            ]
        )
    return field_figure(View(shown.domain, units), groups, below)


def _panels_at_foot(figure: Figure, count: int, height: float) -> list[Axes]:
    """`count` axes, row by row, in the lowest `height` of the figure."""
    across, down = figure.get_size_inches()
    pitch, top = (across - 0.25) / min(max(count, 1), COLUMNS), down - height + TOP
    cells = (divmod(n, COLUMNS) for n in range(count))
    return [
        add_axes(figure, LEFT + column * pitch, top + row * ROW_HEIGHT, pitch - LEFT, PANEL_HEIGHT)
        for row, column in cells
    ]


def _draw_series(axes: Axes, shown: Snapshots, column: int) -> None:
    curves = [values[:, column] for values in shown.named_values]
    colours = matplotlib.colormaps["viridis"](np.linspace(0, 0.85, len(shown)))
    for run, (curve, colour) in enumerate(zip(curves, colours, strict=True)):
        marker = "." if len(curve) < 30 else ""
        case = shorten(f"case {shown.cases[run]}")
        axes.plot(shown.times_of(run), curve, color=colour, marker=marker, markersize=4, label=case)
    axes.set_title(label(shown.named[column], shown.units))
    time_axis(axes, shown.all_times(), shown.units)
    value_axis(axes, np.concatenate(curves))


def _draw_number(axes: Axes, snapshots: Snapshots, column: int, varying: Mapping[str, np.ndarray]) -> None:
    values = np.array([run[0, column] for run in snapshots.named_values])
    candidates = varying or {"run": np.arange(len(values))}
    name = max(candidates, key=lambda name: _dependence(values, candidates[name]))
    axes.plot(candidates[name], values, ".", color=BLUE, markersize=5 if len(values) < 300 else 2)
    axes.set(title=label(snapshots.named[column], snapshots.units), xlabel=label(name, snapshots.units))
    parameter_axis(axes, candidates[name])
    value_axis(axes, values)


def _dependence(values: np.ndarray, parameter: np.ndarray) -> float:
    """The variance in rank that a parabola explains: it finds a peak as well as a trend, on any scale."""
    ranks, along = (np.unique(each, return_inverse=True)[1] / len(each) for each in (values, parameter))
    powers = np.vander(along, 3)
    return float(np.var(powers @ np.linalg.lstsq(powers, ranks)[0]))
