"""Series and numbers, alone and beside fields, from training to forecasts."""

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from scipy.stats import qmc

import latentda as lda
from latentda.observing import groups
from latentda.training.settings import Auto
from latentda.workflows.posterior import Posterior

TIMES, X = np.geomspace(0.05, 10, 16), np.linspace(0, 1, 9)


def tank(count, seed, field=False, margin=0.0):
    """A series over 14 decades, a tiny signal on a large level, and a number."""
    unit = margin + (1 - 2 * margin) * qmc.Halton(2, seed=seed).random(count)
    mass, decay = qmc.scale(unit, [1, 0.2], [10, 3]).T[..., None]
    variables = {
        "trace": (("case", "time"), mass * np.exp(-decay * TIMES)),
        "pressure": (("case", "time"), 101325 + 1e-3 * np.sin(decay + np.log(TIMES))),
        "total": ("case", (mass / decay)[:, 0]),
        "mass": ("case", mass[:, 0]),
        "decay": ("case", decay[:, 0]),
    }
    if field:
        variables["u"] = ("case", "time", "x"), np.sin(decay[..., None] * X + TIMES[:, None] / 10)
    dataset = xr.Dataset(variables, {"time": TIMES} | ({"x": X} if field else {}))
    return lda.read_snapshots(dataset, parameter_names=["mass", "decay"])


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    lda.fit(tank(48, 0), progress=False).save(folder := tmp_path_factory.mktemp("tank") / "model")
    return lda.load(folder)


@pytest.fixture(scope="module")
def mixed(quick):
    return lda.fit(tank(48, 0, field=True), lda.OACAE(**quick), progress=False)


@pytest.fixture(params=["tables", "mixed"])
def either(request):
    return request.getfixturevalue(request.param)


def test_small_values_are_predicted_as_well_as_large_ones(either):
    runs = tank(20, 1, margin=0.05)
    true, predicted = runs.to_xarray(), either.predict(runs.parameters).to_xarray()
    assert abs(predicted.trace.values / true.trace.values - 1).max() < 0.02
    assert abs(predicted.total.values / true.total.values - 1).max() < 0.02
    assert abs(predicted.pressure.values - true.pressure.values).max() < 1e-5
    assert either.record["metrics"]["median_relative/trace"] < 0.01


def test_tables_get_the_process_and_fields_the_network(tables):
    assert tables.record["surrogate"] == "gp"

    assert Auto(folds=2).chosen(has_fields=False) == lda.GaussianProcess(folds=2)
    assert Auto(folds=2).chosen(has_fields=True) == lda.OACAE(folds=2)
    assert Auto(width=8).chosen(has_fields=False) == lda.OACAE(width=8)


def test_an_unmeasured_output_is_forecast_within_a_band_that_holds_and_stays_positive(either):
    runs = tank(80, 1, margin=0.05)
    design = lda.ObservationDesign(times=TIMES[:8], fields=["trace"], noise_std=0.1)
    twin = lda.evaluate(either, runs, None, design)
    table = lda.forecast(either, twin.calibration).to_pandas()
    true = runs.to_xarray()
    assert 0.82 < twin.to_pandas().covered.mean() < 0.97
    for name in ("trace", "pressure", "total"):
        rows, values = table[table.output == name], true[name].values.ravel()
        assert 0.8 < ((rows.lower <= values) & (values <= rows.upper)).mean() < 0.99
        assert rows.lower.min() > 0
    assert table[table.output == "total"].time.isna().all()
    band = lda.predict_band(either, twin.calibration).together().to_xarray()
    np.testing.assert_array_equal(band.trace_lower.values.ravel(), table[table.output == "trace"].lower)
    np.testing.assert_array_equal(band.total_upper, table[table.output == "total"].upper)


def test_a_number_filled_down_a_table_counts_once(tables):
    table = pd.DataFrame({"time": TIMES[:5], "trace": 4 * np.exp(-TIMES[:5]), "total": 4.1})
    once = table.assign(total=table.total.where(table.index == 2))
    filled, single = (lda.calibrate(tables, lda.read_observations(each, 0.1)) for each in (table, once))
    np.testing.assert_allclose([filled.lower, filled.upper], [single.lower, single.upper], rtol=1e-6)
    assert len(filled.fits[0].observed) == 6


