"""Missing values in series and numbers: which can be filled, and which mean that a run failed."""

from dataclasses import replace

import numpy as np

from latentda.core.errors import InputError
from latentda.core.snapshots import Snapshots
from latentda.readers.runs import keep_frames, keep_named, leave_out

NETCDF_FILL = float(np.float32(9.969209968386869e36))


def close_gaps(snapshots: Snapshots, padded: bool) -> Snapshots:
    """Runs whose named outputs are all finite. In `padded` runs, a time without any series is dropped."""
    snapshots = _without_empty_outputs(snapshots)
    if not snapshots.named:
        return snapshots
    faults = {index: _fault(snapshots, index) for index in range(len(snapshots))}
    snapshots = leave_out(snapshots, {index: fault for index, fault in faults.items() if fault})
    if not snapshots.series:
        return snapshots
    if padded:
        snapshots = keep_frames(snapshots, [np.flatnonzero(known.any(1)) for known in _known(snapshots)])
    return interpolate_series(leave_out(snapshots, _cut_short(snapshots)))


def interpolate_series(snapshots: Snapshots) -> Snapshots:
    """Each run over the span that all its series cover, with the gaps within it filled linearly."""
    spans, filled = [], []
    for index, known in enumerate(_known(snapshots)):
        times, values = snapshots.times_of(index), snapshots.named_values[index].copy()
        for column in np.flatnonzero(~known.all(0)):
            values[:, column] = np.interp(times, times[known[:, column]], values[known[:, column], column])
        spans.append(np.arange(known.argmax(0).max(), len(times) - known[::-1].argmax(0).max()))
        filled.append(values)
        if not len(spans[-1]):
            raise InputError(
                f"{snapshots.source}, case {snapshots.cases[index]}: the series share no span of time. "
                "Keep some that do with data.fields=."
            )
    return keep_frames(replace(snapshots, named_values=filled), spans)


def _known(snapshots: Snapshots) -> list[np.ndarray]:
    """For each run, where its series have values, as (time, series)."""
    return [~np.isnan(values[:, : len(snapshots.series)]) for values in snapshots.named_values]


def _without_empty_outputs(snapshots: Snapshots) -> Snapshots:
    empty = np.all([np.isnan(values).all(0) for values in snapshots.named_values], 0)
    names = {name for name, is_empty in zip(snapshots.named, empty, strict=True) if not is_empty}
    if not names and not snapshots.fields:
        raise InputError(
            f"{snapshots.source}: every output is empty in every run. Run the simulations again."
        )
    series, numbers = (
        [name for name in kind if name in names] for kind in (snapshots.series, snapshots.numbers)
    )
    return keep_named(snapshots, series, numbers)


def _fault(snapshots: Snapshots, index: int) -> str | None:
    values = snapshots.named_values[index]
    absent = np.isnan(values).all(0)
    if absent.all() and len(absent) > 1:
        return "it has no output"
    if absent.any():
        return f"it has no value for {snapshots.named[absent.argmax()]}"
    for faulty, problem in ((np.isinf(values), "is infinite"), (values == NETCDF_FILL, "was never written")):
        if faulty.any():
            frame, column = np.argwhere(faulty)[0]
            when = f" at time {snapshots.times_of(index)[frame]:g}" if column < len(snapshots.series) else ""
            return f"{snapshots.named[column]} {problem}{when}"
    return None


def _cut_short(snapshots: Snapshots) -> dict[int, str]:
    """Runs with a series that starts late or ends early, unless most runs are written so."""
    reasons, known = {}, _known(snapshots)
    for end in (0, -1):
        ragged = [index for index, run in enumerate(known) if not run[end].all()]
        if 2 * len(ragged) <= len(known):
            for index in ragged:
                name, time = snapshots.series[known[index][end].argmin()], snapshots.times_of(index)[end]
                reasons[index] = f"it has no value for {name} at time {time:g}"
    return reasons
