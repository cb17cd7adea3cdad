"""One run whose outputs lie in several files, such as a file for each gauge."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from latentda.core.domain import NOWHERE
from latentda.core.errors import InputError
from latentda.core.snapshots import Snapshots
from latentda.readers.names import choose_fields
from latentda.readers.screening.gaps import interpolate_series


def combine_files(
    parts: Sequence[Snapshots], stems: Sequence[str], wanted: Sequence[str] | None
) -> Snapshots:
    """The `wanted` outputs of all `parts`, on one time axis. Only one part may have fields."""
    if len(parts) == 1:
        return _with_gaps_closed(parts[0])
    parts = _named_apart(parts, stems)
    chosen = choose_fields([name for part in parts for name in part.outputs], wanted, parts[0].source)
    base, *others = sorted(parts, key=lambda part: (not part.fields, part.times is None))
    if any(other.fields for other in others) or (base.times is None and any(part.series for part in others)):
        raise InputError(f"{base.source}: write all fields of a run, at all its times, to one file.")
    timed = [base] if base.fields else [part for part in parts if part.times is not None] or [base]
    times = np.unique(np.concatenate([part.times_of(0) for part in timed]))
    columns = {name: values for part in parts for name, values in _columns_at(part, times).items()}
    series = [name for part in parts for name in part.series if name in chosen]
    numbers = [name for part in parts for name in part.numbers if name in chosen]
    kept = [index for index, name in enumerate(base.fields) if name in chosen]
    fields = base.read_run(0)[:, kept] if kept else np.zeros((len(times), 0, 0), "f4")
    run = replace(
        base,
        fields=tuple(base.fields[index] for index in kept),
        domain=base.domain if kept else NOWHERE,
        times=None if base.times is None else (times,),
        read_run=lambda _: fields,
        units={name: unit for part in parts for name, unit in part.units.items()},
        series=tuple(series),
        numbers=tuple(numbers),
        named_values=[np.stack([columns[name] for name in series + numbers], -1)]
        if series or numbers
        else (),
    )
    return interpolate_series(run) if series and not np.isnan(run.named_values[0]).all(0).any() else run


def _named_apart(parts: Sequence[Snapshots], stems: Sequence[str]) -> list[Snapshots]:
    """Where files share a name, a file's lone output is named after the file."""
    counts, renamed = Counter(name for part in parts for name in part.outputs), []
    for part, stem in zip(parts, stems, strict=True):
        if shared := [name for name in part.outputs if counts[name] > 1]:
            if len(part.outputs) > 1 or part.fields or stems.count(stem) > 1:
                raise InputError(
                    f"{part.source}: '{shared[0]}' is also in another file of the run. Rename one."
                )
            units = {stem if name == shared[0] else name: unit for name, unit in part.units.items()}
            part = replace(
                part, series=(stem,) * len(part.series), numbers=(stem,) * len(part.numbers), units=units
            )
        renamed.append(part)
    return renamed


def _columns_at(part: Snapshots, times: np.ndarray) -> dict[str, np.ndarray]:
    """Each named output at `times`. A series is NaN beyond its own span."""
    own, values = part.times_of(0), part.read_named(0)
    return {
        name: np.interp(times, own, column, np.nan, np.nan)
        if name in part.series
        else np.full(len(times), column[0])
        for name, column in zip(part.named, values.T, strict=True)
    }


def _with_gaps_closed(run: Snapshots) -> Snapshots:
    """Gaps within a series are filled. Those at its ends stay, since the run may have failed there."""
    if not run.series:
        return run
    times, values = run.times_of(0), run.named_values[0].copy()
    for column in values.T[: len(run.series)]:
        if (known := ~np.isnan(column)).any():
            column[~known] = np.interp(times[~known], times[known], column[known], np.nan, np.nan)
    return replace(run, named_values=[values])
