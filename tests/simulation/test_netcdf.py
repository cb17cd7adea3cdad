from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

from latentda.core.domain import Grid, Mesh
from latentda.core.errors import InputError
from latentda.core.netcdf import write_snapshots
from latentda.core.snapshots import Snapshots
from latentda.readers.snapshots import read_snapshots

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


def with_named_outputs(times, domain=None):
    """In case n, the series is n + time / 3 and the number is n + 0.1."""
    cases = tuple(f"run{n}" for n in range(len(times or "ab")))
    steps = times or (np.zeros(1),) * len(cases)
    members = {
        "cases": cases,
        "parameters": {"step": np.arange(len(cases)) + 1.0},
        "times": times,
        "series": ("head",) if times else (),
        "numbers": ("flow",),
        "named_values": [
            np.c_[n + t / 3, np.full(len(t), n + 0.1)][:, 0 if times else 1 :] for n, t in enumerate(steps)
        ],
    }
    if domain is None:
        return Snapshots.without_fields(**members)
    return replace(snapshots_on(domain, times), **members)


OWN_STEPS = (np.array([1.0, 2.0]), np.array([1.5, 2.5]), np.array([3.0]))


@pytest.mark.parametrize("times", [None, OWN_STEPS[:2], OWN_STEPS])
@pytest.mark.parametrize("domain", [None, DOMAINS[0], DOMAINS[3]])
def test_named_outputs_keep_their_precision_and_gain_no_axis(tmp_path, domain, times):
    snapshots = with_named_outputs(times, domain)
    write_snapshots(snapshots, tmp_path / "runs.nc")
    data = xr.load_dataset(tmp_path / "runs.nc")
    xr.testing.assert_identical(data, snapshots.to_xarray())
    assert (data.flow.dims, data.flow.values[:2].tolist()) == (("case",), [0.1, 1.1])
    assert (data.flow.latentda_role, data.step.latentda_role) == ("output", "parameter")
    assert ("x" in data) == (domain is not None)
    if times:
        assert data["head"].ndim == 2
        assert data["head"][1].dropna(data["head"].dims[1]).values.tolist() == [1 + 1.5 / 3, 1 + 2.5 / 3]


def test_runs_with_their_own_steps_share_no_time_axis_and_read_back(tmp_path):
    snapshots = replace(
        snapshots_on(DOMAINS[0], OWN_STEPS, ("a", "b", "c")), parameters={"a": np.arange(3.0)}
    )
    write_snapshots(snapshots, tmp_path / "runs.nc")
    assert xr.load_dataset(tmp_path / "runs.nc").u.sizes == {"case": 3, "step": 2, "x": 3}
    again = read_snapshots(tmp_path / "runs.nc")
    for index, times in enumerate(OWN_STEPS):
        np.testing.assert_array_equal(again.times[index], times)
        np.testing.assert_array_equal(again.read_run(index), snapshots.read_run(index))


@pytest.mark.parametrize("name", ["dp/dx", "-flow", "flow ", "", "a\tb", "é" * 200, "case", "step"])
def test_a_name_that_the_file_cannot_hold_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="Rename"):
        write_snapshots(replace(with_named_outputs(None), numbers=(name,)), tmp_path / "runs.nc")
    assert not list(tmp_path.iterdir())
