from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import qmc

import latentda as lda

REFERENCE_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def reference_data():
    """Public data sets kept outside the project. Tests that need them skip when they are absent."""
    if not REFERENCE_DATA.is_dir():
        pytest.skip("the reference data is absent")
    return REFERENCE_DATA


RANGES = {"speed": (0.2, 0.8), "width": (0.15, 0.3)}


def plume(speed, width, time, x, y):
    """Two smooth fields: a drifting blob, and a wave whose steepness follows the same parameters."""
    blob = np.exp(-((x - 0.2 - speed * time) ** 2 + (y - 0.25) ** 2) / width**2)
    return np.stack([blob, np.sin(3 * speed * x + time) * width * (1 + y)])


def make_runs(count, seed, shape=(9, 14), frames=5, ranges=RANGES, unit=None):
    unit = qmc.Halton(2, seed=seed).random(count) if unit is None else unit
    values = dict(zip(RANGES, qmc.scale(unit, *np.transpose(list(ranges.values()))).T, strict=True))
    grid = lda.Grid((np.linspace(0, 1, shape[1]), np.linspace(0, 0.5, shape[0])))
    times = np.linspace(0.2, 1, frames)

    def read_run(index):
        point = values["speed"][index], values["width"][index]
        return np.stack([plume(*point, time, *grid.points.T) for time in times]).astype("f4")

    units = {"u": "m s-1", "v": "m s-1", "speed": "m s-1", "width": "m", "x": "m", "y": "m", "time": "s"}
    return lda.Snapshots(
        tuple(map(str, range(count))), ("u", "v"), grid, values, (times,) * count, read_run, units
    )


@pytest.fixture(scope="session", autouse=True)
def one_thread():
    """The tests run in parallel processes, and their tensors are small."""
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def runs_of():
    return make_runs


@pytest.fixture(scope="session")
def runs():
    return make_runs(48, seed=0)


@pytest.fixture(scope="session")
def unseen():
    return make_runs(60, seed=1)


@pytest.fixture(scope="session")
def quick():
    """Settings under which a network trains in a second or two."""
    sizes = {"width": 32, "latent_size": 8, "batch_size": 64, "epoch_batches": 20, "folds": 2}
    return sizes | {"autoencoder_epochs": 2, "regressor_epochs": 2, "refine_epochs": 4}


@pytest.fixture(scope="session")
def model(runs, quick):
    return lda.fit(runs, lda.OACAE(**quick), progress=False, device="cpu")


@pytest.fixture(scope="session")
def sensors():
    return np.array([(x, y) for x in (0.15, 0.4, 0.62, 0.85) for y in (0.12, 0.3)])
