"""Choosing sensors by what they would have done for the held-out runs.

Each candidate is scored by a linearised calibration of every run, with that run's real surrogate error.
So two sensors that share their error are not counted as two, as a formula for independent noise would.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from latentda.core.errors import InputError, check_seed, require_known
from latentda.core.layout import FieldLayout
from latentda.core.parameters import from_unit, sobol_points
from latentda.emulation.model import Model
from latentda.inference.batch import Batch
from latentda.observing.forward import Forward
from latentda.observing.sites import Sites, fluid_stencil
from latentda.readers.names import find_role
from latentda.workflows.observe import noise_by_field, positions_inside
from latentda.workflows.settings import ObservationDesign, PlacementSettings

MOST_CANDIDATES = 4096
VALUES_SCORED = 2**16
VALUES_PER_CHUNK = 2048
STEP = 1e-3


@dataclass(frozen=True, eq=False)
class Placement:
    model: Model
    controls: tuple[str, ...]
    positions: np.ndarray  # (sensor, axis), best first
    expected_error: np.ndarray  # (sensor + 1, control): per cent of range, from the prior alone onwards
    sensitivity: np.ndarray  # (control, point): one sensor's response to the control's range, over its error
    candidates: np.ndarray  # (candidate, axis)

    def to_pandas(self) -> pd.DataFrame:
        """A row per sensor: its position, and each control's expected error once it is added."""
        columns = [*self.model.layout.domain.axes, *(f"{name} error (%)" for name in self.controls)]
        return pd.DataFrame(
            np.c_[self.positions, self.expected_error[1:]], 1 + np.arange(len(self.positions)), columns
        )

    def __repr__(self) -> str:
        return self.to_pandas().rename_axis(columns="sensor").to_string(float_format="{:.4g}".format)

    def _repr_html_(self) -> str:
        return self.to_pandas().to_html(float_format="{:.4g}".format)


@dataclass(frozen=True, eq=False)
class _Evidence(Batch):
    """What each candidate adds to the normal equations of each run."""

    information: Tensor  # (candidate, run, control, control): JᵀWJ
    pull: Tensor  # (candidate, run, control): JᵀW e, for the run's surrogate error e
    noise: Tensor  # (candidate, run, control, control): the covariance of JᵀW n, for noise n


