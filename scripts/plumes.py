"""A closed-form simulator for scaling tests: drifting, spreading plumes, with up to twelve parameters."""

import numpy as np
from scipy.stats import qmc

import latentda as lda

RANGES = {"speed": (0.1, 0.5), "strength": (0.5, 2.0), "height": (-0.1, 0.1), "width": (0.1, 0.2)}
PLUMES = 3


def plume_runs(
    count: int, side: int, frames: int, parameters: int, mesh: bool = False, seed: int = 0
) -> lda.Snapshots:
    """The first `parameters` vary. Runs are computed as they are read, so they can be of any size."""
    names = [f"{name}{plume}" for plume in range(PLUMES) for name in RANGES]
    unit = np.full((count, len(names)), 0.5)
    unit[:, :parameters] = qmc.Halton(parameters, seed=seed).random(count)
    values = qmc.scale(unit, *np.tile(list(RANGES.values()), (PLUMES, 1)).T)
    axis, times = np.linspace(0, 1, side), np.linspace(0.2, 1, frames)
    scattered = np.r_[qmc.Halton(2, seed=0).random(side**2 - 4), [[0, 0], [0, 1], [1, 0], [1, 1]]]
    domain = lda.Mesh(scattered) if mesh else lda.Grid((axis, axis))
    (x, y), time = domain.points.T.astype("f4"), times[:, None].astype("f4")

    def read_run(case: int) -> np.ndarray:
        fields = np.zeros((frames, 2, len(x)), "f4")
        for plume, (speed, strength, height, width) in enumerate(values[case].reshape(PLUMES, -1).tolist()):
            squared = (x - 0.2 - speed * time) ** 2 + (y - 0.25 * (plume + 1) - height) ** 2
            blob = strength * np.exp(-squared / (width**2 * (1 + time)))
            fields += np.stack([blob, np.tanh(3 * blob) * speed], 1)
        return fields

    varying = dict(zip(names[:parameters], values.T, strict=False))
    return lda.Snapshots(
        tuple(map(str, range(count))), ("u", "v"), domain, varying, (times,) * count, read_run
    )
