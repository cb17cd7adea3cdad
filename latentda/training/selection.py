"""Choosing between trained models by how well they calibrate their held-out runs."""

import numpy as np
import torch

from latentda.core.observations import Observations, Readings
from latentda.emulation.model import Model
from latentda.observing.groups import group_cases
from latentda.observing.matching import match_columns
from latentda.training.settings import TrainingSettings
from latentda.workflows.calibrate import make_calibrator

SENSOR_COUNTS = (4, 12, 36)
NOISE_SHARE = 0.02
TIMES = 8


def best_calibrator(models: list[Model], settings: TrainingSettings) -> Model:
    """The user's sensors are not known yet, so random ones stand in, few and many."""
    errors = {
        model.record["surrogate"]: float(np.mean([_error(model, count, settings) for count in SENSOR_COUNTS]))
        for model in models
    }
    best = min(models, key=lambda model: errors[model.record["surrogate"]])
    best.record["metrics"].update({f"calibration_error/{name}": error for name, error in errors.items()})
    return best


@torch.no_grad()
def _error(model: Model, sensors: int, settings: TrainingSettings) -> float:
    """The rehearsed error, as a share of range, of estimating every parameter."""
    assert model.held_out is not None
    layout, random = model.layout, np.random.default_rng([settings.seed, sensors])
    positions = random.permutation(layout.domain.points[~layout.solid.any(0)])[:sensors]
    times = None
    if layout.times is not None:
        common = layout.times[model.held_out.common_frames()]
        times = common[:: -max(len(common) // TIMES, 1)].repeat(len(positions))
        positions = np.resize(positions, (len(times), positions.shape[1]))
    readings = Readings("0", times, positions, np.zeros((len(positions), len(layout.fields))))
    noise = dict(zip(layout.fields, NOISE_SHARE * layout.spread, strict=True))
    observations = Observations(layout.fields, (readings,), noise)

    (group,) = group_cases(observations, match_columns(observations, layout), layout, model.held_out)
    chosen = {"seed": settings.seed, "device": settings.device}
    calibrator = make_calibrator(model, list(model.space.names), "adam", None, chosen)
    builder, cases = calibrator.prepare(group, model.space.mean[None])
    return float(calibrator.rehearsal(builder, cases, builder.spread[None]).error.mean())
