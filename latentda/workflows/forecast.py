"""Forecasts: any output at any time, measured or not, from samples of the parameters."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from latentda.core.errors import InputError, abridged, require_known
from latentda.core.layout import OutputLayout
from latentda.emulation.model import Model
from latentda.observing.forward import Forward
from latentda.observing.sites import Sites, fluid_stencil, unique_rows
from latentda.observing.slopes import Slopes
from latentda.workflows.conditioning import CaseErrors, Readings, condition
from latentda.workflows.observe import positions_inside
from latentda.workflows.posterior import Posterior
from latentda.workflows.result import Calibration
from latentda.workflows.traces import Trace

KEPT_SAMPLES = 100
VALUES_AT_ONCE = 768
"""The simulator's error is drawn jointly over so many values, at a cost that is cubic in them."""


@dataclass(frozen=True, eq=False)
class Forecast:
    """Each value lies between `lower` and `upper` with probability `level`."""

    layout: OutputLayout
    cases: tuple[str, ...]
    sites: Sites
    estimate: np.ndarray  # (case, value)
    lower: np.ndarray
    upper: np.ndarray
    samples: np.ndarray  # (case, sample, value): each sample is one whole curve of every output
    level: float

    def to_pandas(self) -> pd.DataFrame:
        """A row per case and value. A number has no time."""
        return self._index().assign(
            **{name: getattr(self, name).ravel() for name in ("estimate", "lower", "upper")}
        )

    def samples_to_pandas(self) -> pd.DataFrame:
        """The same rows, with a column per sample."""
        count = self.samples.shape[1]
        samples = pd.DataFrame(self.samples.swapaxes(1, 2).reshape(-1, count)).add_prefix("sample_")
        return pd.concat([self._index(), samples], axis=1)

    def _index(self) -> pd.DataFrame:
        layout, sites = self.layout, self.sites
        timeless, placed = (
            layout.is_number(sites.outputs) | (layout.times is None),
            layout.is_field(sites.outputs),
        )
        columns = {
            "time": np.where(timeless, np.nan, sites.times),
            "output": np.array(layout.outputs)[sites.outputs],
        }
        if placed.any():
            columns |= dict(zip(layout.domain.axes, np.where(placed, sites.positions.T, np.nan), strict=True))
        tiled = {name: np.tile(column, len(self.cases)) for name, column in columns.items()}
        return pd.DataFrame({"case": np.repeat(self.cases, len(sites)), **tiled})

    def __repr__(self) -> str:
        return repr(self.to_pandas())


@torch.no_grad()
def forecast(
    model: Model,
    calibration: Calibration | Posterior,
    times: ArrayLike | None = None,
    *,
    outputs: Sequence[str] | None = None,
    positions: object = None,
    samples: int = KEPT_SAMPLES,
    extrapolate: bool = False,
) -> Forecast:
    """By default all series and numbers and, given `positions`, the fields there.

    Each sample of the posterior goes through the corrected surrogate, gains a draw of the errors of
    surrogate and simulator, and is then conditioned on the readings.
    """
    posterior = calibration.posterior() if isinstance(calibration, Calibration) else calibration
    if not 0 < samples <= (most := posterior.samples.shape[1]):
        raise InputError(f"samples is {samples}, but the calibration has from 1 to {most}.")
    sites = forecast_sites(model, times, outputs, positions)
    points = np.concatenate([posterior.estimate[:, None], posterior.samples], 1)
    unit = model.space.to_unit(
        dict(zip(posterior.parameters, points.reshape(-1, points.shape[2]).T, strict=True))
    )
    unit = unit.view(*points.shape[:2], -1)
    if not extrapolate:
        model.space.require_covered(unit[:, 0], posterior.cases)

    shape, kept = (len(posterior.cases), len(sites)), np.random.default_rng(0).permutation(most)[:samples]
    estimate, lower, upper, drawn = *np.empty((3, *shape)), np.empty((shape[0], samples, shape[1]))
    for cases, readings in cases_by_readings(model, posterior):
        for values in _chunks(model, sites):
            draw = _Drawer(model, sites[values], readings)
            for case in cases:
                centre, draws = draw(unit[case], posterior.traces[case] if readings else None)
                ends = np.quantile(draws, [(1 - posterior.level) / 2, (1 + posterior.level) / 2], 0)
                estimate[case, values], drawn[case][:, values] = centre, draws[kept]
                lower[case, values], upper[case, values] = (
                    np.minimum(ends[0], centre),
                    np.maximum(ends[1], centre),
                )
    return Forecast(model.layout, posterior.cases, sites, estimate, lower, upper, drawn, posterior.level)


