"""What the columns of a table of measurements hold."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from latentda.core.errors import InputError
from latentda.readers.measurements.logger import Sensor, logger_columns
from latentda.readers.names import find_uncertainties, key, split_unit
from latentda.readers.tables.columns import Table, shows_decimal_comma
from latentda.readers.tables.labelled import label_header, spread_by_label

BELOW = r"^\s*'?(?:<=?|≤)\s*(?=[-+−.,\d])"


class Column(NamedTuple):
    header: str
    output: str
    sensor: str
    """Empty unless the header names one, as a logger's does."""
    values: np.ndarray
    noise_header: str | None
    noise_std: np.ndarray
    below: np.ndarray
    """Where the value is a detection limit."""


@dataclass(frozen=True, eq=False)
class MeasuredTable:
    """A table, with the headers of its coordinates and the numbers of its other columns."""

    table: Table
    case: str | None
    time: str | None
    sensor: str | None
    axes: list[str]
    columns: list[Column]
    unreadable: dict[str, str]
    """As in `Observations`."""

    def units(self) -> dict[str, str]:
        """The unit of each output and coordinate, from the headers of the columns that hold it."""
        quantities = {h: c.output for c in self.columns for h in (c.header, c.noise_header) if h}
        quantities |= dict(zip(self.axes, "xyz", strict=False)) | ({self.time: "time"} if self.time else {})
        units: dict[str, str] = {}
        for header, quantity in quantities.items():
            if (unit := split_unit(header)[1]) and units.setdefault(quantity, unit) != unit:
                raise InputError(
                    f"{self.table.source}: '{header}' is in {unit}, but another column of {quantity} is in "
                    f"{units[quantity]}. Use one unit."
                )
        return units


def sort_columns(
    table: Table, sensors: dict[str, Sensor], field: str | None, not_axes: Collection[str]
) -> MeasuredTable:
    """`sensors` are those of a table of positions, and `field` is what they measure if nothing else says."""
    case, time, sensor = table.role("case"), table.role("time"), table.role("sensor")
    axes = [header for header in table.axes() if key(header) not in not_axes]
    headers = [header for header in table.headers if header not in (case, time, sensor)]
    if set(headers) - {*axes, *find_uncertainties(headers).values()}:
        headers = [header for header in headers if header not in axes]
    else:  # with nothing else for them to place, x and y are what was measured
        axes = []
    label = None if axes or sensors else label_header(table)
    not_readings = {label, *find_uncertainties(headers).values()}
    table, limits = _without_signs(table, [header for header in headers if header not in not_readings])
    if label:
        cases = table.labels(case, required=False)[1] if case else np.zeros(len(table.lines), int)
        table, headers = spread_by_label(table, label, headers, cases) or (table, headers)
        # Each label's column keeps the rows of the one that was spread.
        if spread := [below for header, below in limits.items() if header not in headers and below.any()]:
            limits = dict.fromkeys(headers, spread[0]) | limits

    uncertainties = find_uncertainties(headers)
    noise_headers = set(uncertainties.values())
    meanings = {header: ("", split_unit(header)[0]) for header in headers if header not in noise_headers}
    if sensors and not sensor:
        meanings |= logger_columns(table, list(meanings), sensors, field)
    columns, unreadable = [], {}
    for header, (name, output) in meanings.items():
        try:
            noise = uncertainties.get(header)
            values = table.numbers(header)
            below = limits.get(header, False) & ~np.isnan(values)
            columns.append(Column(header, output, name, values, noise, _noise(table, noise), below))
        except InputError as error:
            unreadable[output] = str(error)
    columns = [column for column in columns if column.output not in unreadable]
    return MeasuredTable(table, case, time, sensor, axes, columns, unreadable)


def _without_signs(table: Table, headers: list[str]) -> tuple[Table, dict[str, np.ndarray]]:
    """The table with 0.01 for <0.01, and for each of `headers` the rows that were written so."""
    limits = {header: np.zeros(len(table.lines), bool) for header in headers}
    for header in headers:
        cells = table.cells[header]
        if cells.ndim > 1 or cells.dtype.kind in "fiu":
            continue
        text = cells.astype(object).map(str)
        limits[header] = below = text.str.match(BELOW).to_numpy(bool)
        if below.any():
            bare = text.str.replace(BELOW, "", regex=True)
            table = replace(
                table,
                cells=table.cells.assign(**{header: cells.astype(object).mask(below, bare)}),
                decimal_comma=table.decimal_comma or any(map(shows_decimal_comma, bare[below].unique())),
            )
    return table, limits


def _noise(table: Table, header: str | None) -> np.ndarray:
    if header is None:
        return np.full(len(table.lines), np.nan)
    noise = table.numbers(header)
    if (noise < 0).any():
        raise table.error(
            (noise < 0).argmax(), header, "negative. Give a standard deviation of zero or more."
        )
    return noise
