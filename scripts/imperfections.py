"""Readings with one imperfection each, for any flow that can be read at given places and times."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

KINDS = "clean", "offset", "gain", "drift", "red", "relative", "clock", "position", "physics"

Flow = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From positions (time, sensor, axis) and times (time,) to values (time, sensor, field)."""


@dataclass(frozen=True)
class Setup:
    positions: np.ndarray  # (sensor, axis)
    times: np.ndarray
    noise: float
    clock: float
    position: float
    wander: float
    """How far the whole flow strays, which the simulator knows nothing of."""
    memory: float
    """The duration of red noise and of the wander."""


def readings(flow: Flow, setup: Setup, kind: str, random: np.random.Generator) -> np.ndarray:
    """(time, sensor, field)."""
    normal, times = random.standard_normal, setup.times
    lag, positions = abs(times[:, None] - times) / setup.memory, np.tile(setup.positions, (len(times), 1, 1))
    if kind == "clock":
        times = times + setup.clock * normal()
    elif kind == "position":
        positions = positions + setup.position * normal(setup.positions.shape)
    elif kind == "physics":
        smooth = np.linalg.cholesky(np.exp(-(lag**2) / 2) + 1e-9 * np.eye(len(times)))
        positions = positions + setup.wander * (smooth @ normal((len(times), positions.shape[2])))[:, None]
    values = flow(positions, times)
    noise, by_channel = setup.noise * normal(values.shape), normal(values.shape[1:])
    if kind == "offset":
        values = values + 2 * setup.noise * by_channel
    elif kind == "gain":
        values = values * (1 + 0.05 * by_channel)
    elif kind == "drift":
        values = values + 3 * setup.noise * by_channel * (times / times[-1])[:, None, None]
    elif kind == "relative":
        values = values * (1 + 0.1 * normal(values.shape))
    elif kind == "red":
        noise = np.tensordot(np.linalg.cholesky(np.exp(-lag)), noise, 1)
    return values + noise
