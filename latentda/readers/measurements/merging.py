"""Measurements that come in several files, such as a file for each gauge."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from latentda.core.errors import InputError, abridged
from latentda.core.observations import Observations, Readings
from latentda.readers.names import key, natural_order, require_one_unit


def renamed(part: Observations, name: str) -> Observations:
    """With its lone measured column, or the one of that `name`, as the output `name`."""
    if key(name) in map(key, part.fields):
        return part
    if len(part.fields) != 1:
        raise InputError(
            f"{part.source} measures {abridged(part.fields)}, so it is unclear which is '{name}'. "
            "Give that column this name, or leave it the only one."
        )
    units = {name if old == part.fields[0] else old: unit for old, unit in part.units.items()}
    return replace(part, fields=(name,), units=units)


def named_apart(parts: Sequence[Observations], stems: Sequence[str]) -> list[Observations]:
    """Where files share a column, and no place or case tells its readings apart, the file's name does."""
    counts = Counter(
        (name, case)
        for part in parts
        if not _axis_count(part)
        for name in set(map(key, part.fields))
        for case in part.cases
    )

    def is_shared(part: Observations) -> bool:
        return any(counts[key(name), case] > 1 for name in part.fields for case in part.cases)

    if len(set(stems)) < len(stems) and any(map(is_shared, parts)):
        raise InputError(
            "The files share their names and columns. Give a mapping of each output to its file."
        )
    return [renamed(part, stem) if is_shared(part) else part for part, stem in zip(parts, stems, strict=True)]


def merge(parts: Sequence[Observations], source: str) -> Observations:
    """Each case with the rows of all `parts` that have it."""
    spellings: dict[str, str] = {}
    units: dict[str, str] = {}
    for part in parts:
        spellings = {key(name): name for name in part.fields} | spellings
        require_one_unit(units, "an earlier file", part.units, part.source)
        units |= part.units
    outputs = tuple(dict.fromkeys(spellings[key(name)] for part in parts for name in part.fields))
    axes = {_axis_count(part) for part in parts} - {0}
    if len(axes) > 1:
        raise InputError(f"{source}: the files differ in their columns of position. Give all the same ones.")
    by_case: dict[str, list[Readings]] = {}
    for part in parts:
        columns = [outputs.index(spellings[key(name)]) for name in part.fields]
        for readings in part.readings:
            widened = _widened(readings, columns, len(outputs), max(axes, default=0))
            by_case.setdefault(readings.case, []).append(widened)
    return Observations(
        outputs,
        tuple(_stacked(by_case[case]) for case in sorted(by_case, key=natural_order)),
        unreadable={name: why for part in parts for name, why in part.unreadable.items()},
        unexplained={name: why for part in parts for name, why in part.unexplained.items()},
        units=units,
        source=source,
        may_give_parameters=all(part.may_give_parameters for part in parts),
    )


def _axis_count(part: Observations) -> int:
    return part.readings[0].positions.shape[1]


def _widened(readings: Readings, columns: list[int], outputs: int, axes: int) -> Readings:
    """With NaN for the outputs and the axes that only other files have."""
    values, noise, below = np.full((3, len(readings.values), outputs), np.nan)
    values[:, columns] = readings.values
    if readings.noise_std is not None:
        noise[:, columns] = readings.noise_std
    below[:, columns] = readings.below
    return replace(
        readings,
        below=None if readings.below is None else below == 1,
        values=values,
        noise_std=None if readings.noise_std is None else noise,
        positions=readings.positions if readings.positions.shape[1] else np.full((len(values), axes), np.nan),
    )


def _stacked(parts: Sequence[Readings]) -> Readings:
    def stack(member: str, gap: object) -> np.ndarray | None:
        arrays = [getattr(part, member) for part in parts]
        if (like := next((array for array in arrays if array is not None), None)) is None:
            return None
        gaps = [np.full((len(part.values), *like.shape[1:]), gap, like.dtype) for part in parts]
        return np.concatenate([g if array is None else array for array, g in zip(arrays, gaps, strict=True)])

    return Readings(
        case=parts[0].case,
        times=stack("times", np.nan),
        positions=np.concatenate([part.positions for part in parts]),
        values=np.concatenate([part.values for part in parts]),
        noise_std=stack("noise_std", np.nan),
        sensors=stack("sensors", ""),
        lines=stack("lines", 0),
        below=stack("below", False),
    )
