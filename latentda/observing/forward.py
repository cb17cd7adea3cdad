"""The model as some sensors see it: H, corrected by the held-out runs, and the error that remains."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from latentda.emulation.correction import Correction
from latentda.emulation.held_out import FEWEST_RUNS, HeldOut
from latentda.emulation.kernels import KERNEL_COUNT
from latentda.emulation.model import Model
from latentda.observing.operators import Operator
from latentda.surrogates.surrogate import Surrogate, unit_times

VALUES_PER_EVALUATION = 2**22
"""Batches are cut to about this many values, which bounds memory."""
VALUES_IN_CACHE, FEWEST_ROWS = 2**19, 128
"""On a CPU smaller batches are quicker, as long as they repay reading the weights."""


class Forward:
    """Depends only on the model and the sensors, so one serves any number of measurements."""

    def __init__(
        self, model: Model, operator: Callable[[int], Operator], corrected: bool, device: torch.device
    ) -> None:
        self.device, self._operator = device, operator(3)
        frames, readout = self._operator.frames, model.surrogate.readout
        self._times = unit_times(frames, model.layout.frame_count).to(device)
        self._surrogate = self._through(model.surrogate)
        self.dtype = readout.mean.dtype
        self.step = 1e-3 if self.dtype == torch.float32 else 1e-7
        self.correction: Correction | None = None
        self.rehearsals: dict[object, Any] = {}
        size = self._surrogate(model.space.mean[None].to(device)).shape[1]
        size = max(len(frames) * (readout.modes or len(readout.mean)), size)
        if corrected and model.held_out is not None:
            size = max(size, KERNEL_COUNT * len(model.held_out.parameters))
        self._rows = max(VALUES_PER_EVALUATION // size, 1)
        if device.type == "cpu":
            self._rows = min(self._rows, max(VALUES_IN_CACHE // size, FEWEST_ROWS))
        self.runs = torch.empty(0, dtype=torch.long)
        if corrected and model.held_out is not None:
            self.runs = model.held_out.covering(frames)
            if len(self.runs) >= FEWEST_RUNS:
                self._correct(model.held_out, operator)
                self.dtype, self.step = torch.float64, max(self.step, 1e-4)

    def __call__(self, unit: Tensor, left_out: Tensor | None = None) -> Tensor:
        """(row, value) at unit parameters (row, parameter).

        With `left_out`, each row is predicted as if that held-out run had never been simulated.
        """
        if len(unit) > self._rows:
            parts = [slice(first, first + self._rows) for first in range(0, len(unit), self._rows)]
            return torch.cat(
                [self(unit[part], None if left_out is None else left_out[part]) for part in parts]
            )
        predicted = self._surrogate(unit) if left_out is None else self._never_saw(unit, left_out)
        return predicted if self.correction is None else self.correction(unit, predicted, left_out)

    def _never_saw(self, unit: Tensor, runs: Tensor) -> Tensor:
        folds = self.fold[runs]
        if not unit.is_cpu:  # sorting rows by fold would wait for the device, so each fold predicts them all
            return torch.stack([predict(unit) for predict in self._folds]).take_along_dim(
                folds[None, :, None], 0
            )[0]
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
        self.correction = Correction(held_out.kernels, parameters, truth, predicted)
        if self._operator.between_frames:
            # The runs say nothing about times between frames. Two interpolations differ by about the error
            # there.
            self.correction.add_error(self._observe_runs(held_out, operator(1)) - truth)

    def _observe_runs(self, held_out: HeldOut, operator: Operator) -> Tensor:
        frames = operator.frames.numpy()
        parts = self.runs.split(max(VALUES_PER_EVALUATION // (len(frames) * len(held_out.store.centre)), 1))
        observed = [operator(held_out.store.read(part.numpy()[:, None], frames)) for part in parts]
        return torch.cat(observed).to(self.device, torch.float64)
