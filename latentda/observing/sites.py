"""Where and when single values are measured, and the operator that reads them from a model's frames."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from latentda.core.domain import fluid_weights
from latentda.core.layout import OutputLayout
from latentda.observing.operators import AverageOfLogged, LinearOperator, Operator

MOST_VALUES = 2048
"""Past this, neighbouring values are averaged. They share their surrogate error, so little is lost."""
FEWEST_TIME_BINS = 8
_COLUMNS = "times", "positions", "outputs", "sensors"


@dataclass(frozen=True, eq=False)
class Sites:
    """A row per value, in order of time, output and position."""

    times: np.ndarray  # (value,)
    positions: np.ndarray  # (value, axis): zero for a series or a number
    outputs: np.ndarray  # (value,): an index into the model's
    sensors: np.ndarray  # (value,): the same number for the values of one instrument
    names: np.ndarray | None = None  # (sensor,): the user's, or empty
    derived: bool = False
    """Whether the values are those of the user's own operator, and so no output's."""

    @classmethod
    def product(
        cls, layout: OutputLayout, outputs: np.ndarray, times: np.ndarray, positions: np.ndarray
    ) -> "Sites":
        """Each output in turn: a field at each position and time, a series at each time, a number once."""
        parts = []
        for output in outputs:
            places = positions if layout.is_field(output) else np.zeros((1, positions.shape[1]))
            moments = layout.frame_times[[layout.number_frame]] if layout.is_number(output) else times
            place, moment = np.indices((len(places), len(moments))).reshape(2, -1)
            sensors = place if layout.is_field(output) else place + len(positions) + output
            parts.append(cls(moments[moment], places[place], np.full(len(place), output), sensors))
        return cls.joined(parts)

    @classmethod
    def joined(cls, parts: Sequence["Sites"]) -> "Sites":
        columns: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in _COLUMNS
        }
        return replace(parts[0], **columns)

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: np.ndarray) -> "Sites":
        return replace(self, **{name: getattr(self, name)[rows] for name in _COLUMNS})

    def digest(self) -> bytes:
        columns = self.times, self.positions, self.outputs, self.sensors
        return hashlib.sha256(b"".join(column.tobytes() for column in columns)).digest()

    def channels(self) -> np.ndarray:
        """(value,): the same number for one sensor's values of one output."""
        return unique_rows(np.c_[self.sensors, self.outputs])[1]

    def describe(self, value: int, layout: OutputLayout) -> str:
        if self.derived:
            return f"value {self.sensors[value]}"
        output = self.outputs[value]
        if not layout.is_field(output):
            return layout.outputs[output]
        name = "" if self.names is None else f"{self.names[self.sensors[value]]} "
        place = ", ".join(f"{coordinate:.4g}" for coordinate in self.positions[value])
        return f"{layout.outputs[output]} at {name}({place})"

    def bins(self, most: int, fewest_times: int = FEWEST_TIME_BINS) -> np.ndarray:
        """For each value, which of about `most` averages it joins. Sensors stay apart unless very many."""
        if len(self) <= most:
            return np.arange(len(self))
        times, time = np.unique(self.times, return_inverse=True)
        _, first, sensor = np.unique(self.sensors, return_index=True, return_inverse=True)
        time_bins = min(len(times), max(most // (self.channels().max() + 1), fewest_times))
        sensors_per_output = np.bincount(self.outputs[unique_rows(np.c_[self.sensors, self.outputs])[0]])
        budget = most // max((sensors_per_output > 1).sum(), 1)
        cell = _cells(self.positions[first], max(budget // time_bins, 1))[sensor]
        return unique_rows(np.stack([time * time_bins // len(times), self.outputs, cell], -1))[1]

    def averaged(self, bins: np.ndarray) -> "Sites":
        counts = np.bincount(bins)
        if len(counts) == len(self):
            return self
        means = np.stack(
            [np.bincount(bins, column) / counts for column in (self.times, *self.positions.T)], -1
        )
        return replace(self[np.unique(bins, return_index=True)[1]], times=means[:, 0], positions=means[:, 1:])

    def operator(self, layout: OutputLayout, bins: np.ndarray, order: int = 3) -> Operator:
        """Linear in space, over the points that are not solid, and of the given `order` in time."""
        averaged = self.linear_operator(layout, bins, order, 1 / np.bincount(bins)[bins])
        if averaged.size == len(self) or not averaged.scales.any_logged:
            return averaged
        return AverageOfLogged(
            averaged, self.linear_operator(layout, np.arange(len(self)), order, np.ones(len(self))), bins
        )

    def linear_operator(
        self, layout: OutputLayout, bins: np.ndarray, order: int, factors: np.ndarray
    ) -> LinearOperator:
        """Each bin is the sum of its values, times their `factors`."""
        points, weights = fluid_stencil(layout, self.positions, self.outputs)
        weights = weights * factors[:, None]
        value, corner = np.nonzero(weights)
        times, time = np.unique(self.times, return_inverse=True)
        frames, shares = layout.frame_weights(times, order)
        entry, side = np.nonzero(shares[time[value]])
        value, corner = value[entry], corner[entry]
        moment = time[value], side
        return LinearOperator(
            targets=bins[value],
            frames=frames[moment],
            sources=layout.starts[self.outputs[value]] + points[value, corner],
            weights=weights[value, corner] * shares[moment],
            between_frames=bool(np.count_nonzero(shares) > len(times)),
            scales=layout.scales[torch.from_numpy(self.outputs[np.unique(bins, return_index=True)[1]])],
        )


def fluid_stencil(
    layout: OutputLayout, positions: np.ndarray, outputs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Points and weights (value, neighbour), the weights zero at solid points and outside the domain.

    A series or a number is its own single point.
    """
    placed = layout.is_field(outputs)
    if not placed.any():
        return np.zeros((len(outputs), 1), int), np.ones((len(outputs), 1))
    first, inverse = unique_rows(positions)
    points, weights, inside = (part[inverse] for part in layout.domain.stencil(positions[first]))
    weights = fluid_weights(weights, layout.solid[(outputs * placed)[:, None], points] | ~inside[:, None])
    points[~placed], weights[~placed] = 0, np.arange(weights.shape[1]) == 0
    return points, weights


def unique_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first occurrence of each distinct row, in sorted order, and each row's place among those.

    Far quicker than `np.unique(axis=0)`, which compares rows as strings.
    """
    order = np.lexsort(rows.T[::-1])
    new = np.r_[True, (rows[order[1:]] != rows[order[:-1]]).any(-1)]
    inverse = np.empty(len(rows), int)
    inverse[order] = new.cumsum() - 1
    return order[new], inverse


def _cells(positions: np.ndarray, most: int) -> np.ndarray:
    """Split the positions in equal halves along each axis in turn, into at most `most` cells."""
    if len(positions) <= most:
        return np.arange(len(positions))
    axes = [column for column in positions.T if np.ptp(column) > 0] or [positions[:, 0]]
    cell = np.zeros(len(positions), int)
    for level in range(int(np.log2(most))):
        order = np.lexsort([axes[level % len(axes)], cell])
        counts = np.bincount(cell)
        rank = np.arange(len(cell)) - (counts.cumsum() - counts)[cell[order]]
        cell[order] = 2 * cell[order] + (2 * rank >= counts[cell[order]])
    return cell
