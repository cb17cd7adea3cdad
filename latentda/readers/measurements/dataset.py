"""Measurements in the snapshot layout: fields, series and numbers, with NaN where nothing was measured."""

import os
from pathlib import Path

import numpy as np
import xarray as xr

from latentda.core.errors import InputError
from latentda.core.observations import Observations, Readings
from latentda.readers.fields.layout import Layout
from latentda.readers.fields.netcdf import open_dataset
from latentda.readers.names import find_uncertainties
from latentda.readers.settings import DataSettings


def from_dataset(
    source: str | os.PathLike[str] | xr.Dataset, dimensions: dict[str, str] | None
) -> Observations:
    settings = DataSettings(dimensions=dimensions)
    if isinstance(source, xr.Dataset):
        return _observations(Layout(source, "the dataset", settings, observed=True))
    dataset, release = open_dataset(Path(source).expanduser(), settings)
    try:
        return _observations(Layout(dataset, str(source), settings, release, observed=True))
    finally:
        release()


def _observations(layout: Layout) -> Observations:
    names, named = [*layout.fields, *layout.series, *layout.numbers], layout.named_values()
    uncertainties = find_uncertainties(names)
    outputs = tuple(name for name in names if name not in uncertainties.values())
    value_columns = [names.index(name) for name in outputs]
    noise_columns = np.array(
        [names.index(uncertainties[name]) if name in uncertainties else -1 for name in outputs]
    )

    # Rows that no case observes are dropped in a first pass, so that sparse fields take little memory.
    seen: dict[bytes, np.ndarray] = {}
    for index in range(len(layout.cases)):
        clock = layout.times_of(index).tobytes()
        seen[clock] = seen.get(clock, False) | ~np.isnan(_rows(layout, named, index)[:, value_columns]).all(
            -1
        )
    shared, readings = {}, []
    for index, case in enumerate(layout.cases):
        clock = layout.times_of(index).tobytes()
        if clock not in shared:
            shared[clock] = _coordinates(layout, layout.times_of(index), np.flatnonzero(seen[clock]))
        rows = _rows(layout, named, index)[seen[clock]]
        noise = np.where(noise_columns < 0, np.nan, rows[:, noise_columns]) if uncertainties else None
        if np.isinf(rows).any() or (noise is not None and (noise < 0).any()):
            raise InputError(
                f"{layout.source}, case {case}: a value is infinite or an uncertainty is negative. "
                "Write NaN where nothing was measured."
            )
        readings.append(Readings(case, *shared[clock], rows[:, value_columns], noise))
    return Observations(outputs, tuple(readings), units=layout.units(), source=layout.source)


def _rows(layout: Layout, named: list[np.ndarray], index: int) -> np.ndarray:
    """A case as (row, output): fields at each time and point, series at each time, then numbers."""
    frames, fields = len(layout.times_of(index)), len(layout.fields)
    placed, timed = frames * len(layout.placement.order), fields + len(layout.series)
    rows = np.full((placed + frames + 1, timed + len(layout.numbers)), np.nan)
    if fields:
        rows[:placed, :fields] = layout.read(index, "f8").transpose(0, 2, 1).reshape(placed, fields)
    if named and frames:
        series, numbers = np.split(named[index], [len(layout.series)], axis=1)
        rows[placed:-1, fields:timed], rows[-1, timed:] = series, numbers[0]
        _match_uncertainties(layout, rows[placed:-1], rows[-1])
    return rows


def _match_uncertainties(layout: Layout, series_rows: np.ndarray, number_row: np.ndarray) -> None:
    """Move an uncertainty that has one value for a whole series to the rows of that series."""
    names = [*layout.fields, *layout.series, *layout.numbers]
    for name, uncertainty in find_uncertainties([*layout.series, *layout.numbers]).items():
        if name in layout.series and uncertainty in layout.numbers:
            column = names.index(uncertainty)
            series_rows[:, column], number_row[column] = number_row[column], np.nan


def _coordinates(layout: Layout, times: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray | None, np.ndarray]:
    """The times and positions of some of a case's `_rows`."""
    points = layout.placement.domain.points
    placed = rows < len(times) * len(points)
    frame, point = np.divmod(rows[placed], max(len(points), 1))
    positions = np.full((len(rows), len(layout.axes)), np.nan)
    positions[placed] = points[point]
    frames = np.concatenate([frame, rows[~placed] - len(times) * len(points)])
    return None if layout.steady else np.append(times, np.nan)[frames], positions
