"""Checking users' readings against a model, and naming the line that does not fit it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from latentda.core.errors import InputError, require_known
from latentda.core.layout import FieldLayout
from latentda.core.observations import Observations, Readings
from latentda.core.units import require_same_units


@dataclass(frozen=True, eq=False)
class Columns:
    """The observed columns that the model has a field for."""

    source: list[int]
    field: np.ndarray
    noise_std: np.ndarray
    """NaN where it is to be estimated."""
    ignored: list[str]


def match_columns(observations: Observations, layout: FieldLayout) -> Columns:
    def field_of(name: str) -> str | None:
        similar = [field for field in layout.fields if field.casefold() == name.strip().casefold()]
        return name if name in layout.fields else similar[0] if len(similar) == 1 else None

    for name, message in observations.unreadable.items():
        if field_of(name):
            raise InputError(message)
    matched = {index: field for index, name in enumerate(observations.fields) if (field := field_of(name))}
    if not matched or len(set(matched.values())) < len(matched):
        raise InputError(
            f"{observations.source} has {', '.join(observations.fields)}, but the model's fields are "
            f"{', '.join(layout.fields)}. Give one column for each field measured, under the field's name."
        )
    for name, message in observations.unexplained.items():
        if not field_of(name):
            raise InputError(message)
    units = {field_of(name) or name: unit for name, unit in observations.units.items()}
    require_same_units(units, layout.units, observations.source)

    noise = observations.noise_std
    if isinstance(noise, Mapping):
        by_field = {field_of(name) or name: value for name, value in noise.items()}
        require_known("field", by_field, layout.fields, "noise_std")
    else:
        by_field = {} if noise is None else dict.fromkeys(layout.fields, noise)
    return Columns(
        source=list(matched),
        field=np.array([layout.fields.index(field) for field in matched.values()]),
        noise_std=np.array([by_field.get(field, np.nan) for field in matched.values()], float),
        ignored=[name for index, name in enumerate(observations.fields) if index not in matched],
    )


def checked_places(readings: Readings, layout: FieldLayout, used: np.ndarray, source: str) -> np.ndarray:
    """Time and position (row, 1 + axis) of the readings. The `used` rows must be within reach."""

    def where(row: int) -> str:
        return (
            f"{source}, case {readings.case}"
            if readings.lines is None
            else f"{source}, line {readings.lines[row]}"
        )

    axes, positions = layout.domain.axes, readings.positions
    # A plane model may be given a constant z, but not one that varies.
    if positions.shape[1] < len(axes) or np.ptp(positions[:, len(axes) :], axis=0).any():
        raise InputError(f"{source}: give positions as {', '.join(axes)}, the model's axes.")
    positions = positions[:, : len(axes)]
    if (outside := used & ~layout.domain.stencil(positions).inside).any():
        place = ", ".join(f"{value:g}" for value in positions[outside.argmax()])
        extent = ", ".join(
            f"{a} {low:g} to {high:g}" for a, (low, high) in zip(axes, layout.domain.bounds, strict=True)
        )
        raise InputError(
            f"{where(outside.argmax())}: the sensor at ({place}) is outside the model's domain ({extent}). "
            "Check the units and origin of its position, or leave it out."
        )

    times = np.zeros(len(positions)) if readings.times is None else readings.times
    if layout.times is not None and readings.times is None:
        if len(layout.times) > 1:
            raise InputError(
                f"{source} gives no time, but the model's fields change from time {layout.times[0]:g} to "
                f"{layout.times[-1]:g}. Add a time column or coordinate."
            )
        times = times + layout.times[0]
    row = int((used & ~layout.covers(times)).argmax())
    layout.check_times(times[row, None][used[row, None]], where(row))
    return np.c_[times, positions]
