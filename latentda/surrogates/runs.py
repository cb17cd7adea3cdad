"""Simulation runs on disk as 16-bit integers, resampled to common times and read a piece at a time."""

import tempfile
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from latentda.core.errors import InputError
from latentda.core.layout import FieldLayout, lagrange_weights, within
from latentda.core.snapshots import Snapshots

LEVELS = 32767


@dataclass(frozen=True, eq=False)
class RunStore:
    """A NumPy file of (run, frame, value), each value in steps of 1/65534 of its own range."""

    path: Path
    centre: Tensor  # (value,)
    step: Tensor  # (value,)
    present: Tensor  # (run, frame): false past the ends of a short run

    def __len__(self) -> int:
        return len(self.present)

    def integers(self, runs: int | np.ndarray, frames: slice | np.ndarray = slice(None)) -> np.ndarray:
        # Mapped afresh for each read, so that what was read does not stay in this process's memory.
        return np.array(np.load(self.path, mmap_mode="r")[runs, frames])

    def read(self, runs: int | np.ndarray, frames: slice | np.ndarray = slice(None)) -> Tensor:
        """Frames (frame, value) of one run, or of paired `runs` and `frames`."""
        return torch.addcmul(self.centre, torch.from_numpy(self.integers(runs, frames)).float(), self.step)

    def select(self, runs: np.ndarray) -> "RunStore":
        if np.array_equal(runs, np.arange(len(self))):
            return self
        return _temporary((self.integers(run) for run in runs), self.centre, self.step, self.present[runs])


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
    present = np.stack([within(snapshots.times_of(index), knots) for index in range(len(snapshots))])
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
    times, longest = snapshots.all_times(), max(map(len, snapshots.times))
    return times if len(times) <= 2 * longest else np.quantile(times, np.linspace(0, 1, longest))


def _resample(run: np.ndarray, times: np.ndarray, knots: np.ndarray) -> np.ndarray:
    if np.array_equal(times, knots):
        return run
    indices, weights = lagrange_weights(times, knots.clip(times[0], times[-1]))
    return np.stack(
        [weight.astype("f4") @ run[index] for index, weight in zip(indices, weights, strict=True)]
    )


def _temporary(runs: Iterable[np.ndarray], centre: Tensor, step: Tensor, present: Tensor) -> RunStore:
    with tempfile.NamedTemporaryFile(prefix="latentda-", suffix=".npy", delete=False) as file:
        store = RunStore(Path(file.name), centre, step, present)
        weakref.finalize(store, store.path.unlink, missing_ok=True)
        header = {"descr": "<i2", "fortran_order": False, "shape": (*present.shape, len(centre))}
        np.lib.format.write_array_header_1_0(file, header)
        for run in runs:
            file.write(run.astype("<i2", copy=False).tobytes())
    return store
