"""Twin experiments: observe runs whose parameters are known, calibrate, and compare."""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from latentda.core.errors import InputError, require_known
from latentda.core.snapshots import Snapshots
from latentda.emulation.model import Model
from latentda.workflows.calibrate import calibrate
from latentda.workflows.observe import observe
from latentda.workflows.result import Calibration
from latentda.workflows.settings import ObservationDesign


@dataclass(frozen=True, eq=False)
class Evaluation:
    calibration: Calibration
    snapshots: Snapshots
    truth: np.ndarray  # (case, control)

    def to_pandas(self) -> pd.DataFrame:
        """The estimates with their truth. `error` and `width` are percentages of the training range."""
        table, space = self.calibration.to_pandas(), self.calibration.model.space
        span = table.parameter.map({p.name: p.high - p.low for p in space.parameters})
        table.insert(2, "truth", self.truth.ravel())
        return table.assign(
            error=100 * (table.estimate - table.truth).abs() / span,
            width=100 * (table.upper - table.lower) / span,
            covered=(table.lower <= table.truth) & (table.truth <= table.upper),
        )

    def summary(self) -> pd.DataFrame:
        """Means for each control and for all, in per cent."""
        table = self.to_pandas()
        table = table.assign(coverage=100.0 * table.covered, flagged=100.0 * (table.status != "ok"))
        columns = ["error", "coverage", "width", "flagged"]
        means = table.groupby("parameter", sort=False)[columns].mean()
        return pd.concat([means, table[columns].mean().to_frame("mean").T]).rename_axis("parameter")

    def remarks(self) -> list[str]:
        model, runs = self.calibration.model, self.snapshots
        lines = [
            f"{len(runs)} runs. Error and width are per cent of range; coverage is of the "
            f"{100 * self.calibration.level:g}% interval."
        ]
        if trained := model.record.get("training_points"):
            points = np.stack([runs.parameters[name] for name in model.space.names], -1)
            if (
                seen := np.isclose(points[:, None], np.array(trained), rtol=1e-6, atol=0)
                .all(-1)
                .any(-1)
                .sum()
            ):
                lines.append(f"The model was trained on {seen} of these runs, so the figures flatter it.")
        return lines + runs.remarks()

    def __repr__(self) -> str:
        return "\n".join([self.summary().round(2).to_string(), "", *self.remarks()])

    def _repr_html_(self) -> str:
        remarks = "".join(f"<p>{html.escape(line)}</p>" for line in self.remarks())
        return self.summary().round(2).to_html() + remarks


def evaluate(
    model: Model,
    snapshots: Snapshots,
    controls: Sequence[str] | None = None,
    observations: ObservationDesign | None = None,
    **settings: Any,
) -> Evaluation:
    """Estimate `controls`, by default all parameters, in each run; the others take their true values.

    Further keywords are those of `calibrate`.
    """
    space, design = model.space, observations or ObservationDesign()
    require_known("parameter", controls or (), space.names, "controls")
    if missing := [name for name in space.names if name not in snapshots.parameters]:
        raise InputError(f"{snapshots.source} has no parameter '{missing[0]}', which the model needs.")
    given = [name for name in (*space.names, *space.fixed) if name in snapshots.parameters]
    known = {name: snapshots.parameters[name] for name in given if name not in (controls or space.names)}
    result = calibrate(
        model, observe(snapshots, design, settings.get("seed", 0), model.layout), known, **settings
    )
    return Evaluation(
        result, snapshots, np.stack([snapshots.parameters[name] for name in result.controls], -1)
    )
