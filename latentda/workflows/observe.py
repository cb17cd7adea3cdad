"""Synthetic observations of simulation runs: sensors or whole fields, degraded and with noise."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from latentda.core.domain import Domain, Grid, Stencil, fluid_weights
from latentda.core.errors import InputError, check_seed, require_known
from latentda.core.layout import OutputLayout
from latentda.core.noise import Deviation
from latentda.core.observations import Observations, Readings
from latentda.core.scales import Scales
from latentda.core.snapshots import Snapshots
from latentda.core.times import is_geometric, lagrange_weights, within
from latentda.readers.tables.parameters import read_positions
from latentda.workflows.settings import ObservationDesign


def observe(
    snapshots: Snapshots, design: ObservationDesign, seed: int = 0, layout: OutputLayout | None = None
) -> Observations:
    """Without times in the `design`, each run is seen at those of its own that a model's `layout` covers."""
    check_seed(seed)
    random = np.random.default_rng(seed)
    require_known("output", design.fields or (), snapshots.outputs, "observations.fields")
    names = tuple(sorted(design.fields or snapshots.outputs, key=lambda name: _kind(snapshots, name)))
    fields, series, numbers = (
        [name for name in names if _kind(snapshots, name) == kind] for kind in range(3)
    )
    noise, scales = noise_by_output(design, names), _scales(layout, names)
    positions, stencil = _sensors(snapshots.domain, design, random) if fields else (np.zeros((0, 0)), None)

    readings, shared = [], {}
    for index, case in enumerate(snapshots.cases):
        own, times = snapshots.times_of(index), _times(snapshots, index, design, layout)
        blocks = []
        if stencil is not None:
            run = snapshots.read_run(index)[:, list(map(snapshots.fields.index, fields))].swapaxes(1, 2)
            blocks.append(
                _interpolated(run, own, times, scales[: len(fields)], stencil).reshape(-1, len(fields))
            )
        named = dict(zip(snapshots.named, snapshots.read_named(index).T, strict=True))
        if series:
            run = np.stack([named[name] for name in series], -1)
            blocks.append(_interpolated(run, own, times, scales[len(fields) : len(fields) + len(series)]))
        if numbers:
            blocks.append(np.array([[named[name][0] for name in numbers]]))
        values = _diagonally(blocks)
        if noise.any():
            absolute, relative = noise.T.astype(values.dtype)
            values += (
                absolute + relative * abs(values) if relative.any() else absolute
            ) * random.standard_normal(values.shape, "f4")
        if times.tobytes() not in shared:
            moments = np.r_[times.repeat(len(positions)), times if series else [], [np.nan] * bool(numbers)]
            places = np.full((len(values), positions.shape[1]), np.nan)
            places[: len(times) * len(positions)] = np.tile(positions, (len(times), 1))
            shared[times.tobytes()] = None if snapshots.times is None else moments, places
        readings.append(Readings(case, *shared[times.tobytes()], values))
    noise_std: dict[str, float | str] = {
        name: f"{100 * relative:f}%" if relative else absolute
        for name, (absolute, relative) in zip(names, noise.tolist(), strict=True)
        if layout is None or name in layout.outputs
    }
    return Observations(names, tuple(readings), noise_std, units=snapshots.units, source=snapshots.source)


def _kind(snapshots: Snapshots, name: str) -> int:
    return 0 if name in snapshots.fields else 1 if name in snapshots.series else 2


def _scales(layout: OutputLayout | None, names: tuple[str, ...]) -> Scales:
    """Runs are interpolated as the model's are, so that a twin experiment adds no error of its own."""
    if layout is None or not layout.scales.any_logged or not set(names) <= set(layout.outputs):
        return Scales.plain(len(names))
    return layout.scales[torch.tensor(list(map(layout.outputs.index, names)))]


def _times(
    snapshots: Snapshots, index: int, design: ObservationDesign, layout: OutputLayout | None
) -> np.ndarray:
    own, case = snapshots.times_of(index), snapshots.cases[index]
    if design.times is not None and snapshots.times is not None:
        times = np.unique(np.asarray(design.times, float))
        if not (reached := within(own, times)).all():
            raise InputError(
                f"observations.times: {times[reached.argmin()]:g} is outside the times of case {case} in "
                f"{snapshots.source}, {own[0]:g} to {own[-1]:g}."
            )
        return times
    if layout is None:
        return own
    if not (covered := layout.covers(own)).any():
        layout.check_times(own, f"{snapshots.source}, case {case}")
    return own[covered]


