"""The page of a twin experiment: how near the estimates came, and how often the intervals held."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from latentda.report.fields import View, comparison, moment
from latentda.report.figures import BLUE, GREY, WIDTH, add_axes, key, listed, png, shorten, styled
from latentda.report.page import Section, write_page
from latentda.report.posterior import estimates_by_truth
from latentda.workflows.evaluate import Evaluation


class Frames(NamedTuple):
    fields: list[str]
    true: np.ndarray  # (field, point of the model's domain)
    calibrated: np.ndarray
    when: str


@styled
def write_evaluation_report(
    evaluation: Evaluation, path: str | Path, provenance: Mapping[str, str]
) -> dict[str, bytes]:
    """Write the page, and return its figures as PNGs."""
    result, runs = evaluation.calibration, len(evaluation.truth)
    summary = evaluation.summary().round(3).add_suffix(" [%]").reset_index()
    sections = [
        Section("Summary", [*evaluation.remarks(), *result.notes], [summary]),
        Section(
            "True against estimated",
            ["An interval that crosses the grey line holds the truth."],
            figures={
                "true against estimated": png(estimates_by_truth(result, evaluation.truth)),
                "errors": png(estimates_by_truth(result, evaluation.truth, errors=True)),
            },
        ),
        Section(
            "Coverage",
            [f"How often the interval held the truth. Bars are 95% Wilson intervals for {runs} runs."],
            figures={"coverage": png(_coverage(evaluation))},
        ),
        *([_fields(evaluation)] if result.model.layout.fields and evaluation.snapshots.fields else []),
        Section("What produced this", listing=provenance),
    ]
    return write_page(path, f"Twin experiments on {listed(result.controls)}", sections)


def _fields(evaluation: Evaluation) -> Section:
    result, layout = evaluation.calibration, evaluation.calibration.model.layout
    errors = evaluation.to_pandas().error.to_numpy().reshape(evaluation.truth.shape).mean(1)
    case = int(np.argsort(errors)[len(errors) // 2])
    frames = calibrated_frames(evaluation, case)
    figure = comparison(
        View(layout.domain, layout.units), frames.fields, frames.true, frames.calibrated, "Calibrated"
    )
    text = f"Case {result.cases[case]}{frames.when}. Its error in the parameters is the median."
    return Section("Fields", [text], figures={"calibrated fields": png(figure)})


def calibrated_frames(evaluation: Evaluation, case: int) -> Frames:
    """A run and the model at its estimate, at the run's frame nearest to its last observation."""
    result, runs = evaluation.calibration, evaluation.snapshots
    layout, fit, times = result.model.layout, result.fits[case], runs.times_of(case)
    lag = np.abs(times - fit.sites.times[np.isfinite(fit.observed)].max())
    frame = int(np.where(layout.covers(times), lag, np.inf).argmin())
    time = None if layout.times is None else times[frame, None]
    parameters = {name: values[case] for name, values in result.parameters().items()}
    calibrated = result.model.predict(parameters, time, extrapolate=True).read_run(0)[0]

    theirs = [name.lower() for name in runs.fields]  # as calibration matches them
    fields = [name for name in layout.fields if name.lower() in theirs]
    true = runs.read_run(case)[frame, [theirs.index(name.lower()) for name in fields]]
    if not np.array_equal(runs.domain.points, layout.domain.points):
        indices, weights, inside = runs.domain.stencil(layout.domain.points)
        true = np.where(inside, (true[:, indices] * weights).sum(-1), np.nan)
    return Frames(
        fields, true, calibrated[list(map(layout.fields.index, fields))], moment(time, 0, layout.units)
    )


def wilson_interval(share: np.ndarray, count: int, z: float = 1.96) -> tuple[np.ndarray, np.ndarray]:
    centre = (count * share + z**2 / 2) / (count + z**2)
    reach = z * np.sqrt(count * share * (1 - share) + z**2 / 4) / (count + z**2)
    return centre - reach, centre + reach


def _coverage(evaluation: Evaluation) -> Figure:
    result = evaluation.calibration
    share = evaluation.to_pandas().covered.to_numpy().reshape(evaluation.truth.shape).mean(0)
    rows, (low, high) = np.arange(len(share)), wilson_interval(share, len(result.cases))
    figure = Figure((WIDTH, 1.0 + 0.3 * len(rows)))
    axes = add_axes(figure, 2.2, 0.3, WIDTH - 2.45, 0.15 + 0.3 * len(rows))
    axes.axvline(100 * result.level, color=GREY, label="promised")
    axes.hlines(rows, 100 * low, 100 * high, color=BLUE)
    axes.plot(100 * share, rows, "o", color=BLUE, label="measured")
    axes.set_yticks(rows, list(map(shorten, result.controls)))
    axes.set(xlabel="coverage [%]", xlim=(-1, 101), ylim=(len(rows) - 0.5, -0.5), xticks=range(0, 101, 10))
    key(figure, axes)
    return figure
