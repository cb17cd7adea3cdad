"""Choosing what to measure: positions for the fields, and which series and numbers at which times."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from latentda.core.errors import InputError, check_seed, require_known
from latentda.core.layout import OutputLayout
from latentda.emulation.model import Model
from latentda.observing.sites import Sites, fluid_stencil
from latentda.readers.names import find_role
from latentda.workflows.observe import noise_by_output, positions_inside
from latentda.workflows.planned_errors import PlannedErrors
from latentda.workflows.settings import ObservationDesign, PlacementSettings
from latentda.workflows.worth import (
    Evidence,
    choose,
    evidence_of,
    expected_error,
    sensitivity_maps,
    trial_runs,
)

MOST_CANDIDATES, FEWEST_CANDIDATES = 4096, 256
VALUES_SCORED = 2**16
VALUES_PER_CHUNK = 2048
MOST_COLUMNS = 6
LEAST_NOISE = 1e-5
"""Of a field's spread."""


@dataclass(frozen=True, eq=False)
class Placement:
    """A measurement is a sensor that reads the fields at all times, or one reading of a series or number."""

    model: Model
    controls: tuple[str, ...]
    chosen: pd.DataFrame
    """A row per measurement, best first: a sensor's position, or an output and its time."""
    expected_error: np.ndarray  # (measurement + 1, control): per cent of range, from the prior alone onwards
    candidates: np.ndarray  # (position, axis): where sensors were tried
    sensitivity: np.ndarray  # (control, point): one sensor's response to the control's range, over its error
    readings: Sites
    """Those of series and numbers that were tried."""
    reading_sensitivity: np.ndarray  # (control, reading)

    @property
    def positions(self) -> np.ndarray:
        """(measurement, axis), NaN for a series or a number."""
        return self.chosen.reindex(columns=self.model.layout.domain.axes).to_numpy(float)

    def to_pandas(self) -> pd.DataFrame:
        """A row per measurement, with each control's expected error once it is added."""
        errors = zip(self.controls, self.expected_error[1:].T, strict=True)
        return self.chosen.assign(**{f"{name} error (%)": column for name, column in errors})

    def table(self) -> pd.DataFrame:
        """As `to_pandas`, but with the mean error alone where controls are many."""
        if len(self.controls) <= MOST_COLUMNS:
            return self.to_pandas()
        return self.chosen.assign(**{"mean error (%)": self.expected_error[1:].mean(1)})

    def __repr__(self) -> str:
        return self.table().rename_axis(columns="rank").to_string(float_format="{:.4g}".format, na_rep="")

    def _repr_html_(self) -> str:
        return self.table().to_html(float_format="{:.4g}".format, na_rep="")


@torch.no_grad()
def place(
    model: Model,
    controls: Sequence[str] | None = None,
    observations: ObservationDesign | None = None,
    **settings: Any,
) -> Placement:
    """Among the outputs and times of `observations`, with its noise. Keywords are `PlacementSettings`."""
    chosen, design, layout = PlacementSettings(**settings), observations or ObservationDesign(), model.layout
    names = tuple(controls or model.space.names)
    _check(model, names, design, chosen)
    indices = [model.space.names.index(name) for name in names]
    measured = tuple(design.fields or layout.outputs)
    outputs, noise = (
        np.array([layout.outputs.index(name) for name in measured]),
        np.zeros((len(layout.outputs), 2)),
    )
    noise[outputs] = noise_by_output(design, measured)
    fields, times = outputs[layout.is_field(outputs)], _times(model, design)
    noise[fields, 0] = np.maximum(noise[:, 0], LEAST_NOISE * layout.spread)[fields]
    planned = PlannedErrors.of(model, chosen.tolerance or {}, outputs)
    positions, readings = _candidates(layout, outputs, times, len(names) + len(planned.shared), chosen)

    points, runs = trial_runs(model, times)
    weigh = partial(
        evidence_of, model, noise=noise, controls=indices, points=points, runs=runs, planned=planned
    )
    evidence = Evidence.join(
        [
            weigh(_sensors(layout, part, fields, times), len(part))
            for part in _chunks(positions, len(times) * len(fields))
        ]
        + [weigh(readings[part], len(part)) for part in _chunks(np.arange(len(readings)), 1)]
    )
    order, errors = choose(
        evidence, partial(expected_error, model, indices, points), min(chosen.count, len(evidence))
    )
    information = evidence.information[len(positions) :].diagonal(dim1=2, dim2=3)[..., : len(names)]
    return Placement(
        model,
        names,
        _listed(layout, positions, readings).iloc[order].set_axis(1 + np.arange(len(order))),
        100 * errors.numpy(),
        positions,
        sensitivity_maps(model, indices, points, times, fields, noise)
        if len(fields)
        else np.zeros((len(names), 0)),
        readings,
        np.median(information.sqrt().numpy(), 1).T,
    )


