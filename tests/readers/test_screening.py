import numpy as np
import pytest
import xarray as xr

from latentda.readers.snapshots import read_snapshots


def campaign(sizes, parameters):
    values = np.random.default_rng(0).standard_normal((len(sizes), 4, 8)) * np.reshape(sizes, (-1, 1, 1))
    columns = {f"k{index}": ("case", column) for index, column in enumerate(parameters)}
    dims = ("case", "time", "x")
    return xr.Dataset({"u": (dims, values), "v": (dims, -values), **columns}, {"time": [0.1, 0.2, 0.3, 0.4]})


@pytest.fixture
def ten():
    return campaign(np.ones(10), [np.arange(10.0)])


@pytest.mark.parametrize(
    ("place", "value", "reason"),
    [
        ((2, 5), np.inf, "u is infinite at time 0.3"),
        ((2, 5), 1e300, "u is infinite at time 0.3"),
        ((3, 5), np.nan, "u is NaN outside the solid cells at time 0.4"),
        ((3,), np.nan, "u is NaN outside the solid cells at time 0.4"),
        ((slice(None), 5), np.nan, "u is NaN where its other fields are not"),
        ((3,), 9.969209968386869e36, "u was never written at time 0.4"),
        ((3, 5), 500, "u blew up"),
    ],
)
def test_a_diverged_run_is_left_out_with_the_reason(place, value, reason, ten):
    ten.u[(4, *place)] = value
    snapshots = read_snapshots(ten)
    assert list(snapshots.left_out) == ["4"] and reason in snapshots.left_out["4"]
    assert snapshots.parameters["k0"][4] == 5
    np.testing.assert_array_equal(snapshots.read_run(4)[:, 0], ten.u[5].astype("f4"))


def test_the_user_has_the_last_word(ten):
    ten.u[4] *= 1e3
    assert list(read_snapshots(ten, keep=[4], exclude=[2]).left_out) == ["2"]
    assert not read_snapshots(ten, blow_up=1e4).left_out


@pytest.mark.parametrize("seed", range(8))
def test_runs_that_span_decades_stay_and_a_blown_up_one_goes(seed):
    rng = np.random.default_rng(seed)
    parameters = 10 ** rng.uniform(-2, 2, (1 + seed, 60))
    sizes = parameters[0] ** 2 / (1 + parameters[-1])
    sizes[7] = 1e4 * sizes.max()
    assert list(read_snapshots(campaign(sizes, parameters)).left_out) == ["7"]


def test_a_lone_large_run_stays_if_its_parameters_explain_it():
    speeds = np.array([1, 2, 3, 4, 5, 1e4])
    assert not read_snapshots(campaign(speeds, [speeds])).left_out
    assert list(read_snapshots(campaign(speeds, [np.arange(1.0, 7)])).left_out) == ["5"]


def test_solid_cells_may_differ_between_runs_but_not_in_one_run_alone(ten):
    assert list(read_snapshots(ten.where((ten.case != 3) | (ten.x > 2)).assign(k0=ten.k0)).left_out) == ["3"]
    assert not read_snapshots(ten.where(ten.x >= ten.case % 4).assign(k0=ten.k0)).left_out


def test_padding_is_a_shorter_run_and_nearly_equal_times_are_one(ten):
    short = ten.isel(case=[0], time=[0, 1])
    short = short.assign_coords(time=short.time.astype("f4").astype("f8"))
    snapshots = read_snapshots(xr.concat([short, ten], "case", join="outer"))
    assert snapshots.times[0].tolist() == [0.1, 0.2]
    assert snapshots.all_times().tolist() == [0.1, 0.2, 0.3, 0.4]
    np.testing.assert_array_equal(snapshots.read_run(0), snapshots.read_run(1)[:2])


def test_each_case_may_have_times_of_its_own(ten):
    times = np.outer(np.arange(1.0, 11), [1, 2, 3, 4])
    times[2, 3] = np.nan
    snapshots = read_snapshots(
        ten.drop_vars("time").rename(time="step").assign(time=(("case", "step"), times))
    )
    assert snapshots.times[2].tolist() == [3, 6, 9] and len(snapshots.read_run(2)) == 3
