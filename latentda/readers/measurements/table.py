"""Measurements in a table: a row per reading, or a logger's column per sensor."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from latentda.core.observations import Observations, Readings
from latentda.readers.measurements.columns import MeasuredTable, sort_columns
from latentda.readers.measurements.logger import Sensor, locate_sensors
from latentda.readers.names import key, natural_order, split_unit
from latentda.readers.tables.parsing import TableSource, read_table

REPEATED_SHARE = 1 / 3
"""With fewer of its rows repeated, a table is not several experiments with one set of sensors."""


def from_table(
    source: TableSource, positions: TableSource | None, field: str | None, not_axes: Collection[str]
) -> Observations:
    """Columns whose key is in `not_axes` hold values, although they are named like a position."""
    table = read_table(source)
    sensors = {} if positions is None or table.axes() else locate_sensors(positions)
    measured = sort_columns(table, sensors, field, not_axes)
    if not measured.columns:
        return Observations((), (), unreadable=measured.unreadable, source=table.source)
    outputs = tuple(dict.fromkeys(column.output for column in measured.columns))
    sheet = _Sheet(measured, outputs, sensors)
    return Observations(
        outputs,
        sheet.readings(),
        unreadable=measured.unreadable,
        unexplained={} if measured.case else sheet.possible_cases(),
        units=measured.units(),
        source=table.source,
        may_give_parameters=True,
    )


class _Sheet:
    """A row for each line of the table and each sensor that its headers name.

    Columns that name no sensor count as those of one more, which has no name.
    """

    def __init__(self, measured: MeasuredTable, outputs: tuple[str, ...], sensors: dict[str, Sensor]) -> None:
        self.measured, self.table = measured, measured.table
        slots = {name: slot for slot, name in enumerate(dict.fromkeys(c.sensor for c in measured.columns))}
        column_of, count = {name: index for index, name in enumerate(outputs)}, len(self.table.lines)
        cells = np.full((3, count, len(slots), len(outputs)), np.nan)
        for column in measured.columns:
            cells[:, :, slots[column.sensor], column_of[column.output]] = (
                column.values,
                column.noise_std,
                column.below,
            )
        self.values, self.noise_std, below = cells.reshape(3, -1, len(outputs))
        self.below = below == 1 if (below == 1).any() else None
        self.line = np.repeat(np.arange(count), len(slots))
        self.held = ~np.isnan(cells[0]).all(1)
        """(line, output): where there is a value."""

        self.times = self._coordinates([measured.time] if measured.time else [])[self.line]
        if measured.sensor:
            self.sensor_names, self.sensor = self.table.labels(measured.sensor, required=False)
        else:
            self.sensor_names, self.sensor = (
                np.array(list(slots), object),
                np.tile(np.arange(len(slots)), count),
            )
        self.is_logger = bool(sensors)
        self.positions = self._look_up(sensors) if sensors else self._coordinates(measured.axes)

    def readings(self) -> tuple[Readings, ...]:
        labels, case = self._cases()
        # One order whatever the file's, so that shuffled rows give the same result.
        order = np.lexsort([*self.positions.T, *self.times.T, case])
        order = order[self._is_reading()[order]]
        edges = np.searchsorted(case[order], np.arange(len(labels) + 1))
        if self.measured.case and (empty := (np.diff(edges) == 0) & (labels != "")).any():
            line = self.line[empty[case].argmax()]
            raise self.table.error(
                line, self.measured.case, "this case has no reading. Add one or remove it."
            )
        has_noise, lines = any(column.noise_header for column in self.measured.columns), self.table.lines
        readings = [
            Readings(
                case=str(label),
                times=self.times[rows, 0] if self.measured.time else None,
                positions=self.positions[rows],
                values=self.values[rows],
                noise_std=self.noise_std[rows] if has_noise else None,
                sensors=self.sensor_names[self.sensor[rows]]
                if self.measured.sensor or self.is_logger
                else None,
                lines=lines[self.line[rows]],
                below=None if self.below is None else self.below[rows],
            )
            for label, rows in zip(labels, np.split(order, edges[1:-1]), strict=True)
            if label
        ]
        return tuple(sorted(readings, key=lambda one: natural_order(one.case)))

    def possible_cases(self) -> dict[str, str]:
        """The columns that sort repeated readings at the same times and places into a few whole sets."""
        used = self.held.any(1)
        first = np.searchsorted(self.line, np.flatnonzero(used))
        sites = pd.DataFrame(np.column_stack([self.times[first], self.sensor[first], self.positions[first]]))
        if not len(sites) or sites.duplicated().mean() < REPEATED_SHARE:
            return {}
        spoken_for = {self.measured.time, self.measured.sensor, *self.measured.axes}
        spoken_for |= {c.header for c in self.measured.columns if c.sensor}
        spoken_for |= {c.noise_header for c in self.measured.columns}
        found = {}
        for index, header in enumerate(self.table.cells.columns):
            if header in spoken_for:
                continue
            codes, labels = pd.factorize(self.table.cells.iloc[used, index])
            if 1 < len(labels) <= len(sites) / 2 and not sites.assign(label=codes).duplicated().any():
                found[split_unit(header)[0]] = (
                    f"{self.table.source} repeats its sensors and times for each value of '{header}'. Rename "
                    "that column to 'case' to calibrate each on its own, or to 'output' if it names the "
                    "outputs. Remove it if all measure one experiment."
                )
        return found

    def _cases(self) -> tuple[np.ndarray, np.ndarray]:
        """The labels of the cases, and each row's index among them."""
        if not self.measured.case:
            return np.array(["0"]), np.zeros(len(self.line), int)
        labels, codes = self.table.labels(self.measured.case, required=self.held.any(1))
        return labels, codes[self.line]

    def _is_reading(self) -> np.ndarray:
        """Rows with a value, and those of a sensor that was silent at some time."""
        placed = np.isfinite(self.positions).all(1) & np.isfinite(self.times).all(1)
        return ~np.isnan(self.values).all(1) | (placed & bool(self.positions.shape[1]))

    def _needing(self, given: np.ndarray) -> np.ndarray:
        """The lines that need a coordinate: those with a value of an output that has it on some other line.

        A column with one value on every line of a case, such as a known parameter, needs none.
        """
        along = self.held[given].any(0)
        if not self.held[~given][:, along].any():
            return given
        cases = self._cases()[1]
        for output in np.flatnonzero(along & self.held.all(0)):
            along[output] = pd.Series(self.values[:, output]).groupby(cases).nunique().max() > 1
        needing = self.held[:, along].any(1)
        # A line that holds nothing else is a reading of that column after all.
        constant = self.held[given].any(0) & ~along
        return given | needing | (self.held[:, constant].any(1) & ~self.held[:, ~constant].any(1))

    def _coordinates(self, headers: list[str]) -> np.ndarray:
        """(line, header), NaN on the lines that need none."""
        if not headers:
            return np.zeros((len(self.held), 0))
        given = np.any([~np.isnan(self.table.numbers(header)) for header in headers], 0)
        required = self._needing(given) & self.held.any(1)
        return np.stack([self.table.numbers(header, required) for header in headers], -1)

    def _look_up(self, sensors: dict[str, Sensor]) -> np.ndarray:
        """Each row's position in the table of `sensors`, or NaN if it names none."""
        if header := self.measured.sensor:
            self.table.labels(header, self._needing(self.sensor_names[self.sensor] != "") & self.held.any(1))
            for code, name in enumerate(self.sensor_names):
                if name and key(name) not in sensors:
                    line = (self.sensor == code).argmax()
                    raise self.table.error(line, header, f"add '{name}' to the table of positions.")
        nowhere = next(iter(sensors.values())).position * np.nan
        places = [sensors[key(name)].position if name else nowhere for name in self.sensor_names]
        return np.array(places)[self.sensor]