def test_a_series_beside_each_sensor_counts_once(mixed):
    table = pd.DataFrame({"time": TIMES[[2, 9]].repeat(3), "x": np.tile(X[[2, 4, 7]], 2)})
    table = table.assign(u=np.sin(table.x + table.time / 10), trace=4 * np.exp(-table.time))
    result = lda.calibrate(mixed, lda.read_observations(table, 0.005))
    assert len(result.fits[0].observed) == 8
    np.testing.assert_allclose(result.estimate[0], [4, 1], rtol=0.01)


def test_averaged_readings_of_a_logged_series_are_unbiased(tables, monkeypatch):
    monkeypatch.setattr(groups, "MOST_VALUES", 8)
    time = np.linspace(0.05, 5, 400)
    result = lda.calibrate(
        tables, lda.read_observations(pd.DataFrame({"time": time, "trace": 4 * np.exp(-2 * time)}), 0.01)
    )
    assert len(result.fits[0].observed) == 8
    np.testing.assert_allclose(result.estimate[0], [4, 2], rtol=0.005)


def test_place_ranks_outputs_and_times():
    def outputs(slope, time):

        return torch.stack([slope * time, 0.6 * slope], -1)

    model = lda.wrap(outputs, {"slope": (0, 1)}, fields=["ramp", "flat"], times=[0.25, 0.5, 1.0])
    placement = lda.place(model, observations=lda.ObservationDesign(noise_std=0.01), count=50)
    assert list(placement.chosen.output) == ["ramp", "flat", "flat", "flat", "ramp", "ramp"]
    assert list(placement.chosen.time[[1, 5, 6]]) == [1, 0.5, 0.25]
    assert placement.expected_error[1, 0] == pytest.approx(100 * 0.01 * np.sqrt(2 / np.pi), rel=0.02)


def test_place_weighs_sensors_against_named_outputs(mixed):
    design = lda.ObservationDesign(fields=["u", "total"], noise_std=0.01)
    placement = lda.place(mixed, observations=design, count=2)
    assert set(placement.chosen.output.fillna("u")) == {"u", "total"}  # the field knows nothing of the mass


def test_the_error_of_a_table_with_many_parameters_is_not_flattered():
    """Kernels fitted to all of 64 runs would have bands that hold about a third of new runs."""

    def runs(unit):
        turned = unit @ np.random.default_rng(1).normal(size=(8, 3)) * 0.6
        values = np.sin(turned) + 0.5 * abs(unit[:, :3] - 0.5) + unit[:, :1] * unit[:, 1:4]
        table = pd.DataFrame(np.c_[unit, values], columns=[*"abcdefgh", "p", "q", "r"])
        return lda.read_snapshots(table, parameter_names=list("abcdefgh"))

    model = lda.fit(runs(qmc.Halton(8, seed=0).random(64)), progress=False)
    new = runs(np.random.default_rng(0).uniform(0.03, 0.97, (100, 8)))
    band, true = (
        lda.forecast(model, Posterior.certain(model.space, new.parameters)),
        np.vstack(new.named_values),
    )
    assert 0.82 < ((band.lower <= true) & (true <= band.upper)).mean() < 0.99


def test_a_calibrator_rehearses_once_for_the_same_sensors(tables, monkeypatch):
    table = pd.DataFrame({"time": TIMES[:5], "trace": 4 * np.exp(-TIMES[:5])})
    calibrator = lda.Calibrator(tables)
    calibrator.calibrate(lda.read_observations(table, 0.01))
    monkeypatch.delattr("latentda.workflows.calibrator.rehearse")
    again = calibrator.calibrate(lda.read_observations(table.assign(trace=2 * table.trace), 0.01))
    np.testing.assert_allclose(again.estimate[0], [8, 1], rtol=0.01)