def _check(
    model: Model, controls: Sequence[str], design: ObservationDesign, chosen: PlacementSettings
) -> None:
    check_seed(chosen.seed)
    if design.positions is not None or (design.resolution, design.masked, design.block) != (1, 0, None):
        raise InputError(
            "place takes only times, fields and noise_std from observations. "
            "Say where sensors may stand with region=, as limits or as a table of positions."
        )
    require_known("parameter", controls, model.space.names, "controls")
    require_known("output", design.fields or (), model.layout.outputs, "observations.fields")
    if chosen.region is not None and not model.layout.fields:
        raise InputError(
            "The model has no field, so region= means nothing. Limit observations.times or .fields."
        )


def _times(model: Model, design: ObservationDesign) -> np.ndarray:
    layout, held_out = model.layout, model.held_out
    if layout.times is None:
        return np.zeros(1)
    if design.times is None:
        return layout.times if held_out is None else layout.times[held_out.common_frames()]
    layout.check_times(times := np.unique(np.asarray(design.times, float)), "observations.times")
    return times


def _candidates(
    layout: OutputLayout, outputs: np.ndarray, times: np.ndarray, controls: int, chosen: PlacementSettings
) -> tuple[np.ndarray, Sites]:
    """Positions and readings to try: all, or as many drawn at random as time and memory allow."""
    fields, nowhere = outputs[layout.is_field(outputs)], layout.domain.points[:0].astype(float)
    positions = _positions(layout, chosen.region, fields) if len(fields) else nowhere
    readings = Sites.product(layout, outputs, times, nowhere)
    offered = min(len(positions), MOST_CANDIDATES)
    if not 0 < chosen.count <= (MOST_CANDIDATES if len(readings) else offered):
        raise InputError(
            f"count is {chosen.count}, but the region offers {offered + len(readings)} positions."
        )

    def some(count: int, values_each: int) -> np.ndarray:
        affordable = min(
            MOST_CANDIDATES * 4 // controls**2, MOST_CANDIDATES, VALUES_SCORED // max(values_each, 1)
        )
        most = max(affordable, FEWEST_CANDIDATES, 2 * chosen.count)
        return np.sort(np.random.default_rng(chosen.seed).permutation(count)[:most])

    return positions[some(len(positions), len(times) * len(fields))], readings[some(len(readings), 1)]


def _positions(layout: OutputLayout, region: Any, fields: np.ndarray) -> np.ndarray:
    domain = layout.domain
    points = (
        domain.points
        if region is None or isinstance(region, Mapping)
        else positions_inside(region, domain, "region")
    )
    if isinstance(region, Mapping):
        spelled = {find_role(axis, region): axis for axis in domain.axes}
        region = {spelled.get(name, name): limits for name, limits in region.items()}
        require_known("axis", region, domain.axes, "region")
        for axis, limits in region.items():
            if np.shape(limits) != (2,):
                raise InputError(f"region.{axis} is {limits}. Give its limits, as in [0.2,0.8].")
            along = points[:, domain.axes.index(axis)]
            points = points[(along >= min(limits)) & (along <= max(limits))]
    if not len(points):
        raise InputError("The region holds no point of the model's domain. Check its units, or widen it.")
    fluid = [fluid_stencil(layout, points, np.full(len(points), field))[1].any(-1) for field in fields]
    return points[np.all(fluid, 0)].astype(float)


def _sensors(layout: OutputLayout, positions: np.ndarray, fields: np.ndarray, times: np.ndarray) -> Sites:
    sites = Sites.product(layout, fields, times, positions)
    return sites[sites.sensors.argsort(kind="stable")]


def _chunks(candidates: np.ndarray, values_each: int) -> list[np.ndarray]:
    size = max(VALUES_PER_CHUNK // max(values_each, 1), 1)
    return [candidates[first : first + size] for first in range(0, len(candidates), size)]


def _listed(layout: OutputLayout, positions: np.ndarray, readings: Sites) -> pd.DataFrame:
    """A row per candidate."""
    tables = [pd.DataFrame(positions, columns=layout.domain.axes)] if len(positions) else []
    if len(readings):
        tables.append(pd.DataFrame({"output": np.array(layout.outputs)[readings.outputs]}))
        if layout.times is not None:
            tables[-1]["time"] = np.where(layout.is_number(readings.outputs), np.nan, readings.times)
    return pd.concat(tables)
