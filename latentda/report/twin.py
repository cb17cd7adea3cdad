"""One picture of a twin experiment: the truth and its sensors, the calibrated field, and the posterior."""

from pathlib import Path

from latentda.report.evaluation import calibrated_frames
from latentda.report.fields import Panel, Scale, View, field_figure
from latentda.report.figures import LEFT, RED, WIDTH, add_axes, label, styled, write_png
from latentda.report.posterior import marginal
from latentda.report.residuals import sensors_of
from latentda.workflows.evaluate import Evaluation

MOST_CONTROLS = 4
ROOM_BELOW = 2.55


@styled
def write_twin_picture(evaluation: Evaluation, path: str | Path) -> None:
    """The first case, in the first field that was measured."""
    result = evaluation.calibration
    layout, fit, frames = result.model.layout, result.fits[0], calibrated_frames(evaluation, 0)
    field = int(fit.sites.outputs.min())
    name, view = layout.fields[field], View(layout.domain, layout.units)
    true, calibrated = (values[frames.fields.index(name)] for values in (frames.true, frames.calibrated))
    scale, (sensors, names) = Scale.of(true, calibrated), sensors_of(fit, field, layout)
    title = label(name, layout.units)
    figure = field_figure(
        view,
        [
            [Panel(f"Simulated {title}{frames.when}", true, scale, sensors)],
            [Panel(f"Calibrated from {len(names)} sensors" if names else "Calibrated", calibrated, scale)],
        ],
        ROOM_BELOW,
    )

    shown = result.controls[:MOST_CONTROLS]
    pitch, top = (WIDTH - LEFT - 0.3) / max(len(shown), 2), figure.get_figheight() - ROOM_BELOW + 0.5
    for n, control in enumerate(shown):
        axes = add_axes(figure, LEFT + n * pitch, top, pitch - 0.4, 1.2)
        marginal(axes, result, 0, n)
        axes.axvline(evaluation.truth[0, n], color=RED, linestyle="--", label="true value")
        axes.set_title(f"{result.estimate[0, n]:.4g} (true {evaluation.truth[0, n]:.4g})", loc="center")
        axes.set_xlabel(label(control, layout.units))
    figure.legend(*axes.get_legend_handles_labels(), loc="lower center", ncols=4)
    figure.set_dpi(180)
    write_png(figure, path)
