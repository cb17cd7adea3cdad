"""Cell centres from OpenFOAM's description of a mesh by its faces."""

import numpy as np


def cell_centres(
    points: np.ndarray, offsets: np.ndarray, vertices: np.ndarray, owner: np.ndarray, neighbour: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's centroid, and all (vertex, cell) pairs. Face i is vertices[offsets[i]:offsets[i+1]]."""
    starts, sizes = offsets[:-1], np.diff(offsets)
    face = np.repeat(np.arange(len(sizes)), sizes)
    following = np.arange(1, len(vertices) + 1)
    following[offsets[1:] - 1] = starts

    # A face is a fan of triangles around its mean vertex.
    here, there = points[vertices], points[vertices[following]]
    middle = (np.add.reduceat(here, starts) / sizes[:, None])[face]
    normals = np.cross(there - here, middle - here)
    face_centres = _means(face, (here + there + middle) / 3, np.linalg.norm(normals, axis=1))
    face_normals = np.add.reduceat(normals, starts)

    # A cell is a pyramid on each face, with its apex at the mean of the faces' centres.
    cell = np.concatenate([owner, neighbour])
    side = np.concatenate([np.arange(len(owner)), np.arange(len(neighbour))])
    apex = _means(cell, face_centres[side], np.ones(len(cell)))[cell]
    volumes = np.abs(((face_centres[side] - apex) * face_normals[side]).sum(-1))
    centres = _means(cell, 0.75 * face_centres[side] + 0.25 * apex, volumes)

    inner = offsets[len(neighbour)]
    pairs = [np.stack([vertices, owner[face]], -1), np.stack([vertices[:inner], neighbour[face[:inner]]], -1)]
    return centres, np.concatenate(pairs)


def _means(group: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    weights = weights + np.finfo(float).tiny  # a wedge has faces of no area on its axis
    sums = np.stack([np.bincount(group, weights * column) for column in values.T], -1)
    return sums / np.bincount(group, weights)[:, None]
