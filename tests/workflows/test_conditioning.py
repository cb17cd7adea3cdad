"""Forecasts and bands of a simulator that is smoothly wrong, against the truth that its sensors measured."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import latentda as lda
from latentda.workflows import posterior as stored
from latentda.workflows.bands import predict_band
from latentda.workflows.field_discrepancy import VALUES_AT_ONCE

X, TIMES, NOISE, CASES = np.linspace(0, 1, 21), np.linspace(0, 2, 9), 0.02, 12
MEASURED, SENSOR, FAR = slice(0, 11, 2), 4, 20
"""Of the points: sensors cover only the left half."""


def calibrated(growth=0.0, wave=0.25):
    """A model, the truth (case, time, point) with a `wave` that the model lacks, and the posterior."""

    def simulator(level, slope, time):
        return level[:, None] + (slope * (1 + growth * time))[:, None] * (1 + torch.tensor(X))

    model = lda.wrap(simulator, {"level": (-5, 5), "slope": (-5, 5)}, domain=[X], times=TIMES)
    random, time = np.random.default_rng(0), TIMES[:, None]
    level, slope, phase = random.uniform([1, 0.5, 0], [2, 1, 2 * np.pi], (CASES, 3)).T[..., None, None]
    truth = level + slope * (1 + growth * time) * (1 + X) + wave * np.sin(5 * X + 2 * time + phase)
    index = pd.MultiIndex.from_product([range(CASES), TIMES, X[MEASURED]], names=["case", "time", "x"])
    table = pd.DataFrame({"value": random.normal(truth[..., MEASURED], NOISE).ravel()}, index).reset_index()
    result = lda.calibrate(model, lda.read_observations(table, NOISE), method="gauss_newton")
    return model, truth, result.posterior()


@pytest.fixture(scope="module")
def steady():
    return calibrated()


def forecast(model, posterior):
    """(3, case, time, point): the estimate, lower and upper."""
    table = lda.forecast(model, posterior, positions=X[:, None]).to_pandas()
    table = table.assign(case=table.case.astype(int)).sort_values(["case", "time", "x"])
    return table[["estimate", "lower", "upper"]].to_numpy().T.reshape(3, CASES, len(TIMES), len(X))


def band(model, posterior):
    found = predict_band(model, posterior)
    edges = found.estimate, found.lower, found.upper
    return np.array([[edge.read_run(case)[:, 0] for case in range(CASES)] for edge in edges])


PREDICTIONS = pytest.mark.parametrize("predict", [forecast, band])


@PREDICTIONS
def test_at_the_sensors_the_interval_is_tighter_than_the_noise_and_holds(steady, predict):
    model, truth, posterior = steady
    estimate, lower, upper = predict(model, posterior)[..., MEASURED]
    true = truth[..., MEASURED]
    assert np.sqrt(np.mean((estimate - true) ** 2)) < 0.8 * NOISE
    assert np.mean(upper - lower) < 2 * 1.645 * NOISE
    assert np.mean((lower <= true) & (true <= upper)) > 0.85


@PREDICTIONS
def test_far_from_the_sensors_the_interval_is_wider_and_still_holds(steady, predict):
    model, truth, posterior = steady
    _, lower, upper = predict(model, posterior)
    width = (upper - lower).mean(1)
    assert (width[:, FAR] > 5 * width[:, SENSOR]).all()
    assert ((lower <= truth) & (truth <= upper))[..., FAR].mean() > 0.8


@PREDICTIONS
def test_without_the_readings_the_simulators_error_is_neither_removed_nor_counted(steady, predict):
    model, truth, posterior = steady
    estimate = predict(model, replace(posterior, traces=()))[0]
    assert np.sqrt(np.mean((estimate - truth)[..., MEASURED] ** 2)) > 5 * NOISE


def test_a_band_is_wider_where_the_simulator_was_found_wrong_than_where_it_is_right(steady):
    runs = steady, calibrated(wave=0)
    wrong, right = (np.ptp(band(model, posterior), axis=0) for model, _, posterior in runs)
    assert (np.median(wrong, 0) > 2 * np.median(right, 0)).all()


@PREDICTIONS
def test_with_certain_parameters_and_one_kind_of_error_it_is_kriging(steady, predict):
    model, _, posterior = steady
    certain = replace(
        posterior, samples=np.broadcast_to(posterior.estimate[:, None], posterior.samples.shape)
    )
    traces = [
        replace(each, sizes={"simulator: broad, by level": np.array([100.0])}) for each in certain.traces
    ]
    estimate, lower, upper = predict(model, replace(certain, traces=traces))[:, 0].reshape(3, -1)

    trace, (level, slope) = traces[0], certain.estimate[0]
    read = np.c_[trace.sites.times, trace.sites.positions]
    wanted = np.c_[TIMES.repeat(len(X)), np.tile(X, len(TIMES))]
    lengths = 0.3 * np.array([np.ptp(TIMES), np.ptp(model.layout.domain.bounds)])
    among, across = (
        100 * NOISE**2 * np.exp(-np.square((read[:, None] - other) / lengths).sum(-1) / 2)
        for other in (read, wanted)
    )
    gain = np.linalg.solve(among + np.diag(trace.variance), across)
    std = np.sqrt(100 * NOISE**2 - (across * gain).sum(0))
    np.testing.assert_allclose(
        estimate, level + slope * (1 + wanted[:, 1]) + trace.residual @ gain, atol=1e-4
    )
    # A forecast's ends are quantiles of draws.
    np.testing.assert_allclose(upper - lower, 2 * 1.645 * std, rtol=0.15 if predict is forecast else 0.005)


def test_the_interval_at_the_sensors_stays_tight_while_the_signal_grows():
    model, _, posterior = calibrated(growth=1)
    _, lower, upper = forecast(model, posterior)[..., MEASURED]
    assert np.mean(upper - lower) < 4 * 1.645 * NOISE


def test_a_whole_field_band_agrees_with_the_forecast_at_its_points(steady):
    model, _, posterior = steady
    fields, table = band(model, posterior), forecast(model, posterior)
    width = table[2] - table[1]
    ratio = (fields[2] - fields[1]) / width
    np.testing.assert_allclose((fields[0] - table[0]) / width, 0, atol=0.01)
    np.testing.assert_allclose(ratio.mean(1), 1, atol=0.2)


def test_a_saved_posterior_gives_the_same_conditioned_forecast(steady, tmp_path, monkeypatch):
    model, _, posterior = steady
    monkeypatch.setattr(stored, "digest_of", lambda path: "")  # a wrapped function has no folder
    mixed = replace(posterior, traces=(None, *posterior.traces[1:]))
    mixed.save(tmp_path, "model")
    loaded = stored.load_posterior(tmp_path)
    assert [trace is None for trace in loaded.traces] == [True] + [False] * (CASES - 1)
    np.testing.assert_array_equal(forecast(model, loaded), forecast(model, mixed))


def test_a_band_of_two_fields_on_a_large_grid_agrees_with_the_forecast_between_frames():
    x, y, times = np.linspace(0, 1, 60), np.linspace(0, 0.5, 40), [0.3, 1.6]
    assert 2 * len(x) * len(y) * len(times) > VALUES_AT_ONCE

    def simulator(level, slope, time):
        along, across = torch.meshgrid(torch.tensor(x), torch.tensor(y), indexing="xy")
        level, slope = level[:, None, None], slope[:, None, None]
        return torch.stack([level + slope * along, level * across - slope], 1)

    ranges = {"level": (-5, 5), "slope": (-5, 5)}
    model = lda.wrap(simulator, ranges, domain=[x, y], fields=["u", "v"], times=TIMES)
    table = pd.MultiIndex.from_product([TIMES, x[::15], y[::15]], names=["time", "x", "y"]).to_frame(False)
    random, wave = np.random.default_rng(0), 0.1 * np.sin(5 * table.x + 3 * table.y + 2 * table.time)
    table["u"], table["v"] = random.normal([1 + 2 * table.x + wave, table.y - 2 - wave], NOISE)
    result = lda.calibrate(model, lda.read_observations(table, NOISE), method="gauss_newton")

    found, columns, rows = predict_band(model, result, times), np.array([3, 28, 57]), np.array([35, 2, 20])
    edges = np.array([edge.read_run(0) for edge in (found.estimate, found.lower, found.upper)])
    estimate, lower, upper = edges[..., rows * len(x) + columns].reshape(3, -1)
    points = lda.forecast(model, result, times, positions=np.c_[x[columns], y[rows]]).to_pandas()
    points = points.sort_values(["time", "output", "x"])
    np.testing.assert_allclose(estimate, points.estimate, atol=1e-4)
    np.testing.assert_allclose(upper - lower, points.upper - points.lower, rtol=0.25)
    assert abs(edges[0] - model.predict(result.parameters(), times).read_run(0)).max() > 0.05
