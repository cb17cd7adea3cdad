"""Where fields live: a rectilinear grid or an unstructured mesh, and how to read them between points."""

import itertools
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from latentda.core.errors import InputError

if TYPE_CHECKING:
    from scipy.spatial import KDTree

AXES = ("x", "y", "z")


class Stencil(NamedTuple):
    """Interpolation to some positions: value = (field[indices] * weights).sum(-1), valid where `inside`."""

    indices: np.ndarray  # (position, neighbour)
    weights: np.ndarray  # (position, neighbour)
    inside: np.ndarray  # (position,)


def fluid_weights(weights: np.ndarray, solid: np.ndarray) -> np.ndarray:
    """A stencil's weights, shared out among the points that are not `solid`; all zero if none is left."""
    weights = np.where(solid | (abs(weights) < 1e-5), 0, weights)
    total = weights.sum(-1, keepdims=True)
    return weights / np.where(abs(total) > 1e-3, total, np.inf)


def bracket(nodes: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The two ascending `nodes` around each value, and their linear weights, each as (value, 2)."""
    left = np.clip(np.searchsorted(nodes, values, side="right") - 1, 0, max(len(nodes) - 2, 0))
    right = np.minimum(left + 1, len(nodes) - 1)
    gap = nodes[right] - nodes[left]
    share = np.divide(values - nodes[left], gap, out=np.zeros(len(values)), where=gap > 0)
    return np.stack([left, right], -1), np.stack([1 - share, share], -1)


@dataclass(frozen=True, eq=False)
class Grid:
    """A rectilinear grid with ascending coordinates, given as (x,), (x, y) or (x, y, z).

    Points are numbered with x fastest, as in an array over (z, y, x).
    """

    coordinates: tuple[np.ndarray, ...]

    def __post_init__(self) -> None:
        for axis, nodes in zip(AXES, self.coordinates, strict=False):
            if not (np.isfinite(nodes).all() and (np.diff(nodes) > 0).all()):
                raise InputError(f"The coordinates along {axis} must be finite, distinct and ascending.")

    @property
    def axes(self) -> tuple[str, ...]:
        return AXES[: len(self.coordinates)]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(nodes) for nodes in reversed(self.coordinates))

    @cached_property
    def points(self) -> np.ndarray:
        """Positions as (point, axis)."""
        if not self.coordinates:
            return np.zeros((0, 0))
        mesh = np.meshgrid(*reversed(self.coordinates), indexing="ij")
        return np.stack([values.ravel() for values in reversed(mesh)], -1).astype(float)

    @property
    def bounds(self) -> np.ndarray:
        """(axis, 2). Coordinates are often cell centres, so the domain reaches half a cell past them."""
        return np.array(
            [
                (1.5 * n[0] - 0.5 * n[min(1, len(n) - 1)], 1.5 * n[-1] - 0.5 * n[max(-2, -len(n))])
                for n in self.coordinates
            ]
        )

    def stencil(self, positions: np.ndarray) -> Stencil:
        """Multilinear interpolation to `positions` (position, axis)."""
        brackets = [bracket(nodes, along) for nodes, along in zip(self.coordinates, positions.T, strict=True)]
        indices, weights = [], []
        for corner in itertools.product((0, 1), repeat=len(brackets)):
            picked = [(i[:, side], w[:, side]) for (i, w), side in zip(brackets, corner, strict=True)]
            indices.append(np.ravel_multi_index([i for i, _ in reversed(picked)], self.shape))
            weights.append(np.prod([w for _, w in picked], axis=0))
        return Stencil(np.stack(indices, -1), np.stack(weights, -1), _within(positions, self.bounds))


@dataclass(frozen=True, eq=False)
class Mesh:
    """Points (point, axis) and, where the source has them, the simplices (cell, axis + 1) that join them.

    Without cells the domain is the points' convex hull.
    """

    points: np.ndarray
    cells: np.ndarray | None = field(default=None)

    @property
    def axes(self) -> tuple[str, ...]:
        return AXES[: self.points.shape[1]]

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.points),)

    @property
    def bounds(self) -> np.ndarray:
        return np.stack([self.points.min(0), self.points.max(0)], -1)

    @cached_property
    def simplices(self) -> np.ndarray:
        if self.cells is not None:
            return self.cells
        if len(self.axes) == 1:
            order = np.argsort(self.points[:, 0])
            return np.stack([order[:-1], order[1:]], -1)
        from scipy.spatial import Delaunay  # slow to import, and grids never need it

        return Delaunay(self.points).simplices

    @cached_property
    def _locator(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, "KDTree", "KDTree"]:
        """Simplices with a volume, their corners and inverted edges, and trees of the points and centres."""
        from scipy.spatial import KDTree

        corners = self.points[self.simplices].astype(float)
        edges = (corners[:, 1:] - corners[:, :1]).transpose(0, 2, 1)
        kept = np.abs(np.linalg.det(edges)) > 1e-12 * np.linalg.norm(edges, axis=1).prod(-1)
        trees = KDTree(self.points), KDTree(corners[kept].mean(1))
        return self.simplices[kept], corners[kept], np.linalg.inv(edges[kept]), *trees

    def stencil(self, positions: np.ndarray) -> Stencil:
        """Barycentric interpolation to `positions` (position, axis)."""
        simplices, corners, inverses, points, centres = self._locator
        # A position on a point needs no cell, and whole fields are observed that way.
        distance, nearest = points.query(positions)
        indices = np.repeat(nearest[:, None], simplices.shape[1], 1)
        weights = np.zeros(indices.shape)
        weights[:, 0] = 1
        inside = distance <= 1e-7 * np.ptp(self.points, axis=0).max()

        for count in (8, 128, len(simplices)):  # stretched cells can hide behind many nearer centres
            pending = np.flatnonzero(~inside & _within(positions, self.bounds))
            for rows in np.array_split(pending, 1 + len(pending) * count // 2**20):
                if not len(rows):
                    continue
                near = centres.query(positions[rows], min(count, len(simplices)))[1].reshape(len(rows), -1)
                local = np.einsum("pcij,pcj->pci", inverses[near], positions[rows, None] - corners[near, 0])
                shares = np.concatenate([1 - local.sum(-1, keepdims=True), local], -1)
                best = np.arange(len(rows)), shares.min(-1).argmax(-1)
                indices[rows], weights[rows] = simplices[near[best]], shares[best]
                inside[rows] = shares[best].min(-1) > -1e-4
        return Stencil(indices, weights, inside)


Domain = Grid | Mesh
NOWHERE = Grid(())
"""The domain of runs that have no field: it has no axis and no point."""


def _within(positions: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    slack = 1e-6 * np.abs(bounds).max(-1)  # coordinates stored in single precision
    return ((positions >= bounds[:, 0] - slack) & (positions <= bounds[:, 1] + slack)).all(-1)
