"""Figures of what a calibration says about its parameters."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from latentda.core.parameters import Parameter
from latentda.report.figures import (
    BLUE,
    GREY,
    INK,
    RED,
    SKY,
    WIDTH,
    add_axes,
    key,
    label,
    make_logarithmic,
    panels,
    shorten,
    write_plainly,
)
from latentda.workflows.result import Calibration

MOST_IN_CORNER, MOST_IN_COLUMN = 5, 6
MOST_DOTS, MOST_NAMED_CASES = 1000, 6
MOST_LARGE_PANELS = 12


def spans_decades(parameter: Parameter) -> bool:
    """Whether a linear axis would crowd most of its runs at zero."""
    return parameter.log and parameter.high > 10 * parameter.low


def outline(samples: np.ndarray, bins: int = 48) -> tuple[np.ndarray, np.ndarray]:
    """A lightly smoothed histogram as a curve whose peak is 1."""
    low, span = samples.min(), np.ptp(samples)
    counts = np.histogram((samples - low) / (span or 1), bins, (0, 1))[0]
    smooth = np.convolve(np.pad(counts, 4, "symmetric"), np.hanning(11)[1:-1], "valid")
    places = np.r_[0, 0, (np.arange(bins) + 0.5) / bins, 1, 1]
    return low + span * places, np.r_[0, smooth[0], smooth, smooth[-1], 0] / smooth.max()


def prior_and_posterior(result: Calibration, case: int) -> Figure:
    """A row per control, each spanning its training range. One set of axes holds a column, which is quick."""
    columns = np.array_split(
        np.arange(len(result.controls)), 1 if len(result.controls) <= MOST_IN_COLUMN else 2
    )
    rows, pitch = len(columns[0]), WIDTH / len(columns)
    figure = Figure((WIDTH, 0.4 + 0.7 * rows))
    for column, controls in enumerate(columns):
        axes = add_axes(figure, column * pitch + 2.1, 0.3, pitch - 2.5, 0.7 * rows)
        axes.set(xlim=(-0.005, 1.005), ylim=(0.7 - rows, 0.7))
        axes.set_axis_off()
        for row, control in enumerate(controls):
            _over_its_range(axes, row, result, case, int(control))
    key(figure, figure.axes[0])
    return figure


def _over_its_range(axes: Axes, row: int, result: Calibration, case: int, control: int) -> None:
    name = result.controls[control]
    scale = replace(result.model.space[name], log=spans_decades(result.model.space[name]))
    for word, samples, colour in (
        ("prior", result.prior_samples, GREY),
        ("posterior", result.samples[case], BLUE),
    ):
        x, y = outline(scale.to_unit(torch.tensor(samples[:, control])).numpy())
        axes.fill(x, 0.6 * y - row, color=colour, alpha=0.75, label=None if row else word)
        if word == "prior":  # or a wide posterior would hide it
            axes.plot(x, 0.6 * y - row, color=INK, alpha=0.4, linewidth=0.6)
    axes.plot([0, 1], [-row, -row], color=INK, linewidth=0.8)
    axes.text(-0.02, 0.2 - row, label(name, result.model.layout.units), ha="right", size=10)
    digits = 3 + max(int(np.log10(max(-scale.low, scale.high) / (scale.high - scale.low))), 0)
    for share in (0, 0.5, 1):
        value = float(scale.from_unit(torch.tensor(share, dtype=torch.float64)))
        rounded = float(f"{value:.{digits}g}")  # so that 1470 is not written as 1.47e+03
        axes.text(share, -0.07 - row, f"{rounded:.{max(digits, 6)}g}", ha="center", va="top")


def _is_wide(result: Calibration, case: int, control: int) -> bool:
    """Whether the posterior itself needs a logarithmic axis."""
    samples = result.samples[case, :, control]
    return spans_decades(result.model.space[result.controls[control]]) and samples.max() > 10 * samples.min()


def marginal(axes: Axes, result: Calibration, case: int, control: int) -> None:
    """One control's posterior up close, with its estimate and interval."""
    samples = result.samples[case, :, control]
    if _is_wide(result, case, control):
        logarithms, heights = outline(np.log(samples))
        places = np.exp(logarithms)
        make_logarithmic(axes, "x")
    else:
        places, heights = outline(samples)
        axes.locator_params("x", nbins=3)
    axes.fill(places, heights, color=SKY, alpha=0.6, linewidth=0, label="posterior")
    ends = result.lower[case, control], result.upper[case, control]
    axes.plot(ends, [0.08, 0.08], color=BLUE, linewidth=2.5, label=f"{100 * result.level:g}% interval")
    axes.plot(result.estimate[case, control], 0.08, "o", color=INK, label="estimate")
    axes.set(yticks=[], ylim=(0, 1.05))
    axes.spines["left"].set_visible(False)


