"""What later commands need of a calibration: samples of every parameter, stored as plain arrays."""

import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from latentda.core.errors import InputError
from latentda.core.parameters import ParameterSpace
from latentda.core.writing import atomic
from latentda.emulation.folder import digest_of
from latentda.inference.laplace import SAMPLES
from latentda.workflows.settings import CalibrationSettings
from latentda.workflows.traces import Trace, from_arrays, to_arrays

FILE_NAME = "posterior.npz"
FORMAT_VERSION = 2
"""Format 1 had no traces."""


@dataclass(frozen=True, eq=False)
class Posterior:
    cases: tuple[str, ...]
    parameters: tuple[str, ...]
    """The estimated ones, then the known ones, whose samples are all equal."""
    estimate: np.ndarray  # (case, parameter)
    samples: np.ndarray  # (case, sample, parameter)
    level: float
    status: tuple[str, ...]
    """Of each case: `ok`, or all that is wrong with it."""
    model_path: str = ""
    model_digest: str = ""
    traces: tuple[Trace | None, ...] = ()
    """Of each case's readings, for forecasts to be conditioned on."""

    @classmethod
    def certain(
        cls, space: ParameterSpace, values: Mapping[str, ArrayLike], cases: Sequence[str] | None = None
    ) -> "Posterior":
        """Of parameters that are given, so that a forecast's interval is the surrogate's error alone."""
        count = len(space.to_unit(values))
        points = np.stack([np.resize(np.asarray(values[name], float), count) for name in space.names], -1)
        labels = tuple(map(str, range(count) if cases is None else cases))
        samples = np.broadcast_to(points[:, None], (count, SAMPLES, len(space.names)))
        return cls(labels, space.names, points, samples, CalibrationSettings.level, ("ok",) * count)

    def remarks(self) -> list[str]:
        flagged = [
            (case, status) for case, status in zip(self.cases, self.status, strict=True) if status != "ok"
        ]
        lines = [f"The calibration of case {case} is flagged: {status}." for case, status in flagged[:5]]
        return lines + [f"So are {len(flagged) - 5} more."] * (len(flagged) > 5)

    def draw(self, count: int, seed: int = 0) -> dict[str, np.ndarray]:
        """Distinct samples, from each case in turn."""
        each = [
            np.random.default_rng(seed).permutation(np.unique(samples, axis=0)) for samples in self.samples
        ]
        if not 0 < count <= (most := len(each) * min(map(len, each))):
            raise InputError(f"cases is {count}, but the calibration has from 1 to {most} samples to draw.")
        drawn = [each[index % len(each)][index // len(each)] for index in range(count)]
        return dict(zip(self.parameters, np.transpose(drawn), strict=True))

    def save(self, folder: Path, model_path: str) -> None:
        arrays: dict[str, Any] = {name: member for name, member in vars(self).items() if name != "traces"}
        arrays |= to_arrays(self.traces) | {
            "model_path": str(Path(model_path).absolute()),
            "model_digest": digest_of(model_path),
            "format_version": FORMAT_VERSION,
        }
        with atomic(folder / FILE_NAME) as scratch:
            np.savez(scratch, allow_pickle=False, **arrays)


def load_posterior(folder: str | Path) -> Posterior:
    """From the `out` folder of `latentda calibrate`."""
    if not (path := Path(folder) / FILE_NAME).is_file():
        raise InputError(f"{folder} has no {FILE_NAME}. Give the out= folder of `latentda calibrate`.")
    try:
        with np.load(path) as file:
            stored = dict(file)
        if stored["format_version"] <= FORMAT_VERSION:
            names = tuple(stored["cases"].tolist()), tuple(stored["parameters"].tolist())
            return Posterior(
                *names,
                stored["estimate"],
                stored["samples"],
                float(stored["level"]),
                tuple(stored["status"].tolist()),
                str(stored["model_path"]),
                str(stored["model_digest"]),
                from_arrays(stored),
            )
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is damaged ({error}). Calibrate again.") from error
    raise InputError(f"{path} was written by a newer latentda. Upgrade latentda.")
