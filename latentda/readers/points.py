"""Telling a rectilinear grid from a mesh, given only points."""

import numpy as np

from latentda.core.domain import Domain, Grid, Mesh


def varying_axes(points: np.ndarray) -> np.ndarray:
    """False along an axis in which the points are flat, as z is in a 2-D case."""
    extent = np.ptp(points, axis=0)
    return extent > 1e-9 * extent.max() + 1e-7 * np.abs(points).max(0)


def domain_of(points: np.ndarray, cells: np.ndarray | None = None) -> tuple[Domain, np.ndarray]:
    """The grid that the points fill, or else their mesh, and the source's index of each of its points."""
    coordinates, indices = [], []
    for along in points.T:
        distinct, inverse = np.unique(along, return_inverse=True)
        # Text formats round to six digits, so one grid line has several nearby values.
        starts = np.diff(distinct, prepend=-np.inf) > 2e-6 * np.ptp(along)
        index = (np.cumsum(starts) - 1)[inverse]
        coordinates.append(np.bincount(index, along) / np.bincount(index))
        indices.append(index)
    shape = [len(nodes) for nodes in reversed(coordinates)]
    if np.prod(shape, dtype=float) == len(points):
        flat = np.ravel_multi_index(indices[::-1], shape)
        if len(np.unique(flat)) == len(points):
            return Grid(tuple(coordinates)), np.argsort(flat)
    return Mesh(points, cells), np.arange(len(points))