@torch.no_grad()
def place(
    model: Model,
    controls: Sequence[str] | None = None,
    observations: ObservationDesign | None = None,
    **settings: Any,
) -> Placement:
    """Sensors that measure the fields, times and noise of `observations`.

    Keywords are `PlacementSettings`.
    """
    chosen, design, layout = PlacementSettings(**settings), observations or ObservationDesign(), model.layout
    check_seed(chosen.seed)
    if design.positions is not None or (design.resolution, design.masked, design.block) != (1, 0, None):
        raise InputError(
            "place takes only times, fields and noise_std from observations. "
            "Say where sensors may stand with region=, as limits or as a table of positions."
        )
    names = tuple(controls or model.space.names)
    require_known("parameter", names, model.space.names, "controls")
    require_known("field", design.fields or (), layout.fields, "observations.fields")
    indices, measured = (
        [model.space.names.index(name) for name in names],
        tuple(design.fields or layout.fields),
    )
    fields = np.array([layout.fields.index(name) for name in measured])
    noise = np.maximum(noise_by_field(design, measured), 1e-5 * layout.spread[fields])
    times = _times(model, design)
    candidates = _candidates(layout, chosen.region, fields)
    if not 0 < chosen.count <= min(len(candidates), MOST_CANDIDATES):
        raise InputError(
            f"count is {chosen.count}, but the region offers {min(len(candidates), MOST_CANDIDATES)} "
            "positions."
        )
    per_sensor = len(times) * len(fields)
    most = max(
        min(MOST_CANDIDATES * 4 // len(names) ** 2, MOST_CANDIDATES, VALUES_SCORED // per_sensor),
        256,
        2 * chosen.count,
    )
    candidates = candidates[np.sort(np.random.default_rng(chosen.seed).permutation(len(candidates))[:most])]
    chunks = np.array_split(
        candidates, min(1 + len(candidates) * per_sensor // VALUES_PER_CHUNK, len(candidates))
    )
    parts = [_evidence(model, chunk, times, fields, noise, indices) for chunk in chunks]
    evidence, points = _Evidence.join([part for part, _ in parts]), parts[0][1]

    order, errors = _choose(evidence, partial(_expected_error, model, indices, points), chosen.count)
    sensitivity = _sensitivity(model, indices, points[:12], times, fields, noise)
    return Placement(model, names, candidates[order], 100 * errors.numpy(), sensitivity, candidates)


def _times(model: Model, design: ObservationDesign) -> np.ndarray:
    layout, held_out = model.layout, model.held_out
    if layout.times is None:
        return np.zeros(1)
    if design.times is None:
        return layout.times if held_out is None else layout.times[held_out.common_frames()]
    layout.check_times(times := np.unique(np.asarray(design.times, float)), "observations.times")
    return times


def _candidates(layout: FieldLayout, region: Any, fields: np.ndarray) -> np.ndarray:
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


def _evidence(
    model: Model,
    positions: np.ndarray,
    times: np.ndarray,
    fields: np.ndarray,
    noise: np.ndarray,
    controls: list[int],
) -> tuple[_Evidence, Tensor]:
    """The evidence of sensors at `positions`, and the unit parameters of the runs."""
    sensor, time, field = np.indices((len(positions), len(times), len(fields))).reshape(3, -1)
    sites = Sites(times[time], positions[sensor], fields[field], sensor)
    forward = Forward(
        model, partial(sites.operator, model.layout, np.arange(len(sites))), True, torch.device("cpu")
    )
    size, variance = len(model.space.names), torch.tensor(noise[field] ** 2)
    if (correction := forward.correction) is None:
        if model.held_out is not None:
            raise InputError(
                f"observations.times: {len(forward.runs)} runs reach from {times[0]:g} to {times[-1]:g}, too "
                "few to tell the surrogate's error there. Leave out the times that few runs reach."
            )
        points = sobol_points(64, size)
        errors, weights = torch.zeros(len(points), len(sites)).double(), 1 / variance.expand(len(points), -1)
    else:
        points, errors = correction.runs, correction.errors
        weights = 1 / (variance + correction.held_out_variance())
    base = forward(points)
    jacobian = torch.stack(
        [(forward(points + step) - base) / STEP for step in STEP * torch.eye(size).double()[controls]], -1
    ).double()

    def by_sensor(values: Tensor) -> Tensor:
        return values.unflatten(1, (len(positions), -1)).transpose(0, 1)

    weighted = by_sensor(jacobian * weights[..., None]).mT
    noisy = by_sensor(jacobian * (weights * variance)[..., None])
    return _Evidence(
        weighted @ by_sensor(jacobian), (weighted @ by_sensor(errors[..., None]))[..., 0], weighted @ noisy
    ), points


def _expected_error(model: Model, controls: list[int], points: Tensor, evidence: _Evidence) -> Tensor:
    """(design, control): the mean over runs of each run's root-mean-square error, as a share of the range."""
    space, truth = model.space, points[:, controls]
    precision = torch.linalg.inv(space.covariance_of(controls))
    inverse = torch.linalg.inv(evidence.information + precision)
    bias = (inverse * (evidence.pull + (space.mean[controls] - truth) @ precision)[..., None, :]).sum(-1)
    variance = (inverse @ evidence.noise * inverse).sum(-1)
    parameters = tuple(space.parameters[index] for index in controls)
    slope = (from_unit(parameters, truth + STEP) - from_unit(parameters, truth)) / STEP
    # The factor 2/π makes it the mean absolute error both when noise dominates and when bias does.
    error = (bias.square() + 2 / np.pi * variance.clamp_min(0)).sqrt() * slope
    return error.mean(1) / torch.tensor([p.high - p.low for p in parameters])


def _choose(
    evidence: _Evidence, error_of: Callable[[_Evidence], Tensor], count: int
) -> tuple[list[int], Tensor]:
    """Greedily, so that the first sensors of a longer list are the shorter list."""
    total = _Evidence(*(0 * part[:1] for part in vars(evidence).values()))
    order: list[int] = []
    errors = [error_of(total)[0]]
    for _ in range(count):
        designs = _Evidence(
            *(a + b for a, b in zip(vars(total).values(), vars(evidence).values(), strict=True))
        )
        scores = error_of(designs)
        scores[order] = torch.inf
        order.append(best := int(scores.mean(1).argmin()))
        errors.append(scores[best])
        total = designs[best : best + 1]
    return order, torch.stack(errors)


def _sensitivity(
    model: Model,
    controls: list[int],
    points: Tensor,
    times: np.ndarray,
    fields: np.ndarray,
    noise: np.ndarray,
) -> np.ndarray:
    layout, predictor = model.layout, model.field_predictor

    def observed(frames: Tensor) -> np.ndarray:
        return predictor.as_run(frames, None if layout.times is None else times)[:, fields]

    variance = noise[:, None] ** 2
    if (held_out := model.held_out) is not None:
        runs = held_out.store.present.sum(1).argsort(descending=True, stable=True)[:32].tolist()
        variance = variance + sum(observed(predictor.held_out_error(run)) ** 2 for run in runs) / len(runs)
    steps = STEP * torch.eye(points.shape[1]).double()[controls]

    def signal_to_error(point: Tensor) -> np.ndarray:
        base, *moved = (predictor.frames(each[None])[0] for each in (point, *(point + steps)))
        return np.sqrt([(observed((each - base) / STEP) ** 2 / variance).sum((0, 1)) for each in moved])

    # The median, because a passing front is very sensitive for a few runs and of no use for the rest.
    return np.median([signal_to_error(point) for point in points], 0)
