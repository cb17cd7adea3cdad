"""The order in which runs are screened, and the user's last word on it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from latentda.core.errors import InputError, require_known
from latentda.core.snapshots import Snapshots
from latentda.readers.names import case_label
from latentda.readers.runs import leave_out
from latentda.readers.screening.fields import screen_fields
from latentda.readers.screening.gaps import close_gaps
from latentda.readers.screening.sizes import blown_up_named
from latentda.readers.settings import DataSettings


def screen(snapshots: Snapshots, settings: DataSettings, padded: bool) -> Snapshots:
    """In a `padded` source, where runs share a time axis, a frame of NaN is a time that the run lacks."""
    if not settings.blow_up > 1:
        raise InputError(f"data.blow_up is {settings.blow_up}: give a factor above 1.")
    keep, exclude = (
        [case_label(case) for case in cases or ()] for cases in (settings.keep, settings.exclude)
    )
    require_known("case", keep + exclude, [*snapshots.cases, *snapshots.left_out], snapshots.source)

    def unless_kept(runs: Snapshots, doubts: dict[int, str]) -> Snapshots:
        reasons = {
            i: f"{why} (data.keep overrules this)" for i, why in doubts.items() if runs.cases[i] not in keep
        }
        return leave_out(runs, reasons)

    excluded = {
        index: "it is in data.exclude" for index, case in enumerate(snapshots.cases) if case in exclude
    }
    snapshots = leave_out(snapshots, _without_parameters(snapshots) | excluded)
    if snapshots.fields:
        snapshots = unless_kept(*screen_fields(snapshots, settings.blow_up, padded))
    if snapshots.named:
        snapshots = close_gaps(snapshots, padded and not snapshots.fields)
    if snapshots.named:
        snapshots = unless_kept(snapshots, blown_up_named(snapshots, settings.blow_up))
    if snapshots.times is None:
        return snapshots
    _require_distinct_times(snapshots)
    return replace(snapshots, times=_unify(snapshots.times))


def _without_parameters(snapshots: Snapshots) -> dict[int, str]:
    return {
        int(index): f"it has no value for {name}"
        for name, column in reversed(list(snapshots.parameters.items()))
        for index in np.flatnonzero(~np.isfinite(column))
    }


def _require_distinct_times(snapshots: Snapshots) -> None:
    for index, case in enumerate(snapshots.cases):
        times = snapshots.times_of(index)
        if (repeats := np.diff(times) <= 0).any():
            raise InputError(
                f"{snapshots.source}, case {case}: two frames at time {times[repeats.argmax()]:g}. "
                "Remove one; a restart often leaves such a repeat."
            )


def _unify(times: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
    """Give times that differ only by rounding the commonest of their values."""
    distinct, counts = np.unique(np.concatenate(times), return_counts=True)
    step = min(np.diff(run).min(initial=np.inf) for run in times)
    tolerance = np.minimum(1e-5 * np.abs(distinct) + 1e-12 * np.ptp(distinct), 0.01 * step)
    starts = np.diff(distinct, prepend=-np.inf) > tolerance
    commonest = distinct[np.lexsort([-counts, np.cumsum(starts)])][starts][np.cumsum(starts) - 1]
    # The adaptive steps of many runs lie close enough to form chains, whose ends are not one time.
    unified = np.where(abs(commonest - distinct) <= 2 * tolerance, commonest, distinct)
    return tuple(unified[np.searchsorted(distinct, run)] for run in times)