def _interpolated(
    run: np.ndarray, own: np.ndarray, times: np.ndarray, scales: Scales, stencil: Stencil | None = None
) -> np.ndarray:
    """A run (time, [point,] output) from its `own` times to `times`, and from its points to a `stencil`."""
    scaled = scales.scaled(torch.from_numpy(run)).numpy()
    pairs = zip(*lagrange_weights(own, times, log_time=is_geometric(own)), strict=True)
    frames = np.stack([np.tensordot(w[w != 0].astype(scaled.dtype), scaled[i[w != 0]], 1) for i, w in pairs])
    if stencil is not None:
        frames = _sample(frames.swapaxes(1, 2), stencil).swapaxes(1, 2)
    return scales.physical(torch.from_numpy(frames)).numpy()


def _diagonally(blocks: list[np.ndarray]) -> np.ndarray:
    """Each block in rows and columns of its own, with NaN elsewhere."""
    if len(blocks) == 1:
        return blocks[0]
    ends = np.cumsum([block.shape for block in blocks], 0)
    table = np.full(ends[-1], np.nan)
    for block, (row, column) in zip(blocks, ends, strict=True):
        table[row - len(block) : row, column - block.shape[1] : column] = block
    return table


def noise_by_output(design: ObservationDesign, names: tuple[str, ...]) -> np.ndarray:
    """(output, 2): the standard deviation in the output's units, and as a share of its value."""
    noise = design.noise_std or 0.0
    if not isinstance(noise, Mapping):
        return np.tile(Deviation.of(noise), (len(names), 1))
    require_known("output", noise, names, "observations.noise_std")
    if missing := [name for name in names if name not in noise]:
        raise InputError(
            f"observations.noise_std has no value for {missing[0]}. Give one, or set observations.fields."
        )
    return np.array([Deviation.of(noise[name]) for name in names])


def positions_inside(source: object, domain: Domain, where: str) -> np.ndarray:
    """(sensor, axis) from a table or an array."""
    if isinstance(source, str | Path | pd.DataFrame):
        positions, where = read_positions(source), where if isinstance(source, pd.DataFrame) else str(source)
    else:
        positions = np.atleast_2d(np.asarray(source, float))
    if positions.shape[1] != len(domain.axes):
        raise InputError(f"{where}: give positions as {', '.join(domain.axes)}.")
    if not (inside := domain.stencil(positions).inside).all():
        place = ", ".join(f"{value:g}" for value in positions[inside.argmin()])
        raise InputError(
            f"{where}: the sensor at ({place}) is outside the domain. Check its units, or leave it out."
        )
    return positions


def _sensors(
    domain: Domain, design: ObservationDesign, random: np.random.Generator
) -> tuple[np.ndarray, Stencil]:
    if design.resolution < 1 or not 0 <= design.masked < 1:
        raise InputError(
            "observations.resolution must be at least 1, and observations.masked from 0 to below 1."
        )
    if design.positions is None:
        shape = domain.shape if isinstance(domain, Grid) else (len(domain.points),)
        every = slice(design.resolution // 2, None, design.resolution)
        points = np.arange(len(domain.points)).reshape(shape)[(every,) * len(shape)].reshape(-1, 1)
        positions, stencil = (
            domain.points[points[:, 0]],
            Stencil(points, np.ones(points.shape), points[:, 0] >= 0),
        )
    else:
        positions = positions_inside(design.positions, domain, "observations.positions")
        stencil = domain.stencil(positions)
    kept = random.permutation(len(positions)) >= design.masked * len(positions)
    if design.block is not None:
        if len(design.block) != 2 * len(domain.axes):
            raise InputError(
                f"observations.block needs a from and a to for each of {', '.join(domain.axes)}."
            )
        shares = (positions - domain.bounds[:, 0]) / np.ptp(domain.bounds, axis=1)
        kept &= ((shares >= design.block[::2]) & (shares <= design.block[1::2])).all(-1)
    if not kept.any():
        raise InputError(
            "The observation settings leave no point to observe. Hide fewer, or widen the block."
        )
    return positions[kept], Stencil(*(part[kept] for part in stencil))


def _sample(frames: np.ndarray, stencil: Stencil) -> np.ndarray:
    """Interpolate (time, field, point) over the points that are not solid."""
    around = frames[..., stencil.indices]
    if around.shape[-1] == 1:
        return around[..., 0]
    weights = fluid_weights(stencil.weights, np.isnan(around))
    return np.where(weights.any(-1), (np.nan_to_num(around) * weights).sum(-1), np.nan)
