"""Whole fields from a model, corrected by its held-out runs where it keeps their coefficients."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from latentda.core.errors import InputError
from latentda.core.layout import FieldLayout
from latentda.core.parameters import ParameterSpace, outside_range
from latentda.core.snapshots import Snapshots
from latentda.emulation.correction import Correction
from latentda.emulation.held_out import FEWEST_RUNS, HeldOut
from latentda.surrogates.surrogate import Surrogate, unit_times


class FieldPredictor:
    def __init__(
        self,
        surrogate: Surrogate,
        space: ParameterSpace,
        layout: FieldLayout,
        held_out: HeldOut | None,
        coefficients: Tensor | None,
    ) -> None:
        self.surrogate, self.space, self.layout = surrogate, space, layout
        self.held_out, self.coefficients = held_out, coefficients
        self.times = unit_times(torch.arange(layout.frame_count), layout.frame_count)
        self._corrections: list[tuple[Tensor, Tensor, Correction]] = []
        if held_out is not None and coefficients is not None:
            # Runs of different lengths leave different runs to learn from at different frames.
            coverages, group = held_out.store.present.T.unique(dim=0, return_inverse=True)
            for index, covered in enumerate(coverages):
                frames, runs = (group == index).nonzero()[:, 0], covered.nonzero()[:, 0]
                if len(runs) >= 4 * FEWEST_RUNS:
                    truth, predicted = coefficients[:, runs][:, :, frames].flatten(2)
                    correction = Correction(held_out.kernels, held_out.parameters[runs], truth, predicted)
                    self._corrections.append((frames, runs, correction))

    @torch.no_grad()
    def features(self, unit: Tensor) -> Tensor:
        """(case, frame, feature) at the unit parameters (case, parameter)."""
        features = self.surrogate.features(unit, self.times)
        for frames, _, correction in self._corrections:
            corrected = correction(unit, features[:, frames].flatten(1))
            features[:, frames] = corrected.unflatten(1, (len(frames), -1)).to(features.dtype)
        return features

    def frames(self, unit: Tensor) -> Tensor:
        """(case, frame, value) in physical units."""
        return self.surrogate.readout(self.features(unit))

    @torch.no_grad()
    def held_out_frames(self, run: int) -> Tensor:
        """What `frames` would give for a held-out run, had the model never seen it."""
        assert self.held_out is not None
        if self.coefficients is None:
            return self.held_out.predict_run(run)
        truth, features = self.coefficients[:, run].clone()
        for frames, runs, correction in self._corrections:
            if run in runs:
                features[frames] = (
                    truth[frames] - correction.errors[runs == run].view(len(frames), -1).float()
                )
        return self.surrogate.readout(features)

    def held_out_error(self, run: int) -> Tensor:
        assert self.held_out is not None
        return self.held_out_frames(run) - self.held_out.store.read(run)

    def as_run(self, frames: Tensor, times: np.ndarray | None = None) -> np.ndarray:
        """Frames (frame, value) as a run (time, field, point) at `times`, with NaN in solid cells."""
        if times is not None:
            indices, weights = self.layout.frame_weights(times)
            frames = torch.stack(
                [torch.tensor(w).to(frames) @ frames[i] for i, w in zip(indices, weights, strict=True)]
            )
        run = frames.float().numpy().reshape(len(frames), *self.layout.solid.shape)
        return np.where(self.layout.solid, np.float32(np.nan), run)

    def snapshots(
        self,
        parameters: Mapping[str, ArrayLike],
        times: ArrayLike | None,
        cases: Sequence[str] | None,
        extrapolate: bool,
    ) -> Snapshots:
        unit, layout = self.space.to_unit(parameters), self.layout
        values = {name: np.resize(np.asarray(given, float), len(unit)) for name, given in parameters.items()}
        labels = tuple(map(str, range(len(unit)) if cases is None else cases))
        if not extrapolate and (outside := outside_range(unit)):
            case, parameter = outside[0][0], self.space.parameters[outside[0][1]]
            raise InputError(
                f"Case {labels[case]}: "
                f"{parameter.name} is {values[parameter.name][case]:g}, but the model was "
                f"trained on {parameter.low:g} to {parameter.high:g}. "
                "Check its units, or set extrapolate=true."
            )
        chosen = None
        if times is not None:
            if layout.times is None:
                raise InputError("The model is steady, so it takes no times.")
            layout.check_times(chosen := np.unique(np.asarray(times, float)), "times")
        shown = layout.times if chosen is None else chosen
        return Snapshots(
            cases=labels,
            fields=layout.fields,
            domain=layout.domain,
            parameters=values,
            times=None if shown is None else (shown,) * len(unit),
            read_run=lambda index: self.as_run(self.frames(unit[index, None])[0], chosen),
            units=layout.units,
            source="the prediction",
        )