def most_correlated(result: Calibration, case: int) -> list[int]:
    """The controls for the corner plot: all of a few, or else those most tied to another."""
    samples = result.samples[case]
    standard = (samples - samples.mean(0)) / np.maximum(samples.std(0), 1e-300)
    ties = np.abs(standard.T @ standard) * (1 - np.eye(len(result.controls)))
    return sorted(np.argsort(-ties.max(1), kind="stable")[:MOST_IN_CORNER].tolist())


def corner(result: Calibration, case: int, shown: list[int]) -> Figure:
    samples, estimate = result.samples[case], result.estimate[case]
    dots = samples[:: -(-len(samples) // MOST_DOTS)]
    names = [label(name, result.model.layout.units).replace(" [", "\n[") for name in result.controls]
    width, height = min(8.7 / len(shown), 3.2), min(5.6 / len(shown), 1.7)
    figure, limits = Figure((WIDTH, len(shown) * height + 0.75)), {}
    for row, down in enumerate(shown):
        for column, across in reversed(list(enumerate(shown[: row + 1]))):
            axes = add_axes(figure, 1.2 + column * width, 0.15 + row * height, width - 0.25, height - 0.15)
            if row == column:
                marginal(axes, result, case, down)
                limits[down] = axes.get_xlim()
            else:
                axes.plot(dots[:, across], dots[:, down], ".", color=BLUE, alpha=0.3, markersize=3, mew=0)
                axes.plot(estimate[across], estimate[down], "o", color=INK)
                axes.locator_params(nbins=3)
                write_plainly(axes.yaxis)  # a common factor would be written over the panel above
                for direction, control in (("x", across), ("y", down)):
                    if _is_wide(result, case, control):
                        make_logarithmic(axes, direction)
                axes.set(xlim=limits[across], ylim=limits[down])
                axes.set(yticks=[]) if column else axes.set(ylabel=names[down])
            axes.set(xlabel=names[across]) if row == len(shown) - 1 else axes.set(xticks=[])
    key(figure, figure.axes[0])
    return figure


def estimates_by_case(result: Calibration) -> Figure:
    """Every case's estimate and interval, for the controls that are its own."""
    own = [n for n, name in enumerate(result.controls) if name not in result.common]
    figure, each = _control_panels(result, own, "estimate")
    places, flagged = np.arange(1, len(result.cases) + 1), result.status != "ok"
    names = [shorten(name) for name in result.cases]
    named = len(names) <= MOST_NAMED_CASES and len("".join(names)) * min(len(own), 4) <= 60
    for axes, control in zip(each, own, strict=True):
        _draw_intervals(axes, result, control, flagged[:, control], places)
        if spans_decades(result.model.space[result.controls[control]]):
            make_logarithmic(axes, "y")
        axes.set(xlabel="case" if named else "case, in order", xlim=(0.5, len(places) + 0.5))
        axes.set_xticks(places, names) if named else axes.locator_params("x", integer=True)
    key(figure, each[0])
    return figure


def estimates_by_truth(result: Calibration, truth: np.ndarray, errors: bool = False) -> Figure:
    """Every case's estimate and interval against the `truth`, which `errors` subtracts."""
    figure, each = _control_panels(
        result, range(truth.shape[1]), "estimate − truth" if errors else "estimate"
    )
    flagged = result.status != "ok"
    for control, (axes, true) in enumerate(zip(each, truth.T, strict=True)):
        _draw_intervals(axes, result, control, flagged[:, control], true, true if errors else 0)
        ends = np.array([true.min(), true.max()])
        axes.plot(ends, 0 * ends if errors else ends, color=GREY, linewidth=1, zorder=0)
        axes.set_xlabel("true value")
        if spans_decades(result.model.space[result.controls[control]]):
            for direction in "x" if errors else "xy":
                make_logarithmic(axes, direction)
    key(figure, each[0])
    return figure


def _control_panels(result: Calibration, controls: Sequence[int], quantity: str) -> tuple[Figure, list[Axes]]:
    count = len(controls)
    if count > MOST_LARGE_PANELS:
        columns, height = 5, 0.9
    else:
        columns, height = min(max(count, 2), 3 if count in (5, 6, 9) else 4), 2.4 if count < 3 else 1.7
    figure, each = panels(count, columns, height)
    for axes, control in zip(each, controls, strict=True):
        name = label(result.controls[control], result.model.layout.units)
        axes.set_title(name, size=9, loc="right")  # clear of a multiplier
    for axes in each[::columns]:
        axes.set_ylabel(quantity)
    return figure, each


def _draw_intervals(
    axes: Axes,
    result: Calibration,
    control: int,
    flagged: np.ndarray,
    places: np.ndarray,
    origin: np.ndarray | float = 0,
) -> None:
    estimate, lower, upper = (
        values[:, control] - origin for values in (result.estimate, result.lower, result.upper)
    )
    size = 4 if len(places) < 100 else 2
    axes.vlines(places, lower, upper, color=SKY, linewidth=size / 3, label="interval")
    axes.plot(places[~flagged], estimate[~flagged], "o", color=BLUE, markersize=size, label="ok")
    axes.plot(places[flagged], estimate[flagged], "x", color=RED, markersize=5, label="flagged")
