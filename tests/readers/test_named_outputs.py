import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.stats import qmc

from latentda.core.errors import InputError
from latentda.readers.dependence import find_results
from latentda.readers.fields.arrays import label_arrays
from latentda.readers.fields.layout import Layout
from latentda.readers.settings import DataSettings
from latentda.readers.snapshots import read_single_run, read_snapshots

TIME, X = np.array([1.0, 2, 3]), np.array([0.0, 1])


@pytest.fixture
def mixed(runs):
    return runs.assign(
        flux=runs.u.sum(["x", "y"]).astype(float), peak=("case", [5.0, 6, 7, 8]), g=9.8 + 0 * runs.nu
    )


def assert_named(snapshots, mixed):
    assert (snapshots.series, snapshots.numbers) == (("flux",), ("peak",))
    assert list(snapshots.parameters) == ["speed", "nu"]
    np.testing.assert_array_equal(snapshots.named_values[2], np.c_[mixed.flux[2], [7, 7, 7]])


@pytest.mark.parametrize("fields", [["u", "p"], []])
@pytest.mark.parametrize("form", ["dataset", "arrays", "files"])
def test_series_and_numbers_alone_or_beside_fields(form, fields, mixed, tmp_path):
    source = mixed[[*fields, "speed", "nu", "flux", "peak", "g"]]
    if form == "arrays":
        source = {name: variable.values for name, variable in source.variables.items()}
    if form == "files":
        for case in mixed.case.values:
            source.sel(case=case, drop=True).to_netcdf(tmp_path / f"{case}.nc")
        source = tmp_path
    snapshots = read_snapshots(source, parameter_names=["speed", "nu"])
    assert snapshots.fields == tuple(fields)
    assert_named(snapshots, mixed)


def test_marks_and_chosen_outputs_tell_numbers_from_parameters(mixed):
    mixed = mixed.drop_vars("g")
    chosen = read_snapshots(mixed, fields=["flux", "peak"])
    assert_named(chosen, mixed)
    assert not chosen.fields
    assert read_snapshots(mixed, fields=["u"], parameter_names=["nu"]).outputs == ("u",)
    assert list(read_snapshots(mixed).parameters) == ["speed", "nu", "peak"]
    mixed.peak.attrs["latentda_role"], mixed.speed.attrs["latentda_role"] = "output", "parameter"
    assert_named(read_snapshots(mixed), mixed)
    assert read_snapshots(mixed, parameter_names=["nu"]).numbers == ("peak",)


def test_scalars_alone_need_to_be_told_apart(mixed):
    with pytest.raises(InputError, match=r"nu, peak\. Which are parameters"):
        read_snapshots(mixed[["nu", "peak"]])
    snapshots = read_snapshots(mixed[["peak"]], parameters=pd.DataFrame({"k": [1, 2, 3, 4]}))
    assert np.ravel(snapshots.named_values).tolist() == [5, 6, 7, 8]
    arrays = read_snapshots({"x": [1, 2, 3], "y": [4, 5, 7]}, parameter_names=["x"])
    assert np.ravel(arrays.named_values).tolist() == [4, 5, 7]


def test_a_series_for_each_label():
    head = np.arange(12.0).reshape(2, 2, 3)
    dataset = xr.Dataset(
        {"head": (("gauge", "case", "time"), head, {"units": "m"}), "k": ("case", [1, 2])},
        {"gauge": ["near", "far"], "time": TIME},
    )
    snapshots = read_snapshots(dataset)
    assert snapshots.units == {"near": "m", "far": "m"}
    np.testing.assert_array_equal(snapshots.named_values[1], head[:, 1].T)
    assert read_snapshots(dataset.assign(q=-dataset["head"]), fields=["q"]).series == ("q_near", "q_far")


def test_series_on_their_own_padded_times():
    arrays = {"time": [[1, 2, 3], [2, 4, np.nan]], "h": [[1, 2, 3], [4, 5, np.nan]], "k": [1, 2]}
    snapshots = read_snapshots(arrays)
    assert snapshots.times[1].tolist() == [2, 4] and snapshots.named_values[1].tolist() == [[4], [5]]
    shared = read_snapshots(arrays | {"time": TIME})
    assert shared.times[1].tolist() == [1, 2] and shared.named_values[1].tolist() == [[4], [5]]


def one_run(output):
    dataset = label_arrays(output, "the output", DataSettings(), single_run=True)
    return Layout(dataset, "the output", DataSettings(), single_run=True).snapshots()


@pytest.mark.parametrize(
    ("output", "kinds", "values"),
    [
        (
            {"a": 1.0, "x": 2, "t": 3.0, "mu": [4.0], "note": "ok"},
            ((), (), ("a", "x", "t", "mu")),
            [[1, 2, 3, 4]],
        ),
        ({"time": TIME, "y": -TIME, "q": 3.5}, ((), ("y",), ("q",)), [[-1, 3.5], [-2, 3.5], [-3, 3.5]]),
        ({"time": TIME, "x": TIME, "y": -TIME}, ((), ("x", "y"), ()), [[1, -1], [2, -2], [3, -3]]),
        ({"x": X, "u": X, "mu": 2.0}, (("u",), (), ("mu",)), [[2]]),
        (
            {"x": X, "time": TIME, "u": np.ones((3, 2)), "q": -TIME, "peak": 2},
            (("u",), ("q",), ("peak",)),
            [[-1, 2], [-2, 2], [-3, 2]],
        ),
    ],
)
def test_what_a_function_returns(output, kinds, values):
    run = one_run(output)
    assert (run.fields, run.series, run.numbers) == kinds and not run.parameters
    assert run.named_values[0].tolist() == values


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ({"x": TIME, "time": TIME, "u": np.ones((3, 3)), "q": TIME}, "q is ambiguous"),
        ({"x": TIME, "time": TIME, "q": TIME}, "q is ambiguous"),
        ({"x": X, "time": TIME, "u": np.ones((3, 2)), "last": X}, r"last is \(2,\)"),
        ({"time": TIME, "q": X}, r"q is \(2,\)"),
        ({"q": TIME}, "Give time as well, or x, for q"),
        ({"a": 1, "z": 1j}, "'z'"),
        ({"a": 1, "more": {"b": 2}}, "'more'"),
        ({"x": X, "u": np.ones((3, 2))}, "Give time as well"),
        ({"note": "ok"}, "holds no number"),
    ],
)
def test_no_returned_number_goes_unread(output, message):
    with pytest.raises(InputError, match=message):
        one_run(output)


