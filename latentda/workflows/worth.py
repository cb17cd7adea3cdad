"""What a measurement is worth: what it would have done for the held-out runs.

Each candidate is scored by a linearised calibration of every run, with that run's real surrogate error.
So two sensors that share their error are not counted as two, as a formula for independent noise would.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from latentda.core.batch import Batch
from latentda.core.errors import InputError
from latentda.core.parameters import from_unit, sobol_points
from latentda.emulation.held_out import FEWEST_RUNS
from latentda.emulation.model import Model
from latentda.observing.forward import Forward
from latentda.observing.sites import Sites
from latentda.workflows.planned_errors import PlannedErrors

STEP = 1e-3
POINTS_WITHOUT_RUNS = 64
MAPPED_RUNS, MAPPED_POINTS = 32, 12
"""A map needs whole fields, so it takes its error from few runs and its slopes from few points."""


@dataclass(frozen=True, eq=False)
class Evidence(Batch):
    """What each candidate adds to the normal equations of each run."""

    information: Tensor  # (candidate, run, control, control): JᵀWJ
    pull: Tensor  # (candidate, run, control): JᵀW e, for the run's surrogate error e
    noise: Tensor  # (candidate, run, control, control): the covariance of JᵀW n, for noise n

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(
            self.information + other.information, self.pull + other.pull, self.noise + other.noise
        )


def trial_runs(model: Model, times: np.ndarray) -> tuple[Tensor, Tensor | None]:
    """The unit parameters of the held-out runs that reach all `times`, and which those are."""
    if model.held_out is None:
        return sobol_points(POINTS_WITHOUT_RUNS, len(model.space.names)), None
    frames, weights = model.layout.frame_weights(times)
    if len(runs := model.held_out.covering(frames[weights != 0])) < FEWEST_RUNS:
        raise InputError(
            f"observations.times: {len(runs)} runs reach from {times[0]:g} to {times[-1]:g}, too "
            "few to tell the surrogate's error there. Leave out the times that few runs reach."
        )
    return model.held_out.parameters[runs], runs


def evidence_of(
    model: Model,
    sites: Sites,
    count: int,
    noise: np.ndarray,
    controls: list[int],
    points: Tensor,
    runs: Tensor | None,
    planned: PlannedErrors,
) -> Evidence:
    """Of `count` candidates, each with an equal stretch of the `sites`. `noise` is by output.

    Errors that candidates share are further controls, after the real ones.
    """
    forward = Forward.at(model, sites)
    base = forward(points[None])[0].double()
    absolute, relative = torch.tensor(noise[sites.outputs] ** 2).T
    variance = absolute + relative * base.square() + forward.rounding_error(base)
    errors, weights = torch.zeros_like(base), 1 / variance
    if (correction := forward.correction) is not None and runs is not None:
        rows, slope = torch.isin(forward.runs, runs), forward.scales.slope(base)
        errors = correction.errors[rows] * slope
        weights = 1 / (variance + correction.held_out_variance()[rows] * slope.square())
    steps = STEP * torch.eye(points.shape[1]).double()[controls]
    jacobian = ((forward(points + steps[:, None]) - base) / STEP).movedim(0, -1)

    def by_candidate(values: Tensor) -> Tensor:
        return values.unflatten(1, (count, -1)).transpose(0, 1)

    own, shared = planned.directions(model, sites, points, base)
    own, jacobian = by_candidate(own), by_candidate(torch.cat([jacobian, shared], -1))
    weighted = _beside_own_errors(jacobian, own, by_candidate(weights[..., None])).mT
    by_own = weighted @ own
    return Evidence(
        weighted @ jacobian,
        (weighted @ by_candidate(errors[..., None]))[..., 0],
        weighted @ (by_candidate(variance[..., None]) * weighted.mT) + by_own @ by_own.mT,
    )


def _beside_own_errors(jacobian: Tensor, own: Tensor, weights: Tensor) -> Tensor:
    """(1 / weights + own ownᵀ)⁻¹ jacobian, by Woodbury's identity."""
    weighted = own * weights
    inner = own.mT @ weighted + torch.eye(own.shape[-1])
    return jacobian * weights - weighted @ torch.linalg.solve(inner, weighted.mT @ jacobian)


