"""Choosing between trained models by how well they calibrate their held-out runs."""

from functools import partial

import numpy as np
import torch

from latentda.emulation.model import Model
from latentda.observing.groups import Group
from latentda.observing.sites import Sites
from latentda.observing.values import ValueTable
from latentda.training.settings import TrainingSettings
from latentda.workflows.calibrator import Calibrator
from latentda.workflows.posing import Cases
from latentda.workflows.request import Request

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
    common = layout.frame_times[model.held_out.common_frames()]
    sites = Sites.product(
        layout, np.arange(len(layout.outputs)), common[:: -max(len(common) // TIMES, 1)], positions
    )
    table = ValueTable.gaussian(np.zeros((1, len(sites))), NOISE_SHARE * layout.spread[sites.outputs])
    group = Group([0], sites, partial(sites.operator, layout, np.arange(len(sites))), None, table)

    calibrator = Calibrator(model)
    request = Request.checked(model, model.space.names, seed=settings.seed, device=settings.device)
    posed = calibrator.pose(request, [group], Cases(("0",), model.prior.mean[None], {}))
    return float(calibrator.rehearsal(request, posed, posed.task.instruments.spread[None]).error.mean())
