"""Checking where and when a case was measured against a model, and naming the line that does not fit it."""

from dataclasses import replace

import numpy as np
import pandas as pd

from latentda.core.errors import InputError
from latentda.core.layout import OutputLayout
from latentda.core.observations import Readings
from latentda.observing.matching import Columns


def checked_places(
    readings: Readings, layout: OutputLayout, outputs: np.ndarray, measured: np.ndarray, source: str
) -> np.ndarray:
    """Time and position (row, 1 + axis), which must be within reach wherever a measurement needs them.

    `measured` is (row, column), for columns that are these `outputs`.
    """
    needs_position = measured @ layout.is_field(outputs)
    needs_time = measured @ ~layout.is_number(outputs)
    times, positions = (
        _times(readings, layout, needs_time, source),
        _positions(readings, layout, needs_position, source),
    )
    return np.c_[times, positions]


def _where(readings: Readings, row: int | np.integer, source: str) -> str:
    return (
        f"{source}, case {readings.case}"
        if readings.lines is None
        else f"{source}, line {readings.lines[row]}"
    )


def _positions(readings: Readings, layout: OutputLayout, needed: np.ndarray, source: str) -> np.ndarray:
    domain, positions = layout.domain, readings.positions
    if not needed.any():
        return np.zeros((len(positions), len(domain.axes)))
    names = ", ".join(domain.axes)
    if not positions.shape[1]:
        raise InputError(
            f"{source} has no x column, but it measures a field. Add {names}, or give "
            f"observations.positions=, a table of sensor, {names}."
        )
    # A plane model may be given a constant z, but not one that varies.
    if positions.shape[1] < len(domain.axes) or np.ptp(positions[needed, len(domain.axes) :], axis=0).any():
        raise InputError(f"{source}: give positions as {names}, the model's axes.")
    positions = positions[:, : len(domain.axes)]
    if (missing := needed & np.isnan(positions).any(1)).any():
        raise InputError(
            f"{_where(readings, missing.argmax(), source)}: a field is measured. Give its {names}."
        )
    positions = np.nan_to_num(positions)
    if (outside := needed & ~domain.stencil(positions).inside).any():
        place = ", ".join(f"{value:g}" for value in positions[outside.argmax()])
        extent = ", ".join(
            f"{a} {low:g} to {high:g}" for a, (low, high) in zip(domain.axes, domain.bounds, strict=True)
        )
        raise InputError(
            f"{_where(readings, outside.argmax(), source)}: the sensor at ({place}) is outside the model's "
            f"domain ({extent}). Check the units and origin of its position, or leave it out."
        )
    return positions


def _times(readings: Readings, layout: OutputLayout, needed: np.ndarray, source: str) -> np.ndarray:
    times = np.full(len(needed), np.nan) if readings.times is None else readings.times
    if layout.frame_count > 1 and (missing := needed & np.isnan(times)).any():
        where = source if readings.times is None else _where(readings, missing.argmax(), source)
        raise InputError(
            f"{where} gives no time, but the model's outputs change from time {layout.frame_times[0]:g} to "
            f"{layout.frame_times[-1]:g}. Add a time column or coordinate."
        )
    times = np.where(np.isnan(times), layout.frame_times[layout.number_frame], times)
    if (outside := needed & ~layout.covers(times)).any():
        layout.check_times(times[outside], _where(readings, outside.argmax(), source))
    return times


def without_copies(readings: Readings, columns: Columns, layout: OutputLayout) -> Readings:
    """Count once a series that is written beside every sensor, and a number that is filled down the times."""
    places = pd.DataFrame(readings.positions).assign(time=0 if readings.times is None else readings.times)
    place = places.groupby(list(places), dropna=False, sort=False).ngroup()
    values = readings.values.copy()
    for column, output in zip(columns.source, columns.output, strict=True):
        own = [] if layout.is_number(output) else [places.time]
        if not layout.is_field(output) and (readings.positions.size or (not own and place.any())):
            first_place = place.groupby([values[:, column], *own], dropna=False).transform("first")
            values[place != first_place, column] = np.nan
    return replace(readings, values=values)
