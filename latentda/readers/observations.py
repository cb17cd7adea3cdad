"""Measurements from a table or from fields in the snapshot layout."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from latentda.core.errors import InputError
from latentda.core.observations import NoiseCorrelation, NoiseStd, Observations, Readings, check_noise_std
from latentda.readers.names import DATASET_SUFFIXES, key, natural_order, split_unit
from latentda.readers.tables.columns import Table
from latentda.readers.tables.logger import locate_sensors, logger_columns
from latentda.readers.tables.parameters import positions_in
from latentda.readers.tables.parsing import TableSource, read_table

if TYPE_CHECKING:
    import xarray as xr

_UNCERTAINTY = "(?:std|stdev|sd|sigma|σ|err|error|unc|uncertainty|noise_std)"


def read_observations(
    source: TableSource | xr.Dataset,
    noise_std: NoiseStd = None,
    *,
    positions: TableSource | None = None,
    field: str | None = None,
    dimensions: dict[str, str] | None = None,
    correlation_length: float = 0.0,
    correlation_duration: float = 0.0,
) -> Observations:
    """Read a table of measurements, or fields in the snapshot layout.

    `positions` is a table of sensors, for a source that only names them. `field` is what a logger's columns
    measure, where they do not say. `dimensions` is as in `DataSettings`.
    """
    check_noise_std(noise_std)
    is_path = isinstance(source, str | os.PathLike)
    if isinstance(source, pd.DataFrame) or (
        is_path and Path(str(source)).suffix.lower() not in DATASET_SUFFIXES
    ):
        observations = _from_table(source, positions, field)
    else:
        observations = _from_fields(source, dimensions)
    if all(np.isnan(readings.values).all() for readings in observations.readings):
        nothing = f"{observations.source} holds no usable observation. Give at least one measured value."
        raise InputError(next(iter(observations.unreadable.values()), nothing))
    correlation = NoiseCorrelation(correlation_length, correlation_duration)
    return replace(observations, noise_std=noise_std, correlation=correlation)


def _uncertainties(names: Collection[str]) -> dict[str, str]:
    """For each field that has one, the name of its uncertainty: u_std or sigma_u for u."""
    by_key = {key(name): name for name in names}
    found = {}
    for name in names:
        match = re.fullmatch(rf"(.+?)[_.]{_UNCERTAINTY}|{_UNCERTAINTY}[_.](.+)", key(name))
        if match and (field := by_key.get(match[1] or match[2])):
            found[field] = name
    return found


def _measured(table: Table, header: str, uncertainty: str | None) -> np.ndarray:
    """A column's values and their uncertainties, as (2, row)."""
    values = table.numbers(header)
    noise = table.numbers(uncertainty) if uncertainty else np.full(len(values), np.nan)
    if uncertainty and (noise < 0).any():
        raise table.error(
            (noise < 0).argmax(), uncertainty, "negative. Give a standard deviation of zero or more."
        )
    return np.stack([values, noise])


def _from_table(source: TableSource, positions: TableSource | None, field: str | None) -> Observations:
    table = read_table(source)
    case, time, sensor = table.role("case"), table.role("time"), table.role("sensor")
    if not table.axes() and positions is None:
        raise table.lacks(
            "x column", "Add x and y, or give observations.positions=, a table of sensor, x and y."
        )
    headers = [header for header in table.headers if header not in (case, time, sensor, *table.axes())]
    uncertainties = _uncertainties(headers)
    headers = [header for header in headers if header not in uncertainties.values()]

    # A long table is read as a logger with one nameless sensor.
    located = {} if positions is None or table.axes() else locate_sensors(positions)
    if located and not sensor:
        columns = logger_columns(table, headers, located, field)
    else:
        columns = {header: ("", split_unit(header)[0]) for header in headers}
    data, unreadable = {}, {}
    for header, (_, name) in columns.items():
        try:
            data[header] = _measured(table, header, uncertainties.get(header))
        except InputError as error:
            unreadable[name] = str(error)
    data = {header: pair for header, pair in data.items() if columns[header][1] not in unreadable}
    fields = tuple(dict.fromkeys(columns[header][1] for header in data))
    names = {name: i for i, name in enumerate(dict.fromkeys(columns[header][0] for header in data))}
    values = np.full((2, len(table.lines), len(names), len(fields)), np.nan)
    for header, pair in data.items():
        values[:, :, names[columns[header][0]], fields.index(columns[header][1])] = pair
    used = ~np.isnan(values[0]).all((1, 2))

    times = table.numbers(time, used) if time else np.zeros(len(used))
    labels, codes = table.labels(case, used) if case else (np.array(["0"]), np.zeros(len(used), int))
    rows = np.repeat(np.arange(len(used)), len(names))
    if sensor:
        sensor_names, sensor_codes = table.labels(sensor, used & bool(located))
    else:
        sensor_names, sensor_codes = np.array(list(names), object), np.tile(np.arange(len(names)), len(used))
    if not data:
        return Observations((), (), unreadable=unreadable, source=table.source)
    if located:
        for code, name in enumerate(sensor_names):
            if sensor and name and key(name) not in located:
                raise table.error(
                    (sensor_codes == code).argmax(), sensor, f"add '{name}' to the table of positions."
                )
        nowhere = next(iter(located.values())).position * np.nan
        places = np.array([located[key(n)].position if n else nowhere for n in sensor_names])[sensor_codes]
    else:
        places = positions_in(table, used)

    # One order whatever the file's, so that shuffled rows give the same result.
    order = np.lexsort([*places.T, times[rows], codes[rows]])
    order = order[(np.isfinite(places).all(-1) & np.isfinite(times[rows]))[order]]
    edges = np.searchsorted(codes[rows[order]], np.arange(len(labels) + 1))
    if case and (empty := (np.diff(edges) == 0) & (labels != "")).any():
        raise table.error(empty[codes].argmax(), case, "this case has no reading. Add one or remove it.")
    (measured, noise), lines = values.reshape(2, -1, len(fields)), table.lines
    readings = [
        Readings(
            case=str(label),
            times=times[rows[chosen]] if time else None,
            positions=places[chosen],
            values=measured[chosen],
            noise_std=noise[chosen] if uncertainties else None,
            sensors=sensor_names[sensor_codes[chosen]] if sensor or located else None,
            lines=lines[rows[chosen]],
        )
        for label, chosen in zip(labels, np.split(order, edges[1:-1]), strict=True)
        if label
    ]
    readings.sort(key=lambda one: natural_order(one.case))
    named = {header: columns[header][1] for header in data} | dict(zip(table.axes(), "xyz", strict=False))
    named |= {uncertainties[header]: named[header] for header in data if header in uncertainties}
    units = _stated_units(named | ({time: "time"} if time else {}), table.source)
    unexplained: dict[str, str] = {}
    if not case:
        sites = np.column_stack([times, *([sensor_codes] if sensor else []), *([] if located else [places])])
        spare = [header for header in headers if not columns.get(header, ("",))[0]]
        unexplained = _possible_cases(table, spare, sites, used)
    return Observations(
        fields,
        tuple(readings),
        unreadable=unreadable,
        unexplained=unexplained,
        units=units,
        source=table.source,
    )


