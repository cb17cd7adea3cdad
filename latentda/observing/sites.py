"""Where and when single values are measured, and the operator that reads them from a model's frames."""

import hashlib
from dataclasses import dataclass

import numpy as np

from latentda.core.domain import fluid_weights
from latentda.core.layout import FieldLayout
from latentda.observing.operators import LinearOperator

MOST_VALUES = 2048
"""Past this, neighbouring values are averaged. They share their surrogate error, so little is lost."""
FEWEST_TIME_BINS = 8


@dataclass(frozen=True, eq=False)
class Sites:
    """A row per value, in order of time, field and position."""

    times: np.ndarray  # (value,)
    positions: np.ndarray  # (value, axis)
    fields: np.ndarray  # (value,): an index into the model's
    sensors: np.ndarray  # (value,): the same number for the values of one instrument
    names: np.ndarray | None = None  # (sensor,): the user's

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: np.ndarray) -> "Sites":
        return Sites(
            self.times[rows], self.positions[rows], self.fields[rows], self.sensors[rows], self.names
        )

    def digest(self) -> bytes:
        columns = self.times, self.positions, self.fields, self.sensors
        return hashlib.sha256(b"".join(column.tobytes() for column in columns)).digest()

    def describe(self, value: int, layout: FieldLayout) -> str:
        name = "" if self.names is None else f"{self.names[self.sensors[value]]} "
        place = ", ".join(f"{coordinate:.4g}" for coordinate in self.positions[value])
        return f"{layout.fields[self.fields[value]]} at {name}({place})"

    def bins(self) -> np.ndarray:
        """For each value, the average that it joins. Sensors stay apart unless there are very many."""
        if len(self) <= MOST_VALUES:
            return np.arange(len(self))
        times, time = np.unique(self.times, return_inverse=True)
        _, first, sensor = np.unique(self.sensors, return_index=True, return_inverse=True)
        budget = max(MOST_VALUES // len(np.unique(self.fields)), 1)
        time_bins = min(len(times), max(budget // len(first), FEWEST_TIME_BINS))
        cell = _cells(self.positions[first], max(budget // time_bins, 1))[sensor]
        return unique_rows(np.stack([time * time_bins // len(times), self.fields, cell], -1))[1]

    def averaged(self, bins: np.ndarray) -> "Sites":
        counts = np.bincount(bins)
        if len(counts) == len(self):
            return self
        first = np.unique(bins, return_index=True)[1]
        times, *coordinates = (
            np.bincount(bins, column) / counts for column in (self.times, *self.positions.T)
        )
        return Sites(times, np.stack(coordinates, -1), self.fields[first], self.sensors[first], self.names)

    def operator(self, layout: FieldLayout, bins: np.ndarray, order: int = 3) -> LinearOperator:
        """Linear in space, over the points that are not solid, and of the given `order` in time."""
        points, weights = fluid_stencil(layout, self.positions, self.fields)
        weights = weights / np.bincount(bins)[bins, None]
        value, corner = np.nonzero(weights)
        times, time = np.unique(self.times, return_inverse=True)
        frames, shares = layout.frame_weights(times, order)
        entry, side = np.nonzero(shares[time[value]])
        value, corner = value[entry], corner[entry]
        sources = self.fields[value] * layout.solid.shape[1] + points[value, corner]
        moment = time[value], side
        weights, between_frames = (
            weights[value, corner] * shares[moment],
            bool(np.count_nonzero(shares) > len(times)),
        )
        return LinearOperator(bins[value], frames[moment], sources, weights, between_frames)


def fluid_stencil(
    layout: FieldLayout, positions: np.ndarray, fields: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Points and weights (value, neighbour), the weights zero at solid points and outside the domain."""
    first, inverse = unique_rows(positions)
    points, weights, inside = (part[inverse] for part in layout.domain.stencil(positions[first]))
    return points, fluid_weights(weights, layout.solid[fields[:, None], points] | ~inside[:, None])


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
