"""How errors of each kind go together between values, from where and when those were measured."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from latentda.core.layout import OutputLayout
from latentda.inference.errors.systematic.geometry import Geometry
from latentda.observing.sites import Sites

MOST_BINS, FEWEST_TIME_BINS = 256, 2
MOST_UNBINNED = 1024
"""Different outputs are never averaged. With more bins than this, no systematic error is learnt."""
BROAD, FINE = 0.3, 0.1
"""The lengths and durations of a simulator's error, as shares of the domain and of the model's times."""
LONG_MEMORY = 0.3
"""As a share of the record. The short one is a step between readings, and the medium one lies between."""


def geometry_of(
    sites: Sites,
    layout: OutputLayout,
    stated: np.ndarray | None,
    slopes: Callable[[Tensor, Tensor], Tensor],
    device: torch.device,
    most_bins: int = MOST_BINS,
) -> Geometry | None:
    """`stated` is the noise's correlation between the values, if the user gave one."""
    bins = sites.bins(most_bins, FEWEST_TIME_BINS)
    counts = np.bincount(bins)
    if len(counts) > MOST_UNBINNED:
        return None
    averaging = np.zeros((len(counts), len(sites)))
    averaging[bins, np.arange(len(sites))] = 1 / counts[bins]

    def sharing(labels: np.ndarray) -> np.ndarray:
        members = np.zeros((len(counts), labels.max() + 1))
        np.add.at(members, (bins, labels), 1 / counts[bins])
        return members @ members.T

    channels, timed = sites.channels(), ~layout.is_number(sites.outputs) & (not sites.derived)
    correlations = {
        "independent": np.diag(1 / counts),
        "channel": sharing(channels),
        "sensor": sharing(np.unique(sites.sensors, return_inverse=True)[1]),
        "output": sharing(sites.outputs),
        "all": np.ones((len(counts),) * 2),
    }
    durations = _memories(np.unique(sites.times[timed]))
    for name, duration in durations.items():
        correlations[name] = _fading(sites.times, channels, duration, averaging)
    if not sites.derived:
        correlations |= smooth_correlations(centres := sites.averaged(bins), centres, layout)
    if stated is not None:
        correlations["stated"] = averaging @ stated @ averaging.T - correlations["independent"]

    repeats = {name for name, each in correlations.items() if np.allclose(each, correlations["independent"])}
    ramp = (sites.times - sites.times.min()) / (np.ptp(sites.times) or 1)
    return Geometry(
        bins=torch.as_tensor(bins, device=device),
        correlations={name: torch.as_tensor(each, device=device) for name, each in correlations.items()},
        distinct=frozenset(correlations) - (repeats - {"independent", "sensor"}),
        durations=durations,
        channels=torch.as_tensor(channels, device=device),
        ramp=torch.as_tensor(ramp, device=device),
        slopes=slopes,
    )


def smooth_correlations(left: Sites, right: Sites, layout: OutputLayout) -> dict[str, np.ndarray]:
    """Of the simulator's error. Half of a shared one is common to all outputs."""
    offsets = _coordinates(left, layout)[:, None] - _coordinates(right, layout)
    squared, same = np.square(offsets).sum(-1), left.outputs[:, None] == right.outputs
    broad, fine = (np.exp(-squared / (2 * length**2)) for length in (BROAD, FINE))
    everywhere = np.exp(-np.square(offsets[..., 0]) / (2 * BROAD**2))
    return {
        "broad": broad * same,
        "fine": fine * same,
        "broad, shared": broad * (1 + same) / 2,
        "everywhere": everywhere,
    }


def nearness(left: Sites, right: Sites, layout: OutputLayout) -> np.ndarray:
    """The correlation of an error that is shared only between close values of one output."""
    distance = np.linalg.norm(_coordinates(left, layout)[:, None] - _coordinates(right, layout), axis=-1)
    return np.exp(-distance / FINE) * (left.outputs[:, None] == right.outputs)


def _coordinates(sites: Sites, layout: OutputLayout) -> np.ndarray:
    """(value, 1 + axis): as shares of the model's times, on its own clock, and of its longest side."""
    clock = np.log if layout.log_time else np.asarray
    times = clock(sites.times.clip(layout.frame_times[0])) / (np.ptp(clock(layout.frame_times)) or 1)
    side = np.ptp(layout.domain.bounds, axis=1).max() if layout.fields else 1
    return np.c_[times, sites.positions / side]


def _memories(times: np.ndarray) -> dict[str, float]:
    if len(times) < 4:
        return {}
    short, long = np.median(np.diff(times)), LONG_MEMORY * np.ptp(times)
    return {"short memory": short, "medium memory": np.sqrt(short * long), "long memory": long}


def _fading(times: np.ndarray, channels: np.ndarray, duration: float, averaging: np.ndarray) -> np.ndarray:
    """Between the bins, of exp(−lag / duration) within each channel."""
    mixed = np.empty(averaging.shape)
    for values in np.split(channels.argsort(kind="stable"), np.bincount(channels).cumsum()[:-1]):
        mixed[:, values] = averaging[:, values] @ np.exp(-abs(times[values, None] - times[values]) / duration)
    return mixed @ averaging.T
