"""Noise that is not one fixed Gaussian, against the maximum and curvature of its exact likelihood."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import optimize, stats

import latentda as lda

X, TRUTH, TRIALS, LIMIT = np.linspace(0, 1, 60), np.array([30.0, 3.0]), 40, 6.0
MINIMISERS = pytest.mark.parametrize("method", ["adam", "gauss_newton"])


def curve(point):
    return point[0] * np.exp(-point[1] * X)


@pytest.fixture(scope="module")
def model():
    def decay(height, rate):
        return height[:, None] * torch.exp(-rate[:, None] * torch.tensor(X))

    return lda.wrap(decay, {"height": (10, 39), "rate": (1, 6)}, domain=[X])


LAWS = {
    "share": ({"noise_std": "5%"}, lambda mean: stats.norm(mean, 0.05 * mean)),
    "lognormal": ({"noise_std": 0.3, "distribution": "lognormal"}, lambda mean: stats.lognorm(0.3, 0, mean)),
    "poisson": ({"distribution": "poisson"}, stats.poisson),
    "binomial": (
        {"distribution": "binomial", "trials": TRIALS},
        lambda mean: stats.binom(TRIALS, mean / TRIALS),
    ),
    "normal": ({"noise_std": 2.0}, lambda mean: stats.norm(mean, 2.0)),
}


def maximum(log_likelihood):
    """Where it lies, and the standard deviations that the curvature there gives."""
    best = optimize.minimize(lambda point: -log_likelihood(point), TRUTH, method="Nelder-Mead", tol=1e-8).x
    steps = np.diag(1e-3 * best)

    def second(one, other):
        corners = (i * j * log_likelihood(best + i * one + j * other) for i in (-1, 1) for j in (-1, 1))
        return sum(corners) / (4 * one.sum() * other.sum())

    curvature = -np.array([[second(one, other) for one in steps] for other in steps])
    return best, np.sqrt(np.diag(np.linalg.inv(curvature)))


def assert_at_maximum(model, method, column, stated, log_likelihood, deviations):
    best, std = maximum(log_likelihood)
    observations = lda.read_observations(pd.DataFrame({"x": X, "value": column}), **stated)
    result = lda.calibrate(model, observations, method=method, background_scale=np.inf)
    np.testing.assert_allclose((result.estimate[0] - best) / std, 0, atol=deviations)
    np.testing.assert_allclose(result.samples[0].std(0), std, rtol=0.05)


@MINIMISERS
@pytest.mark.parametrize("name", ["share", "lognormal", "poisson", "binomial"])
def test_the_estimate_and_its_spread_are_those_of_the_exact_likelihood(model, method, name):
    stated, law = LAWS[name]
    values = law(curve(TRUTH)).rvs(random_state=np.random.default_rng(0))

    def log_likelihood(point):
        about = law(curve(point))
        return (about.logpmf if name in ("poisson", "binomial") else about.logpdf)(values).sum()

    # Reweighting ignores what a share's variance says of the value: share × √readings deviations at most.
    deviations = 0.05 * len(X) ** 0.5 if name == "share" else 0.03
    assert_at_maximum(model, method, values, stated, log_likelihood, deviations)


def test_noise_as_a_share_solves_the_score_equation_of_the_gamma_likelihood(model):
    stated, law = LAWS["share"]
    values = law(curve(TRUTH)).rvs(random_state=np.random.default_rng(0))

    def log_likelihood(point):
        return stats.gamma.logpdf(values, 0.05**-2, scale=0.05**2 * curve(point)).sum()

    assert_at_maximum(model, "gauss_newton", values, stated, log_likelihood, 0.03)


@MINIMISERS
@pytest.mark.parametrize("name", ["normal", "lognormal"])
def test_a_reading_below_its_limit_counts_as_the_chance_of_being_below(model, method, name):
    stated, law = LAWS[name]
    values = law(curve(TRUTH)).rvs(random_state=np.random.default_rng(0))
    below = values < LIMIT
    assert 20 < below.sum() < 40

    def log_likelihood(point):
        about = law(curve(point))
        return np.where(below, about.logcdf(LIMIT), about.logpdf(values)).sum()

    column = np.where(below, f"<{LIMIT}", values.astype(str))
    assert_at_maximum(model, method, column, stated, log_likelihood, 0.03)
