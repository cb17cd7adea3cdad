"""Synthetic observations of simulation runs: sensors or whole fields, degraded and with noise."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from latentda.core.domain import Domain, Grid, Stencil, fluid_weights
from latentda.core.errors import InputError, check_seed, require_known
from latentda.core.layout import FieldLayout, lagrange_weights, within
from latentda.core.observations import Observations, Readings, check_noise_std
from latentda.core.snapshots import Snapshots
from latentda.readers.tables.parameters import read_positions
from latentda.workflows.settings import ObservationDesign


def observe(
    snapshots: Snapshots, design: ObservationDesign, seed: int = 0, layout: FieldLayout | None = None
) -> Observations:
    """Without times in the `design`, each run is seen at those of its own that a model's `layout` covers."""
    check_seed(seed)
    random = np.random.default_rng(seed)
    fields = tuple(design.fields or snapshots.fields)
    require_known("field", fields, snapshots.fields, "observations.fields")
    columns, noise = [snapshots.fields.index(name) for name in fields], noise_by_field(design, fields)
    positions, stencil = _sensors(snapshots.domain, design, random)

    readings, shared = [], {}
    for index, case in enumerate(snapshots.cases):
        own = times = snapshots.times_of(index)
        if design.times is not None and snapshots.times is not None:
            times = np.unique(np.asarray(design.times, float))
            if not (reached := within(own, times)).all():
                raise InputError(
                    f"observations.times: {times[reached.argmin()]:g} is outside the times of case {case} in "
                    f"{snapshots.source}, {own[0]:g} to {own[-1]:g}."
                )
        elif layout is not None:
            if not (covered := layout.covers(own)).any():
                layout.check_times(own, f"{snapshots.source}, case {case}")
            times = own[covered]
        run = snapshots.read_run(index)
        frames = np.stack(
            [
                w[w != 0].astype("f4") @ run[i[w != 0]][:, columns].swapaxes(0, 1)
                for i, w in zip(*lagrange_weights(own, times), strict=True)
            ]
        )
        values = _sample(frames, stencil).swapaxes(1, 2).reshape(-1, len(fields))
        if noise.any():
            values += noise.astype("f4") * random.standard_normal(values.shape, "f4")
        if times.tobytes() not in shared:
            shared[times.tobytes()] = (
                None if snapshots.times is None else times.repeat(len(positions)),
                np.tile(positions, (len(times), 1)),
            )
        readings.append(Readings(case, *shared[times.tobytes()], values))
    noise_std = dict(zip(fields, noise.tolist(), strict=True))
    if layout is not None:
        noise_std = {name: value for name, value in noise_std.items() if name in layout.fields}
    return Observations(fields, tuple(readings), noise_std, units=snapshots.units, source=snapshots.source)


def noise_by_field(design: ObservationDesign, fields: tuple[str, ...]) -> np.ndarray:
    check_noise_std(noise := design.noise_std or 0.0)
    if not isinstance(noise, Mapping):
        return np.full(len(fields), float(noise))
    require_known("field", noise, fields, "observations.noise_std")
    if missing := [name for name in fields if name not in noise]:
        raise InputError(
            f"observations.noise_std has no value for {missing[0]}. Give one, or set observations.fields."
        )
    return np.array([noise[name] for name in fields], float)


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
