"""Sorting cases into groups that share their sites, each of which is solved as one batch."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial, reduce

import numpy as np

from latentda.core.errors import InputError, abridged
from latentda.core.layout import OutputLayout
from latentda.core.noise import NoiseLaw
from latentda.core.observations import DerivedObservations, Observations, Readings
from latentda.emulation.held_out import HeldOut
from latentda.observing.matching import Columns
from latentda.observing.operators import FunctionOperator, Operator
from latentda.observing.places import checked_places, without_copies
from latentda.observing.sites import MOST_VALUES, Sites, fluid_stencil, unique_rows
from latentda.observing.stated_correlation import stated_correlation
from latentda.observing.values import ValueTable

Places = list[tuple[list[int], np.ndarray]]
"""Cases, with the time, repeat and position of each of the rows that they share."""


@dataclass(frozen=True, eq=False)
class Group:
    cases: list[int]
    sites: Sites
    operator: Callable[[int], Operator]
    """Given the order of its interpolation in time."""
    key: object
    """Equal for groups whose operators are."""
    table: ValueTable
    correlation: np.ndarray | None = None  # (value, value)
    tolerances: Mapping[str, np.ndarray] = field(default_factory=dict)  # (output,) each
    law: NoiseLaw = field(default_factory=NoiseLaw)


def group_cases(
    observations: Observations, columns: Columns, layout: OutputLayout, held_out: HeldOut | None
) -> list[Group]:
    """With `held_out` runs to correct the model, or with correlated noise, very many values are averaged."""
    if not layout.is_field(columns.output).all():
        readings = tuple(without_copies(one, columns, layout) for one in observations.readings)
        observations = replace(observations, readings=readings)
    shared = _shared_places(observations, columns, layout)
    # Cases that miss a few of one another's rows are still one batch, with gaps.
    distinct = len(unique_rows(np.concatenate([places for _, places in shared]))[0]) if len(shared) > 1 else 0
    together = distinct <= min(2 * np.mean([len(p) for _, p in shared]), MOST_VALUES / len(columns.source))
    merged = [shared] if together else [[each] for each in shared]
    return [group for each in merged for group in _groups(each, observations, columns, layout, held_out)]


def derived_group(observations: DerivedObservations, layout: OutputLayout) -> Group:
    """Values of the user's own operator have no place, and each counts as a sensor of its own."""
    values, times = observations.table(), layout.frame_times
    if observations.times is not None:
        layout.check_times(times := np.atleast_1d(np.asarray(observations.times, float)), "times")
    size = values.shape[1]
    noise_std = np.asarray(
        np.nan if observations.noise_std is None else observations.noise_std, float
    ).ravel()
    sites = Sites(np.zeros(size), np.zeros((size, 0)), np.zeros(size, int), np.arange(size), derived=True)
    operator = partial(FunctionOperator, observations.operator, layout, times, size)
    # The function may read state that has changed since the last call, so nothing about it is cached.
    return Group(list(range(len(values))), sites, operator, object(), ValueTable.gaussian(values, noise_std))


def _shared_places(observations: Observations, columns: Columns, layout: OutputLayout) -> Places:
    readings = observations.readings
    same: dict[bytes, list[int]] = defaultdict(list)
    digests: dict[tuple[int, int], bytes] = {}
    for case, one in enumerate(readings):
        identity = id(one.times), id(one.positions)  # large layouts are shared, and need not be read again
        if identity not in digests:
            times = np.full(len(one.positions), np.nan) if one.times is None else one.times
            digests[identity] = one.positions.tobytes() + times.tobytes()
        same[digests[identity]].append(case)

    shared = []
    for cases in same.values():
        measured = reduce(
            np.logical_or, (np.isfinite(readings[case].values[:, columns.source]) for case in cases)
        )
        places = checked_places(readings[cases[0]], layout, columns.output, measured, observations.source)
        shared.append((cases, _numbered(places)))
    return shared


def _numbered(places: np.ndarray) -> np.ndarray:
    """With a first column that tells repeated readings of one place and time apart, and x last."""
    inverse = unique_rows(places)[1]
    counts, repeat = np.bincount(inverse), np.empty(len(places))
    repeat[np.argsort(inverse, kind="stable")] = np.arange(len(places)) - np.repeat(
        counts.cumsum() - counts, counts
    )
    return np.c_[places[:, 0], repeat, places[:, :0:-1]]


