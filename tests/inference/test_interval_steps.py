"""Each step from a posterior to an interval, against its exact value. `make mutations` removes each."""

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from scipy import stats

import latentda as lda
from latentda.checks.rehearsal import conformal_quantile

X, TIMES = np.linspace(0, 1, 12), np.arange(5.0)
MINIMISERS = pytest.mark.parametrize("method", ["adam", "gauss_newton"])


def parabola(level, slope, time):
    return level[:, None] + slope[:, None] * torch.tensor(X) + 0.4 * time[:, None] ** 2


@pytest.fixture(scope="module")
def validated():
    """A function that its validation runs show to be exact at the frames."""
    level, slope = stats.qmc.Halton(2, seed=0).random(300).T
    values = level[:, None, None] + slope[:, None, None] * X + 0.4 * TIMES[:, None] ** 2
    variables = {"u": (("case", "time", "x"), values), "level": ("case", level), "slope": ("case", slope)}
    runs = lda.read_snapshots(xr.Dataset(variables, {"time": TIMES, "x": X}))
    return lda.wrap(parabola, {"level": (0, 1), "slope": (0, 1)}, validation=runs)


def readings(time):
    return pd.DataFrame({"time": time, "x": X, "u": 0.5 + 0.5 * X + 0.4 * time**2})


@pytest.mark.parametrize(
    ("runs", "level", "rank"), [(9, 0.9, 9), (19, 0.9, 18), (20, 0.9, 19), (99, 0.9, 90), (40, 0.5, 21)]
)
@pytest.mark.parametrize("repeats", [1, 3])
def test_the_conformal_quantile_has_rank_n_plus_one_times_the_level(runs, level, rank, repeats):
    scores = (1 + torch.randperm(runs)).repeat(repeats)[:, None]
    assert conformal_quantile(scores, runs, level).item() == rank


def test_eight_runs_cannot_vouch_for_ninety_per_cent():
    assert conformal_quantile(torch.ones(8, 1), 8, 0.9) is None


@MINIMISERS
def test_rehearsal_stretches_an_overconfident_posterior_until_it_holds(validated, method):
    # The data say nothing and the prior is ten times too narrow, but the runs are uniform on (0, 1).
    observations = lda.read_observations(readings(1.0), 1e3)
    result = lda.calibrate(validated, observations, method=method, background_scale=0.01)
    np.testing.assert_allclose([result.lower[0], result.upper[0]], [[0.05] * 2, [0.95] * 2], atol=0.025)


@MINIMISERS
def test_the_error_between_frames_is_that_of_linear_interpolation(validated, method):
    on_frame, between = (
        lda.calibrate(validated, lda.read_observations(readings(time), 1e-3), method=method).fits[0].error_std
        for time in (1.0, 1.5)
    )
    np.testing.assert_allclose(on_frame, 1e-3, rtol=0.05)
    np.testing.assert_allclose(between, 0.4 * 0.5**2, rtol=0.01)


@MINIMISERS
def test_correlated_noise_is_rehearsed_as_correlated(validated, method):
    noise = 0.02**2 * np.exp(-abs(X[:, None] - X) / 3)
    matrix = np.c_[np.ones_like(X), X]
    std = np.sqrt(np.diag(np.linalg.inv(matrix.T @ np.linalg.solve(noise, matrix))))
    observations = lda.read_observations(readings(1.0), 0.02, correlation_length=3)
    result = lda.calibrate(validated, observations, method=method)
    np.testing.assert_allclose((result.upper - result.lower)[0], 2 * 1.645 * std, rtol=0.15)


def bounded(linear, method, deviations):
    """The linear problem with c held below its unbounded mean less some standard `deviations`."""
    mean, covariance = linear.posterior()
    bound = mean[2] - deviations * covariance[2, 2] ** 0.5
    priors = linear.priors | {"c": lda.Prior(high=bound, mean=0.2, std=0.8)}
    observations = lda.read_observations(linear.table, linear.noise)
    return lda.calibrate(linear.model, observations, priors=priors, method=method)


@MINIMISERS
@pytest.mark.parametrize("deviations", [-0.5, 0.0, 0.5])
def test_samples_have_the_moments_of_the_truncated_gaussian(linear, method, deviations):
    mean, covariance = linear.posterior()
    std = np.sqrt(np.diag(covariance))
    slope, cut = covariance[2] / std[2], stats.truncnorm(-np.inf, -deviations)
    samples = bounded(linear, method, deviations).samples[0]
    assert abs((samples.mean(0) - mean - slope * cut.mean()) / std).max() < 0.12
    np.testing.assert_allclose(samples.std(0), np.sqrt(std**2 - slope**2 * (1 - cut.var())), rtol=0.1)


@MINIMISERS
def test_a_bound_that_holds_one_control_widens_the_others_to_their_unbounded_interval(linear, method):
    mean, covariance = linear.posterior()
    std = np.sqrt(np.diag(covariance))
    result = bounded(linear, method, 4.0)
    denied = abs(4 * covariance[2] / std[2])
    assert result.status[0, 0].startswith("outside_range: c above")
    np.testing.assert_allclose((result.upper - result.lower)[0, :2], 2 * (denied + 2 * std)[:2], rtol=0.02)
    assert (result.lower[0, :2] < mean[:2]).all()
    assert (mean[:2] < result.upper[0, :2]).all()
