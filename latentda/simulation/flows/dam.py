"""The dam flow: OpenFOAM's interFoam, sampled on one grid whatever the barrier's height."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from latentda.core.domain import Grid
from latentda.core.errors import InputError
from latentda.readers.files import import_extra
from latentda.simulation.design import Design
from latentda.simulation.flows.dam_case import (
    BARRIER_X,
    COLUMNS,
    HEIGHT,
    INLET_HEIGHT,
    ROWS,
    WIDTH,
    column_centres,
    write_dam_case,
)
from latentda.simulation.flows.foam import FoamSimulator
from latentda.simulation.settings import DamFlow
from latentda.simulation.simulator import (
    VELOCITY_UNITS,
    CaseError,
    Point,
    Run,
    cell_centres,
    frame_times,
    require_positive,
)

COMMANDS = ("blockMesh", "interFoam")
X, Y = cell_centres(0, WIDTH, 64), cell_centres(0, HEIGHT, 64)


class Dam(FoamSimulator):
    def __init__(self, flow: DamFlow, design: Design) -> None:
        require_positive(design, DamFlow().ranges)
        if (highest := design["barrier_height"].max()) >= HEIGHT:
            raise InputError(f"barrier_height goes up to {highest:g}. Keep it below the tank's {HEIGHT} m.")
        self.times = frame_times(flow.duration, flow.frames)
        super().__init__(COMMANDS, flow.timeout)
        self.foamlib = import_extra("foamlib", "openfoam", "OpenFOAM's output")

    def run(self, points: Sequence[Point], folder: Path) -> list[Run]:
        (point,) = points
        write_dam_case(folder, point, self.times)
        self.solve(folder)
        written = list(self.foamlib.FoamCase(folder))[1:]
        if len(written) != len(self.times):
            raise CaseError(f"interFoam wrote {len(written)} of {len(self.times)} frames")
        cells = np.array([frame["U"].internal_field.T[:2] for frame in written])
        values = sample_on_grid(cells.reshape(-1, cells.shape[-1]), point["barrier_height"])
        values = values.reshape(len(self.times), 2, -1).astype("f4")
        return [Run(Grid((X, Y)), ("u", "v"), self.times, values, VELOCITY_UNITS)]


def sample_on_grid(cells: np.ndarray, barrier_height: float) -> np.ndarray:
    """Interpolate velocities (frame, cell) linearly to (frame, y, x): along the mesh's columns, then across.

    Walls are extra nodes that hold 0, as the barrier's inside does.
    """
    (before, above, behind), (low, high) = COLUMNS, ROWS
    shapes = [(low, before), (low, behind), (high, before), (high, above), (high, behind)]
    parts = np.split(cells, np.cumsum([rows * columns for rows, columns in shapes])[:-1], axis=1)
    blocks = [part.reshape(-1, *shape) for part, shape in zip(parts, shapes, strict=True)]
    mesh = np.block([[blocks[0], np.zeros((len(cells), low, above)), blocks[1]], blocks[2:]])
    edges = (0, *BARRIER_X, WIDTH)
    x = np.concatenate([cell_centres(edges[i], edges[i + 1], count) for i, count in enumerate(COLUMNS)])

    columns = np.empty((len(cells), len(Y), len(x)))
    for i, split in enumerate(np.interp(x, (0, BARRIER_X[0]), (INLET_HEIGHT, barrier_height))):
        first, floor = (low, barrier_height) if before <= i < before + above else (0, 0.0)
        weights = _linear_weights(np.r_[floor, column_centres(split)[first:]], Y)
        columns[..., i] = mesh[:, first:, i] @ weights[1:]

    grid = columns @ _linear_weights(x, X)
    weights = _linear_weights(np.r_[x[:before], BARRIER_X, x[-behind:]], X)
    left, right = columns[..., :before] @ weights[:before], columns[..., -behind:] @ weights[-behind:]
    return np.where(Y[:, None] < barrier_height, left + right, grid)


def _linear_weights(nodes: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """As (node, target). Past the last node its value holds."""
    return np.stack([np.interp(targets, nodes, unit) for unit in np.eye(len(nodes))])
