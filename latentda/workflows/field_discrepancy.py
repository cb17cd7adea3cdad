"""The simulator's error over whole fields, as one case's readings show it."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from latentda.emulation.model import Model
from latentda.observing.forward import Forward
from latentda.observing.sites import Sites
from latentda.observing.slopes import Slopes
from latentda.workflows.conditioning import SIMULATOR, CaseErrors, Readings, solve_covariance
from latentda.workflows.posterior import Posterior

VALUES_AT_ONCE = 8192


class FieldDiscrepancy:
    def __init__(self, model: Model, posterior: Posterior, times: np.ndarray | None) -> None:
        self.model, self.traces, self.times = model, posterior.traces, times
        self._readings: dict[bytes, tuple[Readings, Forward]] = {}

    @torch.no_grad()
    def __call__(self, case: int, unit: Tensor, draws: Tensor) -> tuple[np.ndarray, np.ndarray] | None:
        """Its mean as (time, field, point), or None if none was found; and the variance that remains.

        That includes the spread of the parameters' `draws`, which the simulator's error partly makes up for.
        """
        trace = self.traces[case] if self.traces else None
        if trace is None or not any(kind.name in trace.sizes for kind in SIMULATOR):
            return None
        if (key := trace.sites.digest()) not in self._readings:
            self._readings = {key: (Readings(self.model, trace.sites), Forward.at(self.model, trace.sites))}
        readings, forward = self._readings[key]
        points = torch.cat([unit, draws])
        fitted, predictor = forward(points[None])[0].double(), self.model.predictor
        errors = CaseErrors(readings, trace, unit[0], fitted[0])
        samples = forward.error_samples(unit, fitted[:1])[0]
        covariance = errors.among_readings() + samples.T @ samples
        residuals = torch.from_numpy(trace.residual) + fitted[0] - fitted

        fields = np.stack(
            [predictor.fields(predictor.frames(point[None])[0], self.times) for point in points]
        )
        values = torch.from_numpy(np.nan_to_num(fields).transpose(0, 2, 3, 1).reshape(len(points), -1))
        parts = []
        for (sites, slopes), own in zip(self._chunks, values.split(VALUES_AT_ONCE, 1), strict=True):
            weights = errors.discrepancy_weights(sites, own[0].double(), slopes)
            cross = errors.discrepancy_with_readings(sites, weights)
            gain = solve_covariance(covariance, cross)
            moved = own + residuals @ gain
            unexplained = (errors.discrepancy_variance(weights) - (cross * gain).sum(0)).clamp_min(0)
            parts.append(
                torch.stack([moved[0] - own[0], unexplained + (moved[1:] - moved[0]).square().mean(0)])
            )
        shift, variance = torch.cat(parts, 1).view(2, *fields.shape[2:], -1).movedim(-1, 1).numpy()
        return shift, variance

    @cached_property
    def _chunks(self) -> list[tuple[Sites, Slopes]]:
        """Every field, point and time, in that order."""
        layout = self.model.layout
        times = layout.frame_times if self.times is None else self.times
        sites = Sites.product(layout, np.arange(len(layout.fields)), times, layout.domain.points)
        chunks = [sites[each.numpy()] for each in torch.arange(len(sites)).split(VALUES_AT_ONCE)]
        return [(each, Slopes(self.model, each, torch.device("cpu"), rough_will_do=True)) for each in chunks]
