"""Fields that are not finite, have stray gaps or have diverged."""

import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from latentda.core.snapshots import Snapshots
from latentda.readers.runs import keep_frames, leave_out
from latentda.readers.screening.gaps import NETCDF_FILL
from latentda.readers.screening.sizes import beyond_power_law, standard_design

USUAL = 0.8
"""The share of runs that must agree on the solid cells for NaN elsewhere to count as a fault."""


class _Summary(NamedTuple):
    frames: np.ndarray  # those that hold data
    sizes: np.ndarray  # (field,): the spread of its values
    masks: tuple[int, ...]  # (field,): a checksum of where it is NaN
    solid: np.ndarray  # (field,): how many points are NaN


def screen_fields(snapshots: Snapshots, factor: float, padded: bool) -> tuple[Snapshots, dict[int, str]]:
    """The runs whose fields are finite, and the reason to doubt each that differs from the others."""
    found = [_summarise(snapshots, index, padded) for index in range(len(snapshots))]
    summaries = [summary for summary in found if not isinstance(summary, str)]
    finite = leave_out(snapshots, {index: why for index, why in enumerate(found) if isinstance(why, str)})
    doubts: dict[int, str] = {}
    for index, reason in [*_stray_gaps(finite, summaries), *_blown_up(finite, summaries, factor)]:
        doubts.setdefault(int(index), reason)
    return keep_frames(finite, [summary.frames for summary in summaries]), doubts


def _summarise(snapshots: Snapshots, index: int, padded: bool) -> _Summary | str:
    """What the comparison between runs needs, or the reason to leave this run out."""
    values, times = snapshots.read_run(index), snapshots.times_of(index)

    def when(frame: int | np.integer) -> str:
        return "" if snapshots.times is None else f" at time {times[frame]:g}"

    # These skip NaN, and are NaN only where all values are.
    low, high = np.fmin.reduce(values, -1).astype(float), np.fmax.reduce(values, -1).astype(float)
    if np.isnan(high).all():
        return "it has no output"
    frames = np.flatnonzero(~np.isnan(high).all(-1)) if padded else np.arange(len(values))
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
    design = standard_design(snapshots)
    for name, sizes in zip(
        snapshots.fields, np.array([summary.sizes for summary in summaries]).T, strict=True
    ):
        rows = np.flatnonzero(sizes > 0)
        if not len(rows):
            continue
        logs = np.log(sizes[rows])
        trusted = logs <= np.quantile(logs, 0.5, method="lower") + np.log(factor)
        for row in rows[beyond_power_law(design[rows], logs, trusted, factor)]:
            yield row, f"{name} blew up: it spans {sizes[row]:.3g}, and a typical run {np.median(sizes):.3g}"
