"""The model as some sensors see it: H, corrected by the held-out runs, and the error that remains."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from latentda.core.batch import Batch
from latentda.emulation.correction import Correction
from latentda.emulation.held_out import FEWEST_RUNS, HeldOut
from latentda.emulation.model import Model
from latentda.observing.operators import Operator
from latentda.observing.sites import Sites
from latentda.surrogates.surrogate import Surrogate, unit_times

VALUES_PER_EVALUATION = 2**22
"""Batches are cut to about this many values, which bounds memory."""
VALUES_IN_CACHE, FEWEST_ROWS = 2**19, 128
"""On a CPU smaller batches are quicker, as long as they repay reading the weights."""


class Forward:
    """Depends only on the model and the sensors, so one serves any number of measurements.

    `spread` (value,) is how much each value varies. Where an argument is `without`, each row is treated as
    if that held-out run had never been simulated.
    """

    def __init__(
        self,
        model: Model,
        operator: Callable[[int], Operator],
        spread: Tensor,
        corrected: bool,
        device: torch.device,
    ) -> None:
        self.device, self._operator = device, operator(3)
        self.scales, self._spread = self._operator.scales.to(device), spread.to(device)
        self._times = unit_times(self._operator.frames, model.layout.frame_count).to(device)
        self._surrogate = self._through(model.surrogate)
        held_out, native = model.held_out if corrected else None, model.surrogate.readout.mean.dtype
        self.dtype = native if self.scales.is_plain else torch.float64
        self.step = 1e-3 if native == torch.float32 else 1e-7
        self._rows = self._rows_at_once(model, held_out)
        self.correction: Correction | None = None
        self.runs = (
            torch.empty(0, dtype=torch.long) if held_out is None else held_out.covering(self._operator.frames)
        )
        if held_out is not None and len(self.runs) >= FEWEST_RUNS:
            self._correct(held_out, operator)
            self.dtype, self.step = torch.float64, max(self.step, 1e-4)

    @classmethod
    def at(cls, model: Model, sites: Sites) -> "Forward":
        """Corrected, on the CPU, and with no value averaged."""
        operator = partial(sites.operator, model.layout, np.arange(len(sites)))
        return cls(
            model, operator, torch.from_numpy(model.layout.spread[sites.outputs]), True, torch.device("cpu")
        )

    def __call__(self, parameters: Tensor, without: Tensor | None = None) -> Tensor:
        """From unit parameters (row, point, parameter) to physical values (row, point, value)."""
        runs = None if without is None else without.repeat_interleave(parameters.shape[1])
        return self.scales.physical(self.scaled(parameters.flatten(0, 1), runs)).unflatten(
            0, parameters.shape[:2]
        )

    def scaled(self, unit: Tensor, without: Tensor | None = None) -> Tensor:
        """From (row, parameter) to scaled values (row, value)."""
        if len(unit) > self._rows:
            parts = [slice(first, first + self._rows) for first in range(0, len(unit), self._rows)]
            return torch.cat(
                [self.scaled(unit[part], None if without is None else without[part]) for part in parts]
            )
        predicted = self._surrogate(unit) if without is None else self._never_saw(unit, without)
        return predicted if self.correction is None else self.correction(unit, predicted, without)

    def error_samples(self, parameters: Tensor, predicted: Tensor, without: Tensor | None = None) -> Tensor:
        if self.correction is None:
            return predicted.double()[:, None][:, :0]
        samples = self.correction.error_samples(parameters, without)
        return samples.mul_(self.scales.slope(predicted)[:, None]) if self.scales.any_logged else samples

    def typical_error(self, values: Tensor) -> Tensor:
        if self.correction is None:
            return torch.zeros_like(values)
        return self.correction.errors.square().mean(0) * self.scales.slope(values).square()

    def rounding_error(self, values: Tensor) -> Tensor:
        scales = self.scales
        size = torch.where(
            scales.logged, scales.slope(values), self._spread + 0.1 * (values - scales.origin).abs()
        )
        return (size * (1e-5 if self.step > 1e-6 else 1e-12)).square().clamp_min(torch.finfo(size.dtype).tiny)

    def _rows_at_once(self, model: Model, held_out: HeldOut | None) -> int:
        readout = model.surrogate.readout
        size = max(len(self._times) * (readout.modes or len(readout.mean)), len(self._spread))
        if held_out is not None:
            size = max(size, len(held_out.kernels.metric) * len(held_out.parameters))
        rows = max(VALUES_PER_EVALUATION // size, 1)
        return min(rows, max(VALUES_IN_CACHE // size, FEWEST_ROWS)) if self.device.type == "cpu" else rows

    def _never_saw(self, unit: Tensor, runs: Tensor) -> Tensor:
        folds = self.fold[runs]
        if not unit.is_cpu:  # sorting rows by fold would wait for the device, so each fold predicts them all
            predicted = torch.stack([predict(unit) for predict in self._folds])
            return predicted.take_along_dim(folds[None, :, None], 0)[0]
        parts = [self._folds[fold](unit[folds == fold]) for fold in folds.unique().tolist()]
        return torch.cat(parts)[folds.argsort(stable=True).argsort()]

    def _through(self, surrogate: Surrogate) -> Callable[[Tensor], Tensor]:
        if surrogate.readout.mean.device != self.device:
            surrogate = deepcopy(surrogate).to(self.device)
        observe = self._operator.after(surrogate.readout)
        return lambda unit: observe(surrogate.features(unit.to(self.device), self._times))

    def _correct(self, held_out: HeldOut, operator: Callable[[int], Operator]) -> None:
        self._folds = [self._through(surrogate) for surrogate in held_out.surrogates]
        self.fold = held_out.fold[self.runs].to(self.device)
        truth, parameters = (
            self._observe_runs(held_out, self._operator),
            held_out.parameters[self.runs].to(self.device),
        )
        parts = torch.arange(len(truth), device=self.device).split(self._rows)
        predicted = torch.cat([self._never_saw(parameters[part], part) for part in parts])
        self.correction = Correction(held_out.kernels.among(self.runs), parameters, truth, predicted)
        if self._operator.between_frames:
            # The runs show no time between frames. Two interpolations differ by about the error there.
            self.correction.add_error(self._observe_runs(held_out, operator(1)) - truth)

    def _observe_runs(self, held_out: HeldOut, operator: Operator) -> Tensor:
        frames = operator.frames.numpy()
        parts = self.runs.split(max(VALUES_PER_EVALUATION // (len(frames) * len(held_out.store.centre)), 1))
        observed = [operator(held_out.store.read(part.numpy()[:, None], frames)) for part in parts]
        return torch.cat(observed).to(self.device, torch.float64)


@dataclass(frozen=True, eq=False)
class LeaveOneOut(Batch):
    """The forward map of a rehearsal: in each row, as if one held-out run had never been simulated."""

    forward: Forward
    runs: Tensor  # (row,)

    @property
    def dtype(self) -> torch.dtype:
        return self.forward.dtype

    @property
    def step(self) -> float:
        return self.forward.step

    def __call__(self, parameters: Tensor) -> Tensor:
        return self.forward(parameters, self.runs)

    def error_samples(self, parameters: Tensor, predicted: Tensor) -> Tensor:
        return self.forward.error_samples(parameters, predicted, self.runs)

    def typical_error(self, values: Tensor) -> Tensor:
        return self.forward.typical_error(values)

    def rounding_error(self, values: Tensor) -> Tensor:
        return self.forward.rounding_error(values)

    def simulate(self, parameters: Tensor) -> Tensor:
        """(row, value): the prediction, plus its error at the run left out. At that run, this is the run."""
        assert self.forward.correction is not None
        scaled = self.forward.scaled(parameters, self.runs) + self.forward.correction.errors[self.runs]
        return self.forward.scales.physical(scaled)