def expected_error(model: Model, controls: list[int], points: Tensor, evidence: Evidence) -> Tensor:
    """(design, control): the mean over runs of each run's root-mean-square error, as a share of the range."""
    space, truth = model.space, points[:, controls]
    precision = torch.linalg.inv(model.prior.covariance_of(controls))
    count, shared = len(controls), evidence.pull.shape[-1] - len(controls)
    whole = evidence.information + torch.block_diag(precision, torch.eye(shared).to(precision))
    inverse = torch.linalg.inv(whole)[..., :count, :]
    from_prior = torch.nn.functional.pad((model.prior.mean[controls] - truth) @ precision, (0, shared))
    bias = (inverse * (evidence.pull + from_prior)[..., None, :]).sum(-1)
    variance = (inverse @ evidence.noise * inverse).sum(-1) + inverse[..., count:].square().sum(-1)
    parameters = tuple(space.parameters[index] for index in controls)
    slope = (from_unit(parameters, truth + STEP) - from_unit(parameters, truth)) / STEP
    # The factor 2/π makes it the mean absolute error both when noise dominates and when bias does.
    error = (bias.square() + 2 / np.pi * variance.clamp_min(0)).sqrt() * slope
    return error.mean(1) / torch.tensor([p.high - p.low for p in parameters])


def choose(
    evidence: Evidence, error_of: Callable[[Evidence], Tensor], count: int
) -> tuple[list[int], Tensor]:
    """Greedily, so that the first of a longer list are the shorter list."""
    total = Evidence(*(0 * part[:1] for part in vars(evidence).values()))
    order: list[int] = []
    errors = [error_of(total)[0]]
    for _ in range(count):
        designs = total + evidence
        scores = error_of(designs)
        scores[order] = torch.inf
        order.append(best := int(scores.mean(1).argmin()))
        errors.append(scores[best])
        total = designs[best : best + 1]
    return order, torch.stack(errors)


def sensitivity_maps(
    model: Model,
    controls: list[int],
    points: Tensor,
    times: np.ndarray,
    fields: np.ndarray,
    noise: np.ndarray,
) -> np.ndarray:
    """(control, point of the domain): one sensor's response to a control's range, over its error."""
    layout, predictor = model.layout, model.predictor

    def change(frames: Tensor, base: Tensor) -> np.ndarray:
        """As sensors would see a small change of the scaled frames from `base`."""
        scales = layout.value_scales
        if scales.any_logged:
            frames = frames * scales.slope(scales.physical(base))
        return layout.fields_of(predictor.at_times(frames, None if layout.times is None else times).numpy())[
            :, fields
        ]

    variance = noise[fields, :1] ** 2
    if (held_out := model.held_out) is not None:
        runs = held_out.store.present.sum(1).argsort(descending=True, stable=True)[:MAPPED_RUNS].tolist()
        squares = (change(predictor.held_out_error(run), held_out.store.read(run)) ** 2 for run in runs)
        variance = variance + sum(squares) / len(runs)
    steps = STEP * torch.eye(points.shape[1]).double()[controls]

    def signal_to_error(point: Tensor) -> np.ndarray:
        base, *moved = (predictor.frames(each[None])[0] for each in (point, *(point + steps)))
        values = predictor.fields(base, None if layout.times is None else times)[:, fields]
        total = variance + (noise[fields, 1:] * values) ** 2
        return np.sqrt([(change((each - base) / STEP, base) ** 2 / total).sum((0, 1)) for each in moved])

    # The median, because a passing front is very sensitive for a few runs and of no use for the rest.
    return np.median([signal_to_error(point) for point in points[:MAPPED_POINTS]], 0)
