"""Calibration through a trained model, as a user calls it."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import latentda as lda
from latentda.inference import analysis
from latentda.observing import sites


def calibrate(model, table, noise=0.01, **settings):
    return lda.calibrate(model, lda.read_observations(table, noise), **settings)


@pytest.mark.parametrize("noise", [0.0005, 0.01, 0.05])
@pytest.mark.parametrize("method", ["adam", "gauss_newton", "esmda", "enkf"])
def test_intervals_hold_on_unseen_runs(model, unseen, sensors, method, noise):
    twin = lda.evaluate(model, unseen, None, lda.ObservationDesign(sensors, noise_std=noise), method=method)
    table, result = twin.to_pandas(), twin.calibration
    assert 0.8 < table.covered.mean() <= 0.99
    assert (table.status.str.contains("misfit|broken|ambiguous|converged")).mean() < 0.06
    assert ((result.lower <= result.estimate) & (result.estimate <= result.upper)).all()
    if method != "enkf":
        assert table.error.mean() < 0.25 + 80 * noise


def test_counting_surrogate_error_beats_ignoring_it(model, unseen, sensors):
    design = lda.ObservationDesign(sensors, noise_std=0.001)
    corrected, plain = (
        lda.evaluate(model, unseen, None, design, cost=c).summary().loc["mean"]
        for c in ("corrected", "plain")
    )
    assert corrected.error < plain.error / 2
    assert plain.coverage < 60 < corrected.coverage


def test_mcmc_agrees_with_adam(model, measure):
    adam, mcmc = (calibrate(model, measure()[0], method=method) for method in ("adam", "mcmc"))
    np.testing.assert_allclose(mcmc.upper - mcmc.lower, adam.upper - adam.lower, rtol=0.2)
    assert (abs(mcmc.estimate - adam.estimate) < 0.1 * (adam.upper - adam.lower)).all()


def test_sensors_between_frames(model, runs_of, sensors):
    finer = runs_of(40, seed=2, frames=9)
    twin = lda.evaluate(model, finer, None, lda.ObservationDesign(sensors, [0.3, 0.7, 0.9], noise_std=0.002))
    assert twin.to_pandas().covered.mean() > 0.8
    assert twin.to_pandas().error.mean() < 1


def test_a_case_does_not_depend_on_its_batch(model, measure, monkeypatch):
    tables = [measure(case)[0].assign(case=case) for case in range(5)]
    alone = np.concatenate([calibrate(model, table).estimate for table in tables])
    np.testing.assert_allclose(calibrate(model, pd.concat(tables)).estimate, alone, rtol=1e-4)
    monkeypatch.setattr(analysis, "VALUES_PER_CHUNK", 1)
    np.testing.assert_allclose(calibrate(model, pd.concat(tables)).estimate, alone, rtol=1e-4)


def test_cases_with_their_own_sensors_keep_their_order(model, unseen):
    random, readings = np.random.default_rng(0), []
    for case in range(3):
        design = lda.ObservationDesign(random.uniform(0, [1, 0.5], (6, 2)), noise_std=0.002)
        readings += lda.observe(unseen.select([case]), design).readings
    readings.append(replace(readings[0], case="again"))
    result = lda.calibrate(model, lda.Observations(("u", "v"), tuple(readings), 0.002))
    np.testing.assert_allclose(result.estimate[:, 0], unseen.parameters["speed"][[0, 1, 2, 0]], atol=0.01)


def test_very_many_values_are_averaged(model, unseen, monkeypatch):
    monkeypatch.setattr(sites, "MOST_VALUES", 200)
    monkeypatch.setattr("latentda.observing.groups.MOST_VALUES", 200)
    twin = lda.evaluate(replace(model), unseen, None, lda.ObservationDesign(noise_std=0.02, masked=0.2))
    assert len(twin.calibration.fits[0].observed) <= 200
    assert twin.to_pandas().covered.mean() > 0.8
    assert twin.to_pandas().error.mean() < 0.7


def test_the_answer_does_not_depend_on_units(runs, unseen, quick, model, sensors):
    factors = np.array([1e6, 1e-5], "f4")

    def converted(snapshots):
        parameters = {
            "speed": snapshots.parameters["speed"] * 1e9,
            "width": snapshots.parameters["width"] * 1e-7,
        }
        return replace(
            snapshots, parameters=parameters, read_run=lambda n: snapshots.read_run(n) * factors[:, None]
        )

    other = lda.fit(converted(runs), lda.OACAE(**quick), progress=False)
    noise = dict(zip("uv", (0.01 * factors).tolist(), strict=True))
    first = lda.evaluate(model, unseen, None, lda.ObservationDesign(sensors, noise_std=0.01)).calibration
    second = lda.evaluate(
        other, converted(unseen), None, lda.ObservationDesign(sensors, noise_std=noise)
    ).calibration
    assert np.mean(abs(second.estimate / [1e9, 1e-7] - first.estimate) / (first.upper - first.lower)) < 0.03


def test_known_values_from_a_table_are_matched_by_case(model, unseen, measure):
    table = pd.concat([measure(case)[0].assign(case=f"run{case}") for case in (0, 1)])
    known = pd.DataFrame({"Case": ["run1", "run0"], "Width [m]": unseen.parameters["width"][[1, 0]]})
    with pytest.raises(lda.InputError, match="no case column"):
        calibrate(model, table, known=known.drop(columns="Case"))
    result = calibrate(model, table, known=known)
    assert result.controls == ("speed",)
    np.testing.assert_allclose(result.estimate[:, 0], unseen.parameters["speed"][:2], atol=0.01)


def test_a_users_own_operator(model, unseen):
    def mean_speed_by_column(fields):
        return torch.hypot(fields["u"], fields["v"] + 1).mean(-2)

    frames = torch.tensor(np.stack([unseen.read_run(case)[[1, 4]] for case in range(40)])).view(
        40, 2, 2, 9, 14
    )
    values = mean_speed_by_column({"u": frames[:, :, 0], "v": frames[:, :, 1]}).numpy()
    values = values + 0.002 * np.random.default_rng(0).standard_normal(values.shape)
    result = lda.calibrate(model, lda.DerivedObservations(mean_speed_by_column, values, [0.4, 1.0], 0.002))
    truth = np.stack(list(unseen.parameters.values()), -1)[:40]
    assert abs(result.estimate / truth - 1).mean() < 0.01
    assert ((result.lower <= truth) & (truth <= result.upper)).mean() > 0.78


def test_a_biased_function_is_corrected_by_its_validation_runs(runs, unseen, sensors):
    x, y = torch.tensor(runs.domain.points.T)

    def rough(speed, width, time):
        blob = torch.exp(
            -((x - 0.2 - (1.1 * speed * time)[:, None]) ** 2 + (y - 0.25) ** 2) / width[:, None] ** 2
        )
        return torch.stack([blob, 0 * blob], 1)

    model = lda.wrap(rough, {"speed": (0.2, 0.8), "width": (0.15, 0.3)}, validation=runs)
    summary = lda.evaluate(model, unseen, None, lda.ObservationDesign(sensors, noise_std=0.01)).summary()
    assert summary.error["mean"] < 1.2
    assert summary.coverage["mean"] > 80


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        ({"x": 1.4}, {}, r"line 2: the sensor at \(1.4, 0.12\) is outside the model's domain"),
        ({"time": 7}, {}, "line 2: time 7 is outside the model's times, 0.2 to 1"),
        ({}, {"known": {"widht": 0.2}}, "unknown parameter 'widht'. Did you mean 'width'"),
        ({}, {"known": {"width": "wide"}}, "width is 'wide'. Give a number"),
        ({}, {"known": {"width": [0.2, 0.3]}}, "2 values of width for 1 cases"),
        ({}, {"known": {"width": 0.2, "speed": 0.3}}, "nothing to estimate"),
        ({}, {"priors": {"speed": {"low": 5}}}, "prior of speed lies outside"),
        ({}, {"priors": {"speed": {"mean": 0.5}}}, "mean with std"),
        ({}, {"method": "newton"}, "Did you mean 'gauss_newton'"),
        ({}, {"level": 90}, "between 0 and 1"),
        ({"u": "high"}, {}, "high"),
    ],
)
def test_bad_input_gets_one_clear_message(model, measure, tmp_path, change, settings, message):
    table = measure()[0].astype(object)
    for column, value in change.items():
        table.loc[0, column] = value
    table.to_csv(tmp_path / "probes.csv", index=False)
    with pytest.raises(lda.InputError, match=message):
        calibrate(model, tmp_path / "probes.csv", **settings)


def test_headers_are_matched_and_their_units_checked(model, measure):
    table = measure()[0]
    typed = table.rename(columns={"u": "U [m/s]", "x": "X (m)"}).assign(battery=3.3, remark="fine")
    np.testing.assert_array_equal(calibrate(model, typed).estimate, calibrate(model, table).estimate)
    with pytest.raises(lda.InputError, match="u is in cm/s, but the model's is in m s-1"):
        calibrate(model, table.rename(columns={"u": "u [cm/s]"}))
    with pytest.raises(lda.InputError, match="gives no time"):
        calibrate(model, table.drop(columns="time"))
    with pytest.raises(lda.InputError, match="the model's fields are u, v"):
        calibrate(model, table.rename(columns={"u": "p", "v": "q"}))


def test_a_case_of_gaps_never_returns_the_prior(model, measure):
    table = measure()[0]
    with pytest.raises(lda.InputError, match="case b"):
        calibrate(model, pd.concat([table.assign(case="a"), table.assign(case="b", u=np.nan, v=np.nan)]))


def test_result_converts_and_keeps_names_as_text(model, measure):
    result = calibrate(model, measure()[0].assign(case="<b>x</b>"))
    assert list(result.to_pandas()) == ["case", "parameter", "estimate", "lower", "upper", "status"]
    assert result.to_xarray().estimate.sel(parameter="width").item() == result.estimate[0, 1]
    assert "<b>" not in result._repr_html_()


def test_calibrating_loads_no_training_library(model, measure, tmp_path):
    model.save(tmp_path / "model")
    measure()[0].to_csv(tmp_path / "probes.csv", index=False)
    program = (
        "import sys, latentda as lda; lda.calibrate(lda.load('model'), lda.read_observations('probes.csv'));"
        "print({'lightning', 'torchmetrics', 'gpytorch', 'wandb', 'xarray', 'scipy'} & set(sys.modules))"
    )
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert done.stdout.strip() == "set()"


def test_experiments_under_another_name_than_case_are_not_merged(model, measure):
    table = measure()[0]
    with pytest.raises(lda.InputError, match="for each value of 'experiment'"):
        calibrate(model, pd.concat([table.assign(experiment=name) for name in ("first", "second")]))
    repeats = pd.concat([table, table]).assign(site="lab", reading=range(2 * len(table)))
    assert calibrate(model, repeats).cases == ("0",)
