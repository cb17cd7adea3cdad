"""Observation operators: from some frames of a run to the values that are observed."""

from collections.abc import Callable
from copy import deepcopy
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from latentda.core.errors import InputError
from latentda.core.layout import OutputLayout
from latentda.core.observations import FieldFunction
from latentda.core.scales import Scales
from latentda.surrogates.surrogate import Readout


class Operator(Protocol):
    frames: Tensor
    """The frames that it reads, ascending."""
    between_frames: bool
    """Whether it interpolates in time."""
    scales: Scales
    """Of the observed values. Both they and the frames are scaled."""

    def __call__(self, frames: Tensor) -> Tensor:
        """From (row, frame, value of the frame) to (row, observed value)."""

    def after(self, readout: Readout) -> Callable[[Tensor], Tensor]:
        """The same from a surrogate's features (row, frame, feature)."""


class LinearOperator:
    """Sparse: observed value `targets[n]` takes `weights[n]` of value `sources[n]` in `frames[n]`."""

    def __init__(
        self,
        targets: np.ndarray,
        frames: np.ndarray,
        sources: np.ndarray,
        weights: np.ndarray,
        between_frames: bool,
        scales: Scales,
    ) -> None:
        self.between_frames, self.scales = between_frames, scales
        used, rank = np.unique(frames, return_inverse=True)
        self.frames, self.size = torch.from_numpy(used), len(scales.logged)
        # A term is all that one observed value takes from one frame.
        key = rank * self.size + targets
        order = np.argsort(key, kind="stable")
        terms, first = np.unique(key[order], return_index=True)
        self._term_frame, self._term_target = map(torch.from_numpy, np.divmod(terms, self.size))
        self._first = torch.from_numpy(first)
        self._rank, self._targets, self._sources, self._weights = (
            torch.from_numpy(column[order]) for column in (rank, targets, sources, weights)
        )

    def __call__(self, frames: Tensor) -> Tensor:
        return self._sampler(frames.shape[-1], frames)(frames)

    def after(self, readout: Readout) -> Callable[[Tensor], Tensor]:
        counts, size = self._term_frame.bincount(), len(readout.mean)
        if readout.basis is None or counts.max() > size // 2:
            sample = self._sampler(size, readout.mean)
            if readout.basis is not None:  # a product with few rows reads it a quarter faster by columns
                readout = deepcopy(readout, {id(readout.basis): readout.basis.T.contiguous().T})
            return lambda features: sample(readout(features))

        # Fold the operator into the basis, so that the fields are never computed.
        basis, device = readout.basis, readout.basis.device
        sources, targets = self._sources.to(device), self._term_target.to(device)
        weights = (self._weights.to(device) * readout.scale[sources] * readout.gain).to(basis.dtype)
        slot = torch.arange(len(targets)) - (counts.cumsum(0) - counts)[self._term_frame]
        rows = basis.new_zeros(len(counts), int(counts.max()), basis.shape[1])
        rows[self._term_frame, slot] = embedding_bag(
            sources, basis, self._first.to(device), mode="sum", per_sample_weights=weights
        )
        padded_targets = targets.new_zeros(rows.shape[:2])
        padded_targets[self._term_frame, slot] = targets
        in_order = padded_targets.flatten().equal(torch.arange(self.size, device=device))
        offset = self(readout.mean.expand(1, len(counts), -1))

        def observe(features: Tensor) -> Tensor:
            terms = (features.transpose(0, 1) @ rows.mT).transpose(0, 1).flatten(1)
            if in_order:
                return terms + offset
            return offset.expand(len(terms), -1).index_add(1, padded_targets.flatten(), terms)

        return observe

    def _sampler(self, size: int, like: Tensor) -> Callable[[Tensor], Tensor]:
        flat, targets = (self._rank * size + self._sources).to(like.device), self._targets.to(like.device)
        weights, everything = self._weights.to(like), torch.arange(self.size, device=like.device)
        if len(flat) == len(self.frames) * size and flat.equal(everything) and targets.equal(everything):
            return lambda frames: frames.flatten(1)
        return lambda frames: frames.new_zeros(len(frames), self.size).index_add(
            1, targets, frames.flatten(1).index_select(1, flat) * weights
        )


class AverageOfLogged:
    """Averages of readings, where a model holds logarithms.

    The runs are averaged as the readings are. A surrogate gives the mean of the logarithms, which is far
    quicker, and its correction by the runs makes up the difference.
    """

    def __init__(self, averaged: LinearOperator, each: LinearOperator, bins: np.ndarray) -> None:
        self.frames, self.between_frames, self.scales = each.frames, each.between_frames, averaged.scales
        self._averaged, self._each, self._bins = averaged, each, torch.from_numpy(bins)

    def __call__(self, frames: Tensor) -> Tensor:
        values, counts = self._each.scales.physical(self._each(frames)), self._bins.bincount()
        sums = values.new_zeros(len(values), len(counts)).index_add(1, self._bins, values)
        return self.scales.scaled(sums / counts)

    def after(self, readout: Readout) -> Callable[[Tensor], Tensor]:
        return self._averaged.after(readout)


class FunctionOperator:
    """The user's differentiable function of the outputs at some times. It always runs on the CPU."""

    def __init__(
        self, function: FieldFunction, layout: OutputLayout, times: np.ndarray, size: int, order: int
    ) -> None:
        self.function, self.layout, self.size = function, layout, size
        self.scales = Scales.plain(size)
        indices, weights = layout.frame_weights(times, order)
        mixing = np.zeros((len(times), layout.frame_count))
        np.put_along_axis(mixing, indices, weights, 1)
        self.frames = torch.from_numpy(np.flatnonzero(mixing.any(0)))
        self.between_frames = bool(np.count_nonzero(mixing) > len(times))
        self._mixing = torch.from_numpy(mixing)[:, self.frames]

    def __call__(self, frames: Tensor) -> Tensor:
        layout = self.layout
        values = layout.value_scales.physical(self._mixing.to(frames.dtype) @ frames.cpu())
        outputs = {}
        for name, part in zip(layout.outputs, values.split(layout.sizes.tolist(), 2), strict=True):
            shaped = part.unflatten(2, layout.domain.shape) if name in layout.fields else part[..., 0]
            outputs[name] = shaped[:, 0] if layout.times is None or name in layout.numbers else shaped
        observed = self.function(outputs)
        if observed.numel() != len(frames) * self.size:
            raise InputError(
                f"The observation operator returned shape {tuple(observed.shape)} for a batch of "
                f"{len(frames)}, "
                f"but each case has {self.size} values. Keep the first axis, which is the batch."
            )
        return observed.reshape(len(frames), self.size).to(frames)

    def after(self, readout: Readout) -> Callable[[Tensor], Tensor]:
        return lambda features: self(readout(features))
