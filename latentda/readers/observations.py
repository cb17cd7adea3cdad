"""Measurements from tables or from datasets in the snapshot layout, in one file or several."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, TypeGuard

import numpy as np
import pandas as pd

from latentda.core.errors import InputError, abridged
from latentda.core.noise import NoiseLaw, NoiseStd, Tolerance, check_noise_std
from latentda.core.observations import NoiseCorrelation, Observations
from latentda.readers.files import expand_pattern
from latentda.readers.measurements.merging import merge, named_apart, renamed
from latentda.readers.measurements.table import from_table
from latentda.readers.names import DATASET_SUFFIXES
from latentda.readers.tables.parsing import TableSource

if TYPE_CHECKING:
    import xarray as xr

ObservationSource: TypeAlias = "TableSource | xr.Dataset | Sequence[TableSource] | Mapping[str, TableSource]"


def read_observations(
    source: ObservationSource,
    noise_std: NoiseStd = None,
    *,
    positions: TableSource | None = None,
    field: str | None = None,
    dimensions: dict[str, str] | None = None,
    correlation_length: float = 0.0,
    correlation_duration: float = 0.0,
    distribution: str = "normal",
    trials: int | None = None,
    tolerance: Tolerance | None = None,
) -> Observations:
    """Read a table of measurements, or outputs in the snapshot layout.

    Several files are given as a pattern, a list, or a mapping from each output's name to its file.
    `positions` is a table of sensors, for a source that only names them. `field` is what a logger's columns
    measure, where they do not say. `dimensions` is as in `DataSettings`. With `distribution`
    "lognormal", `noise_std` is that of the logarithm; "poisson" and "binomial" counts need none.
    """
    check_noise_std(noise_std)
    read = partial(_read_all, source, positions, field, dimensions)
    correlation = NoiseCorrelation(correlation_length, correlation_duration)
    law = NoiseLaw(distribution.lower().replace("-", "").replace("_", ""), trials)
    return replace(
        read(()),
        noise_std=noise_std,
        correlation=correlation,
        law=law,
        tolerance=tolerance or {},
        read_again=read,
    )


def _read_all(
    source: ObservationSource,
    positions: TableSource | None,
    field: str | None,
    dimensions: dict[str, str] | None,
    not_axes: Collection[str],
) -> Observations:
    def read(one: TableSource | xr.Dataset) -> Observations:
        return _read_one(one, positions, field, dimensions, not_axes)

    if isinstance(source, pd.DataFrame) or _is_dataset(source):
        parts = [read(source)]
    elif isinstance(source, Mapping):
        parts = [renamed(read(one), str(name)) for name, one in source.items()]
    else:
        items = _listed(source)
        stems = [
            str(index) if isinstance(one, pd.DataFrame) else Path(one).stem for index, one in enumerate(items)
        ]
        parts = named_apart([read(one) for one in items], stems)
    if not parts:
        raise InputError("No measurements were given. Name at least one file.")
    return parts[0] if len(parts) == 1 else merge(parts, abridged((part.source for part in parts), 3))


def _is_dataset(source: object) -> TypeGuard[xr.Dataset]:
    """Asked without importing xarray, which is slow to load and which a table does not need."""
    return hasattr(source, "data_vars")


def _listed(source: object) -> list[TableSource]:
    """The data frames and files that a path, a pattern or a list of them stands for."""
    if isinstance(source, str | os.PathLike):
        return list(expand_pattern(os.fspath(source)))
    if isinstance(source, pd.DataFrame):
        return [source]
    if isinstance(source, Sequence):
        return [one for item in source for one in _listed(item)]
    raise InputError(f"Measurements are a file, a data frame or a dataset, not a {type(source).__name__}.")


def _read_one(
    source: TableSource | xr.Dataset,
    positions: TableSource | None,
    field: str | None,
    dimensions: dict[str, str] | None,
    not_axes: Collection[str],
) -> Observations:
    is_path = isinstance(source, str | os.PathLike)
    if _is_dataset(source) or (is_path and Path(str(source)).suffix.lower() in DATASET_SUFFIXES):
        from latentda.readers.measurements.dataset import from_dataset

        observations = from_dataset(source, dimensions)
    else:
        observations = from_table(source, positions, field, not_axes)
    if all(np.isnan(readings.values).all() for readings in observations.readings):
        nothing = f"{observations.source} holds no usable observation. Give at least one measured value."
        raise InputError(next(iter(observations.unreadable.values()), nothing))
    return observations
