"""Whole runs from a model, corrected by its held-out runs where it keeps their coefficients."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from latentda.core.errors import InputError
from latentda.core.layout import OutputLayout
from latentda.core.parameters import ParameterSpace
from latentda.core.snapshots import Snapshots
from latentda.emulation.correction import Correction
from latentda.emulation.held_out import FEWEST_RUNS, HeldOut
from latentda.surrogates.surrogate import Surrogate, unit_times

FEWEST_RUNS_FOR_MODES = 16
"""With fewer runs at a frame, correcting a field's coefficients does more harm than good."""
VALUES_AT_ONCE = 2**22


class Predictor:
    def __init__(
        self,
        surrogate: Surrogate,
        space: ParameterSpace,
        layout: OutputLayout,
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
                if len(runs) >= (FEWEST_RUNS if layout.named else FEWEST_RUNS_FOR_MODES):
                    truth, predicted = coefficients[:, runs][:, :, frames].flatten(2)
                    correction = Correction(
                        held_out.kernels.among(runs), held_out.parameters[runs], truth, predicted
                    )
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
        """(case, frame, value), scaled."""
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
                errors = correction.errors[runs == run].view(len(frames), -1)
                features[frames] = truth[frames] - errors.float()
        return self.surrogate.readout(features)

    def held_out_error(self, run: int) -> Tensor:
        assert self.held_out is not None
        return self.held_out_frames(run) - self.held_out.store.read(run)

    def at_times(self, frames: Tensor, times: np.ndarray | None) -> Tensor:
        """Frames (frame, value) interpolated to `times`, if any are given."""
        if times is None:
            return frames
        indices, weights = self.layout.frame_weights(times)
        pairs = zip(indices, torch.from_numpy(weights).to(frames), strict=True)
        return torch.stack([weight @ frames[index] for index, weight in pairs])

    def physical(self, frames: Tensor) -> np.ndarray:
        """Scaled frames (..., value) in their outputs' own units."""
        scales = self.layout.value_scales
        return scales.signed(scales.physical(frames)).numpy()

    def fields(self, frames: Tensor, times: np.ndarray | None = None) -> np.ndarray:
        """Scaled frames (frame, value) as a run's fields (time, field, point)."""
        return self.layout.fields_of(self.physical(self.at_times(frames, times)))

    def named(self, frames: Tensor, times: np.ndarray | None = None) -> np.ndarray:
        """Scaled frames (frame, value) as a run's series and numbers (time, output)."""
        layout = self.layout
        values = layout.named_of(self.physical(self.at_times(frames, times)))
        numbers = layout.named_of(self.physical(frames[layout.number_frame]))[len(layout.series) :]
        values[:, len(layout.series) :] = numbers
        return values

    def chosen_times(self, times: ArrayLike | None) -> np.ndarray | None:
        """The user's `times`, checked and ascending."""
        if times is None:
            return None
        if self.layout.times is None:
            raise InputError("The model is steady, so it takes no times.")
        self.layout.check_times(chosen := np.unique(np.asarray(times, float)), "times")
        return chosen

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
        if not extrapolate:
            self.space.require_covered(unit, labels)
        chosen = self.chosen_times(times)
        shown = layout.times if chosen is None else chosen
        batches = unit.split(max(VALUES_AT_ONCE // (layout.frame_count * layout.size), 1))
        runs = (frames for batch in batches for frames in self.frames(batch)) if layout.named else ()
        return Snapshots(
            cases=labels,
            fields=layout.fields,
            domain=layout.domain,
            parameters=values,
            times=None if shown is None else (shown,) * len(unit),
            read_run=lambda index: self.fields(self.frames(unit[index, None])[0], chosen),
            units=layout.units,
            source="the prediction",
            series=layout.series,
            numbers=layout.numbers,
            named_values=[self.named(frames, chosen) for frames in runs],
        )
