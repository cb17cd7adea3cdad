"""Simulation runs on disk as 16-bit integers, resampled to common times and read a piece at a time."""

import math
import tempfile
import weakref
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from latentda.core.errors import InputError
from latentda.core.layout import FieldLayout, lagrange_weights, within
from latentda.core.snapshots import Snapshots

LEVELS = 32767
SAME_TIME = 0.1
"""Frames closer than this share of a time step are one frame that adaptive stepping has shifted."""


@dataclass(eq=False)
class RunStore:
    """A NumPy file of (run, frame, value), each value in steps of 1/65534 of its own range."""

    path: Path
    centre: Tensor  # (value,)
    step: Tensor  # (value,)
    present: Tensor  # (run, frame): false past the ends of a short run
    checksums: Tensor  # (run, frame)

    def __post_init__(self) -> None:
        # Held open, so that a loaded model outlives the retraining of its folder.
        self._file = self.path.open("rb")
        weakref.finalize(self, self._file.close)
        self._shape = *self.present.shape, len(self.centre)
        self._header = self.path.stat().st_size - 2 * math.prod(self._shape)
        if np.load(self.path, mmap_mode="r").shape != self._shape:
            raise ValueError(f"{self.path.name} belongs to another model")

    def __reduce__(self) -> tuple[Any, ...]:
        return RunStore, (self.path, self.centre, self.step, self.present, self.checksums)

    def __len__(self) -> int:
        return len(self.present)

    def integers(self, runs: int | np.ndarray, frames: slice | np.ndarray = slice(None)) -> np.ndarray:
        """Checked as they are read, because most calls need a small part of a large file."""
        # Mapped afresh for each read, so that what was read does not stay in this process's memory.
        mapped = np.memmap(self._file, "<i2", "r", self._header, self._shape)
        values = np.array(mapped[runs, frames], order="C")
        if _checksums(values) != self.checksums.numpy()[runs, frames].ravel().tolist():
            raise InputError(f"{self.path} is damaged. Copy the model folder again, or retrain.")
        return values

    def read(self, runs: int | np.ndarray, frames: slice | np.ndarray = slice(None)) -> Tensor:
        """Frames (frame, value) of one run, or of paired `runs` and `frames`."""
        return torch.addcmul(self.centre, torch.from_numpy(self.integers(runs, frames)).float(), self.step)

    def select(self, runs: np.ndarray) -> "RunStore":
        if np.array_equal(runs, np.arange(len(self))):
            return self
        return _temporary((self.integers(run) for run in runs), self.centre, self.step, self.present[runs])

    def write(self, path: Path) -> None:
        _write(path, map(self.integers, range(len(self))), self._shape)


def store_runs(snapshots: Snapshots, times: np.ndarray | None) -> tuple[RunStore, FieldLayout]:
    """Two passes over the runs. A cell that is solid in only some runs takes its mean over the others."""
    shape = len(snapshots.fields), len(snapshots.domain.points)
    low, high = np.full(shape, np.nan), np.full(shape, np.nan)
    count, total = np.zeros(shape), np.zeros(shape)
    for index in range(len(snapshots)):
        run = snapshots.read_run(index)
        low, high = np.fmin(low, np.fmin.reduce(run)), np.fmax(high, np.fmax.reduce(run))
        count += np.isfinite(run).sum(0)
        total += np.nansum(run, 0, dtype=float)
    solid = count == 0
    if solid.all(-1).any():
        empty = snapshots.fields[solid.all(-1).argmax()]
        raise InputError(f"{snapshots.source}: field '{empty}' has no values. Leave it out with data.fields.")
    mean = (total / np.maximum(count, 1)).astype("f4")
    centre = np.nan_to_num((low + high) / 2).astype("f4").ravel()
    step = np.maximum(np.nan_to_num(high - low) / (2 * LEVELS), 1e-36).astype("f4").ravel()

    knots = np.zeros(1) if times is None else times
    present = np.stack([within(_reach(snapshots.times_of(index)), knots) for index in range(len(snapshots))])
    squares = np.zeros(shape[0])

    def quantised(index: int) -> np.ndarray:
        run = snapshots.read_run(index)
        run = np.where(np.isnan(run), mean, run)
        squares[:] += np.square(run - mean, dtype=float).sum((0, 2))
        frames = _resample(run.reshape(len(run), -1), snapshots.times_of(index), knots)
        return np.rint((frames - centre) / step).clip(-LEVELS, LEVELS).astype("i2")

    tensors = map(torch.from_numpy, (centre, step, present))
    store = _temporary(map(quantised, range(len(snapshots))), *tensors)
    spread = np.sqrt(squares / count.sum(-1))
    spread = np.where(spread > 0, spread, 1.0)
    return store, FieldLayout(snapshots.fields, snapshots.domain, times, spread, solid, dict(snapshots.units))


def common_times(snapshots: Snapshots) -> np.ndarray | None:
    """The runs' times or, where each run has its own, as many as the longest has, spread like theirs."""
    if snapshots.times is None:
        return None
    times, longest = np.sort(np.concatenate(snapshots.times)), max(snapshots.times, key=len)
    steps = np.diff(longest) if len(longest) > 1 else np.zeros(1)
    step = steps[(np.searchsorted(longest, times[:-1], "right") - 1).clip(0, len(steps) - 1)]
    edges = np.flatnonzero(np.r_[True, np.diff(times) > SAME_TIME * step, True])
    medians = times[(edges[:-1] + edges[1:] - 1) // 2]
    if len(longest) <= len(medians) <= 2 * len(longest):
        return medians
    return np.quantile(np.unique(times), np.linspace(0, 1, len(longest)))


def _reach(times: np.ndarray) -> np.ndarray:
    """The first and last time that a run speaks for."""
    ends = times[[0, -1]]
    return ends + SAME_TIME * (ends - times[[1, -2]]) if len(times) > 1 else ends


def _resample(run: np.ndarray, times: np.ndarray, knots: np.ndarray) -> np.ndarray:
    if np.array_equal(times, knots):
        return run
    indices, weights = lagrange_weights(times, knots.clip(*_reach(times)))
    return np.stack(
        [weight.astype("f4") @ run[index] for index, weight in zip(indices, weights, strict=True)]
    )


def _temporary(runs: Iterable[np.ndarray], centre: Tensor, step: Tensor, present: Tensor) -> RunStore:
    folder = tempfile.TemporaryDirectory(prefix="latentda-", ignore_cleanup_errors=True)
    path = Path(folder.name, "runs.npy")
    store = RunStore(path, centre, step, present, _write(path, runs, (*present.shape, len(centre))))
    weakref.finalize(store, folder.cleanup)
    return store


def _write(path: Path, runs: Iterable[np.ndarray], shape: tuple[int, ...]) -> Tensor:
    """A run at a time. Returns the checksums."""
    checksums = []
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<i2", "fortran_order": False, "shape": shape})
        for run in runs:
            run = np.ascontiguousarray(run, "<i2")
            file.write(run.data)
            checksums.append(_checksums(run))
    return torch.tensor(checksums)


def _checksums(frames: np.ndarray) -> list[int]:
    return [zlib.crc32(frame) for frame in frames.reshape(-1, frames.shape[-1])]