def forecast_sites(
    model: Model, times: ArrayLike | None, outputs: Sequence[str] | None, positions: object
) -> Sites:
    layout, chosen = model.layout, model.predictor.chosen_times(times)
    require_known("output", outputs or (), layout.outputs, "outputs")
    names = outputs or (layout.named if positions is None and layout.named else layout.outputs)
    if (fields := [name for name in names if name in layout.fields]) and positions is None:
        raise InputError(
            f"A table of {abridged(fields)} needs positions=, a table of {', '.join(layout.domain.axes)}. "
            "For whole fields, write a .nc file."
        )
    places = positions_inside(positions, layout.domain, "positions") if fields else layout.domain.points[:0]
    place = {name: index for index, name in enumerate(layout.outputs)}
    indices = np.array([place[name] for name in dict.fromkeys(names)])
    sites = Sites.product(layout, indices, layout.frame_times if chosen is None else chosen, places)
    if (solid := ~fluid_stencil(layout, sites.positions, sites.outputs)[1].any(1)).any():
        raise InputError(
            f"positions: {sites.describe(int(solid.argmax()), layout)} is in a solid cell. Leave it out."
        )
    return sites


def cases_by_readings(model: Model, posterior: Posterior) -> Iterator[tuple[list[int], Readings | None]]:
    """The cases that share each layout of readings. Those that keep none have None."""
    alike: dict[bytes, list[int]] = {}
    traces = posterior.traces or (None,) * len(posterior.cases)
    for case, trace in enumerate(traces):
        alike.setdefault(b"" if trace is None else trace.sites.digest(), []).append(case)
    for cases in alike.values():
        trace = traces[cases[0]]
        yield cases, None if trace is None else Readings(model, trace.sites)


def _chunks(model: Model, sites: Sites) -> Iterator[np.ndarray]:
    """Some of the values at a time, all of which the same runs reach."""
    kinds = np.zeros(len(sites), int)
    if model.held_out is not None and model.held_out.ragged:
        times, time = np.unique(sites.times, return_inverse=True)
        frames, weights = model.layout.frame_weights(times)
        kinds = unique_rows((model.held_out.store.present.numpy()[:, frames] | (weights == 0)).all(-1).T)[1][
            time
        ]
    for kind in np.unique(kinds):
        alike = np.flatnonzero(kinds == kind)
        yield from np.array_split(alike, -(-len(alike) // VALUES_AT_ONCE))


class _Drawer:
    """Draws of the values at some sites, case by case."""

    def __init__(self, model: Model, sites: Sites, readings: Readings | None) -> None:
        self.sites, self.readings = sites, readings
        self.forward = Forward.at(model, sites if readings is None else Sites.joined([readings.sites, sites]))
        self.slopes, self.scales = (
            Slopes(model, sites, torch.device("cpu")),
            model.layout.scales[torch.from_numpy(sites.outputs)],
        )

    def __call__(self, unit: Tensor, trace: Trace | None) -> tuple[np.ndarray, np.ndarray]:
        """The values at the first of the `unit` parameters, and with their errors at the others."""
        forward = self.forward
        scaled = forward.scaled(unit).double()
        if forward.correction is not None:
            scaled[1:] += forward.correction.draw_errors(unit[1:], torch.Generator().manual_seed(0))
        values = forward.scales.physical(scaled)
        centre, draws = values[0], values[1:]
        if self.readings is not None and trace is not None:
            errors = CaseErrors(self.readings, trace, unit[0], centre[: len(trace.sites)])
            samples = forward.error_samples(unit[:1], values[:1])[0]
            centre, draws = condition(errors, self.sites, self.slopes, centre, draws, samples)
        return self.scales.signed(centre).numpy(), self.scales.signed(draws).numpy()