def _groups(
    layouts: Places,
    observations: Observations,
    columns: Columns,
    layout: OutputLayout,
    held_out: HeldOut | None,
) -> Iterator[Group]:
    places = np.concatenate([each for _, each in layouts])
    first, inverse = unique_rows(places)
    parts = np.split(inverse, np.cumsum([len(each) for _, each in layouts])[:-1])
    rows = {case: part for (cases, _), part in zip(layouts, parts, strict=True) for case in cases}
    sites, order = _sites(places[first], rows, observations.readings, columns, layout)
    fluid = np.count_nonzero(fluid_stencil(layout, sites.positions, sites.outputs)[1], -1) > 0

    def spread_out(case: int, table: np.ndarray | None) -> np.ndarray:
        values = np.full((len(first), len(columns.source)), np.nan)
        if table is not None:
            values[rows[case]] = table[:, columns.source]
        return values.ravel()[order]

    # Averages differ with the gaps in them, so cases with other gaps are then other groups. So are cases
    # whose times other runs reach, or one late reading would leave all cases with few runs to learn from.
    stated = observations.correlation
    thinned = len(sites) > MOST_VALUES and (held_out is not None or bool(stated.length or stated.duration))
    alike: dict[tuple[bytes, bytes], list[tuple[int, np.ndarray]]] = defaultdict(list)
    for case in rows:
        seen = np.isfinite(spread_out(case, observations.readings[case].values))
        _require_usable(seen, fluid, sites, observations.readings[case], observations.source, layout)
        kind = np.packbits(seen).tobytes() if thinned else b"", _reaching(held_out, layout, sites.times[seen])
        alike[kind].append((case, np.packbits(seen & fluid)))

    def table_of(case: int, kept: np.ndarray) -> ValueTable:
        one = observations.readings[case]
        values, own, below = (spread_out(case, each)[kept] for each in (one.values, one.noise_std, one.below))
        default, relative = (
            each[order[kept] % len(each)] for each in (columns.noise_std, columns.relative_noise)
        )
        _require_possible(values, below == 1, observations, one.case)
        table = ValueTable.gaussian(values[None], np.where(np.isnan(own), default, own))
        table = replace(table, relative=(relative**2 * np.isnan(own))[None])
        return table if one.below is None else table.with_limits(below == 1, sites.outputs[kept])

    for members in alike.values():
        kept = np.flatnonzero(np.unpackbits(np.bitwise_or.reduce([seen for _, seen in members])))
        cases, chosen = [case for case, _ in members], sites[kept]
        bins = chosen.bins(MOST_VALUES) if thinned else np.arange(len(kept))
        table = ValueTable.stacked([table_of(case, kept).average(bins, observations.law) for case in cases])
        correlation, factor = stated_correlation(chosen, bins, stated)
        table = replace(
            table, **{name: getattr(table, name) * factor for name in ("stated", "unstated", "relative")}
        )
        operator, key = partial(chosen.operator, layout, bins), (chosen.digest(), thinned)
        yield Group(
            cases,
            chosen.averaged(bins),
            operator,
            key,
            table,
            correlation,
            columns.tolerances,
            observations.law,
        )


def _require_possible(values: np.ndarray, below: np.ndarray, observations: Observations, case: str) -> None:
    law, where = observations.law, f"{observations.source}, case {case}"
    if law.is_count and below.any():
        raise InputError(f"{where}: a count cannot be below a detection limit. Leave that reading out.")
    impossible, rule = law.impossible(values)
    if impossible.any():
        raise InputError(
            f"{where} has the reading {values[impossible][0]:g}, but {law.distribution} ones are {rule}."
        )


def _reaching(held_out: HeldOut | None, layout: OutputLayout, times: np.ndarray) -> bytes:
    """Which runs reach the ascending `times`, where runs differ in that."""
    if held_out is None or not held_out.ragged:
        return b""
    frames, weights = layout.frame_weights(times[[0, -1]])
    return held_out.covering(frames[weights != 0]).numpy().tobytes()


def _sites(
    places: np.ndarray,
    rows: dict[int, np.ndarray],
    readings: tuple[Readings, ...],
    columns: Columns,
    layout: OutputLayout,
) -> tuple[Sites, np.ndarray]:
    """Every output at every place, and where each of those values is in a flattened (place, column) table."""
    names, sensors = _sensors(places, rows, readings)
    place, column = np.divmod(np.arange(len(places) * len(columns.source)), len(columns.source))
    outputs = columns.output[column]
    placed = layout.is_field(outputs)
    times = np.where(layout.is_number(outputs), layout.frame_times[layout.number_frame], places[place, 0])
    # A series or a number is a sensor of its own, wherever the rest of its row was measured.
    sensors = np.where(placed, sensors[place], sensors.max() + 1 + outputs)
    order = np.lexsort([place, outputs, times])
    return Sites(times, places[place, :1:-1] * placed[:, None], outputs, sensors, names)[order], order


def _sensors(
    places: np.ndarray, rows: dict[int, np.ndarray], readings: tuple[Readings, ...]
) -> tuple[np.ndarray | None, np.ndarray]:
    """The user's names, if there are any, and each place's sensor."""
    if readings[next(iter(rows))].sensors is None:
        return None, unique_rows(places[:, 1:])[1]
    labels = np.full(len(places), "", object)
    for case, part in rows.items():
        labels[part] = readings[case].sensors
    return np.unique(labels.astype(str), return_inverse=True)


def _require_usable(
    seen: np.ndarray, fluid: np.ndarray, sites: Sites, readings: Readings, source: str, layout: OutputLayout
) -> None:
    # An image of the whole field may well cover solid cells, but a sensor in one is a mistake.
    if readings.lines is not None and (solid := seen & ~fluid).any():
        raise InputError(
            f"{source}: {sites.describe(int(solid.argmax()), layout)} is in a solid cell, where the "
            "runs have no "
            "value. Check its position, or leave it out."
        )
    if not (seen & fluid).any():
        raise InputError(
            f"{source}: case {readings.case} has no usable value of {abridged(layout.outputs)}. "
            "Add a measurement, or remove the case."
        )
