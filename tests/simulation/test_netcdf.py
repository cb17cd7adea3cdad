import numpy as np
import pytest
import xarray as xr

from latentda.core.domain import Grid, Mesh
from latentda.core.netcdf import write_snapshots
from latentda.core.snapshots import Snapshots

CORNERS = np.array([[0.0, 0], [1, 0], [0, 1], [1, 2]])
DOMAINS = [
    Grid((np.arange(3.0),)),
    Grid((np.arange(3.0), np.arange(2.0), np.arange(4.0))),
    Mesh(CORNERS),
    Mesh(CORNERS, np.array([[0, 1, 2], [1, 2, 3]])),
]


def snapshots_on(domain, times=None, cases=("first", "é")):
    def read_run(index):
        shape = (1 if times is None else len(times[index]), 2, len(domain.points))
        return np.random.default_rng(index).random(shape, "f4")

    units = {"u": "m/s", "a": "kg", "x": "m", "time": "s"}
    return Snapshots(cases, ("u", "p"), domain, {"a": np.array([1.0, 2.0])}, times, read_run, units)


@pytest.mark.parametrize("times", [None, (np.array([1.0, 2.0]), np.array([1.0, 1.5, 3.0]))])
@pytest.mark.parametrize("domain", DOMAINS)
def test_file_equals_the_dataset_in_memory(tmp_path, domain, times):
    snapshots = snapshots_on(domain, times)
    write_snapshots(snapshots, tmp_path / "runs.nc")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "runs.nc"), snapshots.to_xarray())


@pytest.mark.parametrize(("cases", "expected"), [(("3", "10"), [3, 10]), (("007", "7"), ["007", "7"])])
def test_labels_become_integers_only_if_nothing_is_lost(tmp_path, cases, expected):
    write_snapshots(snapshots_on(DOMAINS[0], cases=cases), tmp_path / "runs.nc")
    assert xr.load_dataset(tmp_path / "runs.nc").case.values.tolist() == expected
