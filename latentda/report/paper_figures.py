"""The paper's figures, from a study's tables. Unless a figure pools the seeds, it is given those of one."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from latentda.core.snapshots import Snapshots
from latentda.paper.settings import FRAMEWORKS
from latentda.paper.summaries import per_estimate
from latentda.report.fields import Panel, Scale, View, field_figure
from latentda.report.figures import BLUE, GREEN, GREY, INK, ORANGE, PINK, RED, SKY, WIDTH, label

COLOURS = dict(zip(map(str, FRAMEWORKS.values()), (RED, PINK, SKY, GREEN, ORANGE, BLUE), strict=True))
MARKERS = dict(zip(COLOURS, "xP*+^s", strict=True))
PATHS_SHOWN = 8


def validation_losses(table: pd.DataFrame) -> Figure:
    """Figures 4 and 6: a panel for each variational framework."""
    groups = table.pipe(per_estimate).groupby("framework", sort=False)
    figure, panels = _row(len(groups))
    for axes, (name, rows) in zip(panels, groups, strict=True):
        axes.plot(rows.frame, rows.loss_at_truth, "o-", color=GREY, markersize=4, label="True parameters")
        if "loss_at_one_time" in rows:
            axes.plot(rows.frame, rows.loss_at_one_time, "^--", color=RED, markersize=4, label="3D-Var")
        axes.plot(rows.frame, rows.loss, ".-", color=BLUE, label=rows.method.iloc[0])
        axes.set(title=name, xlabel="first frame" if "loss_at_one_time" in rows else "frame", ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.yaxis.set_major_formatter(EngFormatter())
    panels[0].set_ylabel("validation loss")
    return _with_key(figure, panels[0])


def parameter_plane(one_time: pd.DataFrame, two_times: pd.DataFrame, units: Mapping[str, str]) -> Figure:
    """Figure 5, for the first two controls. A single control is drawn against the first frame."""
    names = list(two_times.parameter.unique()[:2])
    figure, panels = _row(2, share=True)
    tables = {"First frame alone": one_time[one_time.frame.isin(two_times.frame)], "With the last": two_times}
    for axes, (title, table) in zip(panels, tables.items(), strict=True):
        for name, rows in table.groupby("framework", sort=False):
            axes.plot(*_points(rows, "estimate", names), **_marks(name))
        axes.plot(*_points(rows, "truth", names), "o", color=INK, fillstyle="none", ms=11, label="Truth")
        axes.plot(*_points(rows, "background", names), "D", color=GREY, label="Background")
        axes.set(title=title, xlabel=label(names[0], units))
    panels[0].set_ylabel(label(names[1], units) if names[1:] else "first frame")
    return _with_key(figure, panels[0])


def field_errors(table: pd.DataFrame) -> Figure:
    """Figures 7 and 10: mean ± standard deviation of the long-term error, over estimates and seeds."""
    groups = table.pipe(per_estimate).groupby(["framework", "method"], sort=False)
    figure, (axes,) = _row(1)
    for place, ((name, _), rows) in enumerate(groups):
        axes.bar(
            place, rows.field_error.mean(), 0.6, yerr=rows.field_error.std(), color=COLOURS[name], capsize=4
        )
    axes.plot(
        groups.field_error_at_truth.mean().to_numpy(), "D", color="white", mec=INK, label="True parameters"
    )
    axes.set_xticks(range(len(groups)), [f"{method}\n{name.split(' + ')[1]}" for (name, method), _ in groups])
    axes.set(ylabel="long-term field error [%]", ylim=(0, None))
    return _with_key(figure, axes)


def predicted_fields(fields: Snapshots) -> Figure:
    """Figure 8: each prediction, with its error against the last of `fields`, the simulation."""
    view, frames = View(fields.domain, fields.units), [fields.read_run(n)[0] for n in range(len(fields))]
    shown = int(np.nanstd(frames[-1], -1).argmax())
    *predicted, true = (frame[shown] for frame in frames)
    name = label(fields.fields[shown], fields.units)
    values, errors = Scale.of(true, *predicted), Scale.about_zero(np.array(predicted) - true)
    rows = [
        [Panel(f"{title}: {name}", frame, values), Panel(f"{title} − simulation", frame - true, errors)]
        for title, frame in zip(fields.cases, predicted, strict=False)
    ]
    return field_figure(view, rows)


def estimates_by_case(table: pd.DataFrame, units: Mapping[str, str]) -> Figure:
    """Figure 9: a panel for each control."""
    groups = table.groupby("parameter", sort=False)
    figure = Figure((WIDTH, 0.4 + 2.4 * len(groups)), layout="constrained")
    for axes, (parameter, own) in zip(figure.subplots(len(groups), squeeze=False).flat, groups, strict=True):
        for name, rows in own.sort_values(["truth", "case"]).groupby("framework", sort=False):
            axes.plot(rows.estimate.to_numpy(), **_marks(name))
        axes.plot(rows.truth.to_numpy(), "o", color=INK, fillstyle="none", ms=9, label="Truth")
        axes.axhline(rows.background.iloc[0], color=GREY, linestyle="--", label="Background")
        axes.set(xlabel="test cases, in order of the true value", ylabel=label(parameter, units), xticks=[])
    return _with_key(figure, axes)


def degraded_errors(summary: pd.DataFrame) -> Figure:
    """Bars are means over the seeds, and dots the seeds."""
    figure, (axes,) = _row(1)
    kinds, groups = list(summary.observations.unique()), summary.groupby("framework", sort=False)
    width = 0.8 / len(groups)
    for index, (name, rows) in enumerate(groups):
        places = rows.observations.map(kinds.index) + (index + 0.5) * width - 0.4
        means = rows.error.groupby(places).mean()
        axes.bar(means.index, means, 0.9 * width, color=COLOURS[name], label=name)
        axes.plot(places, rows.error, ".", color=INK, markersize=3)
    axes.set_xticks(range(len(kinds)), kinds)
    axes.set_ylabel("parameter error [% of range]")
    return _with_key(figure, axes)


def latent_paths(table: pd.DataFrame) -> Figure:
    groups = table[table.case.isin(table.case.unique()[:PATHS_SHOWN])].groupby("surrogate", sort=False)
    figure, panels = _row(len(groups), height=3.8)
    for axes, (name, rows) in zip(panels, groups, strict=True):
        for _, path in rows.groupby("case", sort=False):
            axes.plot(path.first_component, path.second_component, "o-", markevery=[0], linewidth=1.2)
        axes.set(title=name, xlabel="first principal component")
    panels[0].set_ylabel("second principal component")
    return figure


def sweep_scores(scores: pd.DataFrame) -> Figure:
    """Lines are means, and marks are seeds. Values are evenly spaced, since one may be zero."""
    figure, panels = _row(2)
    values = list(scores.value.unique())
    measures = {"error": "parameter error [% of range]", "field_error": "long-term field error [%]"}
    for axes, (measure, title) in zip(panels, measures.items(), strict=True):
        for name, rows in scores.groupby("framework", sort=False):
            places = rows.value.map(values.index)
            axes.plot(rows[measure].groupby(places).mean(), color=COLOURS[name])
            axes.plot(places, rows[measure], **_marks(name))
        axes.set_xticks(range(len(values)), [f"{value:g}" for value in values])
        axes.set(xlabel=scores.setting[0], ylabel=title, ylim=(0, 1.1 * scores[measure].max()))
    return _with_key(figure, panels[0])


def _row(count: int, height: float = 3.2, share: bool = False) -> tuple[Figure, list[Axes]]:
    figure = Figure((WIDTH, height), layout="constrained")
    return figure, list(figure.subplots(1, count, sharex=share, sharey=share, squeeze=False).flat)


def _with_key(figure: Figure, axes: Axes) -> Figure:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper right", ncols=6)
    return figure


def _marks(framework: str) -> dict[str, Any]:
    style = {"marker": MARKERS[framework], "color": COLOURS[framework], "label": framework}
    return {**style, "linestyle": "", "markersize": 5, "alpha": 0.85}


def _points(rows: pd.DataFrame, column: str, names: list[str]) -> np.ndarray:
    table = rows.pivot(index="frame", columns="parameter", values=column)[names]
    return np.c_[table, table.index].T[:2]
