"""From snapshots to a store of scaled frames at common times, in two passes over the runs."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from latentda.core.domain import bracket
from latentda.core.errors import InputError
from latentda.core.layout import OutputLayout
from latentda.core.scales import Scales
from latentda.core.snapshots import Snapshots
from latentda.core.times import is_geometric
from latentda.emulation.resampling import common_times, reached, resample
from latentda.emulation.scaling import choose_scales
from latentda.emulation.store import LEVELS, RunStore, temporary_store

SAMPLED_TIMES, SAMPLED_POINTS = 16, 16
"""Of each run, to choose the scales by."""


@dataclass(frozen=True, eq=False)
class _Survey:
    """What the first pass learns of each value of a frame, in physical units. NaN where no run has it."""

    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    samples: list[np.ndarray]  # for each output, (run, column)


def store_runs(snapshots: Snapshots, points: np.ndarray | None = None) -> tuple[RunStore, OutputLayout]:
    """Given the runs' unit `points`, each output gets the scale that suits it; else it stays as it is."""
    layout, present = _layout(snapshots)
    survey = _survey(snapshots, layout)
    solid = np.isnan(layout.fields_of(survey.mean))
    if solid.all(-1).any():
        empty = snapshots.fields[solid.all(-1).argmax()]
        raise InputError(f"{snapshots.source}: field '{empty}' has no values. Leave it out with data.fields.")
    layout = replace(layout, solid=solid)
    if points is not None:
        low, high = np.fmin.reduceat(survey.low, layout.starts), np.fmax.reduceat(survey.high, layout.starts)
        is_field = layout.is_field(np.arange(len(layout.outputs)))
        layout = replace(layout, scales=choose_scales(points, survey.samples, low, high, is_field))
    store, spread = _quantise(snapshots, layout, survey, present)
    return store, replace(layout, spread=spread)


def _layout(snapshots: Snapshots) -> tuple[OutputLayout, np.ndarray]:
    """As far as it is known before any run is read; and which frames each run has."""
    times, count = common_times(snapshots), len(snapshots.outputs)
    knots = np.zeros(1) if times is None else times
    present = np.stack([reached(snapshots.times_of(index), knots) for index in range(len(snapshots))])
    layout = OutputLayout(
        snapshots.fields,
        snapshots.domain,
        times,
        spread=np.ones(count),
        solid=np.zeros((len(snapshots.fields), len(snapshots.domain.points)), bool),
        scales=Scales.plain(count),
        units=dict(snapshots.units),
        series=snapshots.series,
        numbers=snapshots.numbers,
        number_frame=int(present.sum(0).argmax()),
        log_time=is_geometric(knots),
    )
    return layout, present


def _frames(snapshots: Snapshots, index: int) -> np.ndarray:
    """One run as (time, value), in double precision if it has named outputs."""
    fields = snapshots.read_run(index)
    fields = fields.reshape(len(fields), -1)
    return np.hstack([fields, snapshots.read_named(index)]) if snapshots.named else fields


def _survey(snapshots: Snapshots, layout: OutputLayout) -> _Survey:
    low, high = np.full((2, layout.size), np.nan)
    count, total = np.zeros((2, layout.size))
    times = layout.frame_times[:: -(-layout.frame_count // SAMPLED_TIMES)]
    random = np.random.default_rng(0)
    columns = [
        start + random.choice(size, min(size, SAMPLED_POINTS), replace=False)
        for start, size in zip(layout.starts, layout.sizes, strict=True)
    ]
    sampled, samples = np.concatenate(columns), []
    for index in range(len(snapshots)):
        run, own = _frames(snapshots, index), snapshots.times_of(index)
        low, high = np.fmin(low, np.fmin.reduce(run)), np.fmax(high, np.fmax.reduce(run))
        count += np.isfinite(run).sum(0)
        total += np.nansum(run, 0, dtype=float)
        frames, weights = bracket(own, times.clip(own[0], own[-1]))
        samples.append(np.einsum("tkv,tk->vt", np.nan_to_num(run[:, sampled])[frames], weights))
    by_output = np.split(np.stack(samples), np.cumsum([len(each) for each in columns])[:-1], 1)
    mean = total / np.where(count > 0, count, np.nan)
    return _Survey(low, high, mean, [each.reshape(len(each), -1) for each in by_output])


def _quantise(
    snapshots: Snapshots, layout: OutputLayout, survey: _Survey, present: np.ndarray
) -> tuple[RunStore, np.ndarray]:
    """The store, and each output's spread. A cell that is solid in some runs takes the others' mean."""

    def scaled(values: np.ndarray) -> np.ndarray:
        return layout.value_scales.scaled(torch.from_numpy(values)).numpy()

    low, high = scaled(survey.low), scaled(survey.high)
    centre = np.nan_to_num((low + high) / 2).astype("f4")
    step = np.maximum(np.nan_to_num(high - low) / (2 * LEVELS), 1e-36).astype("f4")
    squares, counts = np.zeros((2, layout.size))

    def quantised(index: int) -> np.ndarray:
        run = _frames(snapshots, index)
        seen, mean = ~np.isnan(run), survey.mean.astype(run.dtype)
        run = np.where(seen, run, mean)
        squares[:] += np.nan_to_num(np.square(run - mean, dtype=float).sum(0))
        counts[:] += seen.sum(0)
        frames = resample(np.nan_to_num(scaled(run)), snapshots.times_of(index), layout.frame_times)
        return np.rint((frames - centre) / step).clip(-LEVELS, LEVELS).astype("i2")

    tensors = map(torch.from_numpy, (centre, step, present))
    store = temporary_store(map(quantised, range(len(snapshots))), *tensors)
    spread = np.sqrt(np.add.reduceat(squares, layout.starts) / np.add.reduceat(counts, layout.starts))
    return store, np.where(spread > 0, spread, 1.0)
