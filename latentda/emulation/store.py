"""Simulation runs on disk as 16-bit integers, read a piece at a time."""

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

LEVELS = 32767


@dataclass(eq=False)
class RunStore:
    """A NumPy file of (run, frame, value), each scaled value in steps of 1/65534 of its own range."""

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
        return temporary_store(
            (self.integers(run) for run in runs), self.centre, self.step, self.present[runs]
        )

    def write(self, path: Path) -> None:
        _write(path, map(self.integers, range(len(self))), self._shape)


def temporary_store(runs: Iterable[np.ndarray], centre: Tensor, step: Tensor, present: Tensor) -> RunStore:
    """Of `runs` of integers (frame, value), in a file that is removed along with the store."""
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