def test_a_single_run_in_netcdf(mixed, tmp_path):
    mixed.isel(case=2, drop=True).to_netcdf(tmp_path / "out.nc")
    run = read_single_run(tmp_path / "out.nc", ["p", "peak"])
    assert run.outputs == ("p", "peak") and run.named_values[0].tolist() == [[7]] * 3
    np.testing.assert_array_equal(run.read_run(0).ravel(), mixed.p[2].values.ravel())


def sobol(count, width, seed=0):
    return qmc.Sobol(width, seed=seed).random(1024)[:count].T


RESULTS = {
    "sum": lambda a, b, c: a + b,
    "mostly one": lambda a, b, c: a + 0.2 * b,
    "product": lambda a, b, c: (1 + a) * (1 + b) / (1 + c),
    "decades": lambda a, b, c: 10 ** (5 * a - 3 * b * c),
    "hump": lambda a, b, c: np.sin(3 * a),
}


@pytest.mark.parametrize("count", [24, 300])
@pytest.mark.parametrize("name", RESULTS)
def test_a_result_does_not_become_a_parameter(name, count):
    a, b, c = sobol(count, 3)
    arrays = {"x": X, "u": np.outer(1 + a, 1 + X), "peak": RESULTS[name](a, b, c), "a": a, "b": b, "c": c}
    with pytest.raises(InputError, match=r": peak can be computed .*parameter_names='\[a,b,c\]'"):
        read_snapshots(arrays)
    assert read_snapshots(arrays, parameter_names=list("abc")).numbers == ("peak",)


def test_several_results_are_named_together():
    a, b, c = sobol(60, 3)
    scalars = {"a": a, "b": b, "c": c} | {name: result(a, b, c) for name, result in RESULTS.items()}
    assert find_results(scalars, list(scalars)) == list(RESULTS)


def test_the_results_of_a_hydrocode_are_found(reference_data):
    table = pd.read_csv(reference_data / "al5083" / "runs.csv", index_col="run")
    assert find_results({name: table[name].to_numpy() for name in table}, list(table)) == list(table)[11:]


A, B, C = sobol(64, 3)
DESIGNS = {
    "linear tie": [A, B, 3 - 2 * A],
    "power law": [1 + A, B, np.round((1 + A) ** -2.5, 5)],
    "noisy": [A, B, A + 0.05 * C],
    "noisy sum": [A, B, A + B + 0.5 * C],
    "fractions": [*np.random.default_rng(0).dirichlet([1, 1, 1, 1], 64).T, A],
    "one at a time": list(1 + np.kron(np.eye(3), np.linspace(-0.5, 0.5, 11))),
    "factorial": list(np.reshape(np.meshgrid(*[[1.0, 2, 3, 4]] * 3), (3, -1))),
    "halton": list(qmc.Halton(12, scramble=False).random(30).T),
}


@pytest.mark.parametrize("name", DESIGNS)
def test_a_design_is_not_refused(name):
    scalars = {f"k{index}": column for index, column in enumerate(DESIGNS[name])}
    assert find_results(scalars, list(scalars)) == []


def left_out_of(values, k, **settings):
    return read_snapshots(pd.DataFrame({"k": k, "q": values}), parameter_names=["k"], **settings).left_out


HEALTHY = {
    "decades": lambda k: 10 ** (12 * k - 6),
    "crossing zero": lambda k: k - 0.5,
    "pole": lambda k: 1 / (k - 0.5),
    "onset": lambda k: np.maximum(k - 0.9, 0),
    "onset above a floor": lambda k: np.maximum(k - 0.9, 1e-14),
    "onset above a baseline": lambda k: 1e-3 * (1 + k) + 100 * np.maximum(k - 0.95, 0),
    "two regimes": lambda k: (1 + k) * np.where(k > 0.7, 1e5, 1),
    "tail": lambda k: np.exp(-200 * k**2),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_an_output_of_any_spread_stays_and_a_fill_value_goes(name):
    for seed in range(8):
        k = np.random.default_rng(seed).random(30 + 10 * seed)
        values = HEALTHY[name](k)
        assert not left_out_of(values, k)
        values[[3, 5]] = 1e30, -1e10
        assert list(left_out_of(values, k)) == ["3", "5"]


def test_a_diverged_named_output_is_left_out_unless_kept():
    k = np.linspace(1, 2, 20)
    values = np.where(np.arange(20) == 4, 4321.5, k)
    assert "q blew up: it reaches 4.32e+03" in left_out_of(values, k)["4"]
    assert not left_out_of(values, k, keep=[4])
