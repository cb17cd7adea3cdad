"""One pass over every run, to leave out those that diverged and to tidy the times of the rest."""

import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from latentda.core.errors import InputError, require_known
from latentda.core.snapshots import Snapshots
from latentda.readers.names import case_label
from latentda.readers.runs import nothing_usable
from latentda.readers.settings import DataSettings

NETCDF_FILL = float(np.float32(9.969209968386869e36))
USUAL = 0.8
"""The share of runs that must agree on the solid cells for NaN elsewhere to count as a fault."""


class _Summary(NamedTuple):
    frames: np.ndarray  # those that hold data
    sizes: np.ndarray  # (field,): the spread of its values
    masks: tuple[int, ...]  # (field,): a checksum of where it is NaN
    solid: np.ndarray  # (field,): how many points are NaN


def screen(snapshots: Snapshots, settings: DataSettings, padded: bool) -> Snapshots:
    """In a `padded` source, where runs share a time axis, a frame of NaN is a time that the run lacks."""
    if not settings.blow_up > 1:
        raise InputError(f"data.blow_up is {settings.blow_up}: give a factor above 1.")
    keep, exclude = (
        [case_label(case) for case in cases or ()] for cases in (settings.keep, settings.exclude)
    )
    require_known("case", keep + exclude, [*snapshots.cases, *snapshots.left_out], snapshots.source)
    left_out, summaries = dict(snapshots.left_out), {}
    for index, case in enumerate(snapshots.cases):
        found = "it is in data.exclude" if case in exclude else _summarise(snapshots, index, padded)
        if isinstance(found, str):
            left_out[case] = found
        else:
            summaries[index] = found
    if not summaries:
        raise nothing_usable(snapshots.source, left_out)

    finite, indices = snapshots.select(list(summaries)), list(summaries)
    found_all = list(summaries.values())
    for row, reason in [*_stray_gaps(finite, found_all), *_blown_up(finite, found_all, settings.blow_up)]:
        if finite.cases[row] not in keep:
            left_out.setdefault(finite.cases[row], f"{reason} (data.keep overrules this)")
    indices = [index for index in indices if snapshots.cases[index] not in left_out]
    kept, frames = snapshots.select(indices), [summaries[index].frames for index in indices]

    def read_run(index: int) -> np.ndarray:
        values = kept.read_run(index)
        return values if len(values) == len(frames[index]) else values[frames[index]]

    times = None if kept.times is None else _unify([t[f] for t, f in zip(kept.times, frames, strict=True)])
    return replace(kept, times=times, read_run=read_run, left_out=left_out)


def _summarise(snapshots: Snapshots, index: int, padded: bool) -> _Summary | str:
    """What the comparison between runs needs, or the reason to leave this run out."""
    for name, column in snapshots.parameters.items():
        if not np.isfinite(column[index]):
            return f"it has no value for {name}"
    values, times = snapshots.read_run(index), snapshots.times_of(index)

    def when(frame: int | np.integer) -> str:
        return "" if snapshots.times is None else f" at time {times[frame]:g}"

    # These skip NaN, and are NaN only where all values are.
    low, high = np.fmin.reduce(values, -1).astype(float), np.fmax.reduce(values, -1).astype(float)
    if np.isnan(high).all():
        return "it has no output"
    frames = np.flatnonzero(~np.isnan(high).all(-1)) if padded else np.arange(len(values))
    if (repeats := np.diff(times[frames]) <= 0).any():
        raise InputError(
            f"{snapshots.source}, case {snapshots.cases[index]}: two frames{when(frames[repeats.argmax()])}. "
            "Remove one; a restart often leaves such a repeat."
        )
    solid = np.isnan(values[frames[0]])
    for frame in frames:
        if (infinite := np.isinf(low[frame]) | np.isinf(high[frame])).any():
            return f"{snapshots.fields[infinite.argmax()]} is infinite{when(frame)}"
        if (unwritten := high[frame] == NETCDF_FILL).any():
            return f"{snapshots.fields[unwritten.argmax()]} was never written{when(frame)}"
        if (changed := (np.isnan(values[frame]) != solid).any(-1) | np.isnan(high[frame])).any():
            return f"{snapshots.fields[changed.argmax()]} is NaN outside the solid cells{when(frame)}"
    low, high = low[frames].min(0), high[frames].max(0)
    sizes = np.maximum(high - low, 1e-3 * np.abs(high))  # the spread of a uniform field is round-off
    return _Summary(frames, sizes, tuple(zlib.crc32(mask.tobytes()) for mask in solid), solid.sum(-1))


def _stray_gaps(snapshots: Snapshots, summaries: Sequence[_Summary]) -> Iterator[tuple[int, str]]:
    """Runs with more NaN than nearly all others, or with NaN in one field where the others' fields agree."""
    usual, count = Counter(summary.masks for summary in summaries).most_common(1)[0]
    solid = next(summary.solid for summary in summaries if summary.masks == usual)
    fields_agree = np.mean([len(set(summary.masks)) == 1 for summary in summaries]) > 0.5
    for row, summary in enumerate(summaries):
        if fields_agree and len(set(summary.masks)) > 1:
            yield row, f"{snapshots.fields[summary.solid.argmax()]} is NaN where its other fields are not"
        elif count >= USUAL * len(summaries) and (summary.solid > solid).any():
            yield row, f"{snapshots.fields[(summary.solid > solid).argmax()]} is NaN where other runs are not"


def _blown_up(
    snapshots: Snapshots, summaries: Sequence[_Summary], factor: float
) -> Iterator[tuple[int, str]]:
    """Runs far larger than most, unless a power law in the parameters, fitted to the rest, explains it."""
    columns = [np.log(v) if (v > 0).all() else v for v in snapshots.parameters.values() if np.ptp(v) > 0]
    design = (
        np.array([(column - column.mean()) / column.std() for column in columns])
        .reshape(-1, len(summaries))
        .T
    )
    for name, sizes in zip(
        snapshots.fields, np.array([summary.sizes for summary in summaries]).T, strict=True
    ):
        rows = np.flatnonzero(sizes > 0)
        if not len(rows):
            continue
        logs = np.log(sizes[rows])
        trusted = logs <= np.quantile(logs, 0.5, method="lower") + np.log(factor)
        centred, level = design[rows] - design[rows[trusted]].mean(0), logs[trusted].mean()
        fitted = level + centred @ np.linalg.lstsq(centred[trusted], logs[trusted] - level)[0]
        expected = np.maximum(fitted + 2 * (logs - fitted)[trusted].std(), np.quantile(logs[trusted], 0.75))
        for row in rows[~trusted & (logs > expected + np.log(factor))]:
            yield row, f"{name} blew up: it spans {sizes[row]:.3g}, and a typical run {np.median(sizes):.3g}"


def _unify(times: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
    """Give times that differ only by rounding the commonest of their values."""
    distinct, counts = np.unique(np.concatenate(times), return_counts=True)
    step = min(np.diff(run).min(initial=np.inf) for run in times)
    tolerance = np.minimum(1e-5 * np.abs(distinct) + 1e-12 * np.ptp(distinct), 0.01 * step)
    starts = np.diff(distinct, prepend=-np.inf) > tolerance
    group = np.cumsum(starts) - 1
    commonest = distinct[np.lexsort([-counts, group])][starts]
    return tuple(commonest[group[np.searchsorted(distinct, run)]] for run in times)
