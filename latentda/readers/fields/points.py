"""Telling a rectilinear grid from a mesh, given only points."""

from typing import NamedTuple

import numpy as np

from latentda.core.domain import Domain, Grid, Mesh

MIN_FILL = 0.6
"""The share of a grid that cell centres must fill for the rest to count as solid cells."""


class Placement(NamedTuple):
    """A domain, and the source's index of each of its points: -1 in a solid cell."""

    domain: Domain
    order: np.ndarray

    def arrange(self, values: np.ndarray) -> np.ndarray:
        """Values over the source's points, along the last axis, as values over the domain's."""
        if values.shape[-1] == len(self.order) and (np.diff(self.order) == 1).all():
            return values
        return np.where(self.order < 0, np.nan, values[..., self.order])


def varying_axes(points: np.ndarray) -> np.ndarray:
    """False along an axis in which the points are flat, as z is in a 2-D case."""
    extent = np.ptp(points, axis=0)
    return extent > 1e-9 * extent.max() + 1e-7 * np.abs(points).max(0)


def same_points(first: np.ndarray, second: np.ndarray) -> bool:
    tolerance = 1e-5 * np.ptp(first, axis=0).max()
    return first.shape == second.shape and bool((abs(first - second) <= tolerance).all())


def place_points(points: np.ndarray, cells: np.ndarray | None = None, min_fill: float = 1.0) -> Placement:
    """On the grid that the points fill, or else on their own mesh."""
    coordinates, indices = [], []
    for along in points.T:
        distinct, inverse = np.unique(along, return_inverse=True)
        # Text formats round to six digits, so one grid line has several nearby values.
        starts = np.diff(distinct, prepend=-np.inf) > 2e-6 * np.ptp(along)
        index = (np.cumsum(starts) - 1)[inverse]
        coordinates.append(np.bincount(index, along) / np.bincount(index))
        indices.append(index)
    shape = [len(nodes) for nodes in reversed(coordinates)]
    if min_fill * np.prod(shape, dtype=float) <= len(points):
        order = np.full(np.prod(shape), -1)
        order[np.ravel_multi_index(indices[::-1], shape)] = np.arange(len(points))
        if (order >= 0).sum() == len(points):
            return Placement(Grid(tuple(coordinates)), order)
    return Placement(Mesh(points, cells), np.arange(len(points)))


def place_centres(centres: np.ndarray, corners: np.ndarray) -> Placement:
    """The same for cell centres. `corners` (pair, 2) lists each vertex with each cell that it belongs to."""
    placement = place_points(centres, min_fill=MIN_FILL)
    if isinstance(placement.domain, Grid) or centres.shape[1] != 2:
        return placement
    # A fan of triangles over the cells around each vertex leaves holes and steps in the domain open.
    vertex, cell = np.unique(corners, axis=0).T
    _, first, group, count = np.unique(vertex, return_index=True, return_inverse=True, return_counts=True)
    offset = centres[cell] - (np.add.reduceat(centres[cell], first) / count[:, None])[group]
    cell = cell[np.lexsort([np.arctan2(*offset.T), group])]
    third = np.flatnonzero(np.arange(len(cell)) - first[group] >= 2)
    triangles = np.stack([cell[first[group[third]]], cell[third - 1], cell[third]], -1)
    # Vertices on the front and on the back of a mesh that is one cell thick give each triangle twice.
    triangles = np.unique(np.sort(triangles), axis=0)
    return placement._replace(domain=Mesh(centres, triangles if len(triangles) else None))
