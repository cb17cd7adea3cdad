import numpy as np
import pytest
import xarray as xr
from numpy import nan
from numpy.testing import assert_array_equal

from latentda.core.errors import InputError
from latentda.readers.observations import read_observations


def rows_of(observations, case=0):
    readings = observations.readings[case]
    return np.c_[readings.times, readings.positions, readings.values]


def test_a_column_per_output(save):
    observations = read_observations(save("case,time,h,h_std,rate\nb,2,4,0.1,9\nb,1,3,0.2,9\na,1,5,,8\n"))
    assert observations.fields == ("h", "rate") and observations.may_give_parameters
    assert observations.readings[1].positions.shape == (2, 0)
    assert_array_equal(rows_of(observations, 1), [[1, 3, 9], [2, 4, 9]])
    assert_array_equal(observations.readings[1].noise_std[:, 0], [0.2, 0.1])


def test_x_and_y_with_nothing_to_place_are_outputs(save):
    observations = read_observations(save("time,x,y,y_std\n1,2,3,0.5\n"))
    assert observations.fields == ("x", "y") and observations.readings[0].positions.shape == (1, 0)


MIXED = "time,x,u,flux,peak,rate\n1,0.5,2,,,9\n1,,,3,,9\n,,,,4,9\n"


def test_fields_series_and_numbers_in_one_table(save):
    expected = [[1, 0.5, 2, nan, nan, 9], [1, nan, nan, 3, nan, 9], [nan, nan, nan, nan, 4, 9]]
    assert_array_equal(rows_of(read_observations(save(MIXED))), expected)


@pytest.mark.parametrize(
    ("text", "column"),
    [(MIXED + "2,,5,,,9\n", "x"), (MIXED + ",,,5,,9\n", "time"), ("time,h\n1,2\n2,2\n3,2\n,2\n", "time")],
)
def test_an_output_that_has_a_coordinate_needs_it_in_every_row(text, column, save):
    with pytest.raises(InputError, match=f"line 5, column '{column}': the value is missing"):
        read_observations(save(text))


def test_a_logger_keeps_the_columns_that_name_no_sensor(save):
    positions = save("sensor,x\nP1,7\n", "positions.csv")
    observations = read_observations(save("time,P1_u,outflow\n0,1,2\n1,3,\n"), positions=positions)
    assert observations.fields == ("u", "outflow")
    assert_array_equal(rows_of(observations), [[0, 7, 1, nan], [0, nan, nan, 2], [1, 7, 3, nan]])


@pytest.mark.parametrize(("label", "noise"), [("sensor", "head_std"), ("output", "std"), ("Well", "sigma")])
def test_a_long_table_gives_an_output_for_each_label(label, noise, save):
    text = f"time,{label},head [m],{noise},rate\n1,near,2,0.1,9\n1,far,3,0.2,9\n2,NEAR,4,0.3,9\n"
    observations = read_observations(save(text))
    assert observations.fields == ("near", "far", "rate")
    assert observations.units == {"near": "m", "far": "m"} and not observations.unexplained
    assert_array_equal(rows_of(observations), [[1, 2, nan, 9], [1, nan, 3, 9], [2, 4, nan, 9]])
    assert_array_equal(observations.readings[0].noise_std[:, 0], [0.1, nan, 0.3])


def test_a_file_for_each_gauge(save, tmp_path):
    far = save("# time (min), head (m)\n10 250\n20 300\n", "far.txt")
    near = save("# taken 30 m from the well, by time of day\n#time [min] head[m]\n5   1.5\n", "near.txt")
    for source in (tmp_path / "*.txt", [far, near], {"far": far, "near": near}):
        observations = read_observations(source)
        assert observations.fields == ("far", "near")
        assert observations.units == {"time": "min", "far": "m", "near": "m"}
        assert_array_equal(rows_of(observations), [[10, 250, nan], [20, 300, nan], [5, nan, 1.5]])
    mixed = read_observations([near, save("x,u\n1,2\n")])
    assert mixed.fields == ("head", "u")
    assert_array_equal(rows_of(mixed), [[5, nan, 1.5, nan], [nan, 1, nan, 2]])


def test_files_of_other_cases_keep_their_column_names(save):
    observations = read_observations(
        [save(f"case,time,h\n{case},1,{case}\n", f"{case}.csv") for case in (2, 1)]
    )
    assert (observations.fields, observations.cases) == (("h",), ("1", "2"))


@pytest.mark.parametrize(
    ("other", "message"),
    [("time [s],h\n1,2\n", "time is in min .* but in s"), ("time,h,q\n1,2,3\n", "unclear which is 'b'")],
)
def test_files_that_do_not_fit_together(other, message, save):
    with pytest.raises(InputError, match=message):
        read_observations([save("time [min],h\n1,2\n", "a.csv"), save(other, "b.csv")])


def test_series_and_numbers_in_a_dataset():
    dataset = xr.Dataset(
        {
            "u": (("time", "x"), [[1, nan], [nan, 2]]),
            "flux": ("time", [3, nan]),
            "flux_std": 0.5,
            "peak": 4.0,
            "k": ((), 5.0, {"latentda_role": "parameter"}),
        },
        {"time": [0.1, 0.2], "x": [7, 8]},
    )
    observations = read_observations(dataset)
    assert observations.fields == ("u", "flux", "peak") and not observations.may_give_parameters
    expected = [
        [0.1, 7, 1, nan, nan],
        [0.2, 8, 2, nan, nan],
        [0.1, nan, nan, 3, nan],
        [nan, nan, nan, nan, 4],
    ]
    assert_array_equal(rows_of(observations), expected)
    assert observations.readings[0].noise_std[2, 1] == 0.5
    assert_array_equal(rows_of(read_observations(dataset[["flux"]])), [[0.1, 3]])


def test_the_published_measurements(reference_data):
    heads = read_observations(reference_data / "oude_korendijk" / "*.txt")
    assert heads.units == {"time": "min", "piezometer_h30": "m", "piezometer_h90": "m"}
    expected = np.loadtxt(reference_data / "oude_korendijk" / "piezometer_h90.txt")
    assert_array_equal(rows_of(heads)[-len(expected) :, [0, 2]], expected)

    shot = read_observations(reference_data / "copper" / "measured.txt")
    assert shot.units == {"time": "microseconds", "velocity": "m/s"}
    expected = np.loadtxt(reference_data / "copper" / "measured.txt")
    np.testing.assert_allclose(rows_of(shot), expected[np.argsort(expected[:, 0], kind="stable")])

    (features,) = read_observations(reference_data / "al5083" / "measured.csv").readings
    expected = np.loadtxt(reference_data / "al5083" / "measured.csv", delimiter=",", skiprows=1)
    assert_array_equal(np.r_[features.values[0], features.noise_std[0]], expected)