def _possible_cases(table: Table, headers: list[str], sites: np.ndarray, used: np.ndarray) -> dict[str, str]:
    """The columns that sort repeated readings of the same `sites` (row, coordinate) into a few whole sets."""
    places = pd.DataFrame(sites[used])
    if places.duplicated().mean() < 1 / 3:
        return {}
    found = {}
    for index, header in enumerate(table.cells.columns):
        if header not in headers:
            continue
        codes, labels = pd.factorize(table.cells.iloc[used, index])
        if 1 < len(labels) <= len(places) / 2 and not places.assign(label=codes).duplicated().any():
            found[split_unit(header)[0]] = (
                f"{table.source} repeats its sensors and times for each value of '{header}'. Rename that "
                "column to 'case' to calibrate each on its own, or remove it if all measure one experiment."
            )
    return found


def _stated_units(quantities: dict[str, str], source: str) -> dict[str, str]:
    """The unit of each quantity, from the headers of the columns that hold it."""
    units: dict[str, str] = {}
    for header, quantity in quantities.items():
        if (unit := split_unit(header)[1]) and units.setdefault(quantity, unit) != unit:
            raise InputError(
                f"{source}: '{header}' is in {unit}, but another column of {quantity} is in "
                f"{units[quantity]}. Use one unit."
            )
    return units


def _from_fields(
    source: str | os.PathLike[str] | xr.Dataset, dimensions: dict[str, str] | None
) -> Observations:
    from latentda.readers.fields.layout import Layout  # these import xarray, which a table does not need
    from latentda.readers.fields.netcdf import open_dataset
    from latentda.readers.settings import DataSettings

    settings = DataSettings(dimensions=dimensions)
    if isinstance(source, str | os.PathLike):
        dataset, release = open_dataset(Path(source).expanduser(), settings)
        layout = Layout(dataset, str(source), settings, release, observed=True)
    else:
        layout = Layout(source, "the dataset", settings, observed=True)
    names, points = list(layout.fields), layout.placement.domain.points
    uncertainties = _uncertainties(names)
    fields = tuple(name for name in names if name not in uncertainties.values())
    value_columns = [names.index(name) for name in fields]
    noise_columns = [names.index(uncertainties[name]) if name in uncertainties else -1 for name in fields]

    def rows_of(index: int) -> np.ndarray:
        return layout.read(index, "f8").transpose(0, 2, 1).reshape(-1, len(names))

    # Rows that no case observes are dropped in a first pass, so that sparse fields take little memory.
    seen: dict[bytes, np.ndarray] = {}
    for index in range(len(layout.cases)):
        times = layout.times_of(index)
        seen[times.tobytes()] = seen.get(times.tobytes(), False) | ~np.isnan(rows_of(index)).all(-1)
    shared, readings = {}, []
    for index, case in enumerate(layout.cases):
        times = layout.times_of(index)
        if times.tobytes() not in shared:
            frame, point = np.divmod(np.flatnonzero(seen[times.tobytes()]), len(points))
            shared[times.tobytes()] = None if layout.steady else times[frame], points[point]
        rows = rows_of(index)[seen[times.tobytes()]]
        noise = (
            np.where(np.array(noise_columns) < 0, np.nan, rows[:, noise_columns]) if uncertainties else None
        )
        if np.isinf(rows).any() or (noise is not None and (noise < 0).any()):
            raise InputError(
                f"{layout.source}, case {case}: a value is infinite or an uncertainty is negative. "
                "Write NaN where nothing was measured."
            )
        readings.append(Readings(case, *shared[times.tobytes()], rows[:, value_columns], noise))
    return Observations(fields, tuple(readings), units=layout.units(), source=layout.source)
