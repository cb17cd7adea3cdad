"""Every method against the closed-form posterior of a linear model."""

import numpy as np
import pandas as pd
import pytest

import latentda as lda

# Each with its tolerance on the mean, in posterior standard deviations, and on the covariance.
METHODS = [
    (lda.Adam(tolerance=1e-9), 1e-4, 0.03),
    (lda.Adam(), 0.05, 0.03),
    (lda.GaussNewton(tolerance=1e-9), 1e-4, 0.03),
    (lda.PlainAdam(learning_rate=0.005, iterations=2000, tolerance=1e-9), 1e-2, 0.03),
    (lda.EnKF(members=4000), 0.1, 0.1),
    (lda.ESMDA(members=4000), 0.1, 0.1),
    (lda.MCMC(), 0.2, 0.2),
]


def calibrate(linear, table=None, noise=None, method=METHODS[2][0], cost="corrected", **reading):
    observations = lda.read_observations(
        linear.table if table is None else table, noise or linear.noise, **reading
    )
    return lda.calibrate(linear.model, observations, priors=linear.priors, method=method, cost=cost)


@pytest.mark.parametrize("cost", ["corrected", "plain"])
@pytest.mark.parametrize(("method", "mean_tolerance", "covariance_tolerance"), METHODS, ids=str)
def test_posterior(linear, method, mean_tolerance, covariance_tolerance, cost):
    mean, covariance = linear.posterior()
    std = np.sqrt(np.diag(covariance))
    result = calibrate(linear, method=method, cost=cost)

    assert np.abs((result.estimate[0] - mean) / std).max() < mean_tolerance
    assert np.abs((result.covariance[0] - covariance) / np.outer(std, std)).max() < covariance_tolerance
    np.testing.assert_allclose((result.upper - result.lower)[0], 2 * 1.645 * std, rtol=covariance_tolerance)
    assert set(result.status.ravel()) == {"ok"}
    assert "taken as exact" in str(result)


def test_enkf_approaches_the_posterior_as_members_grow(linear):
    mean, covariance = linear.posterior()
    observations = lda.read_observations(linear.table, linear.noise)

    def error(members):
        method = lda.EnKF(members=members)
        runs = [
            lda.calibrate(linear.model, observations, priors=linear.priors, method=method, seed=s)
            for s in range(6)
        ]
        return np.mean([np.abs(run.estimate[0] - mean) / np.sqrt(np.diag(covariance)) for run in runs])

    assert error(2000) < error(5) / 10


def test_one_time_is_3d_var(linear):
    rows = (linear.table.time == 2).to_numpy()
    result = calibrate(linear, linear.table[rows])
    np.testing.assert_allclose(result.estimate[0], linear.posterior(rows=rows)[0], atol=1e-4)


def test_correlated_noise(linear):
    time, x = linear.table.time.to_numpy(), linear.table.x.to_numpy()
    covariance = linear.noise**2 * np.exp(-abs(x[:, None] - x) / 0.4 - abs(time[:, None] - time) / 1.5)
    result = calibrate(linear, cost="plain", correlation_length=0.4, correlation_duration=1.5)
    np.testing.assert_allclose(result.estimate[0], linear.posterior(covariance)[0], atol=1e-4)


def test_noise_per_reading(linear):
    std = np.linspace(0.2, 0.6, len(linear.table))
    result = calibrate(linear, linear.table.assign(value_std=std))
    np.testing.assert_allclose(result.estimate[0], linear.posterior(np.diag(std**2))[0], atol=1e-4)


def test_cases_with_different_gaps_and_rows_are_each_solved_exactly(linear):
    kept = [np.arange(15) % 4 != 0, np.arange(15) > 2, np.arange(15) < 15]
    blanked = linear.table.assign(value=linear.table.value.where(kept[0]), case="blank")
    table = pd.concat(
        [blanked, linear.table[kept[1]].assign(case="short"), linear.table.assign(case="whole")]
    )
    expected = [linear.posterior(rows=rows)[0] for rows in kept]
    np.testing.assert_allclose(calibrate(linear, table).estimate, expected, atol=1e-4)


def test_repeated_readings_each_count(linear):
    twice = calibrate(linear, pd.concat([linear.table, linear.table]))
    np.testing.assert_allclose(
        twice.estimate, calibrate(linear, noise=linear.noise / 2**0.5).estimate, atol=1e-4
    )


@pytest.mark.parametrize("method", ["adam", "gauss_newton"])
def test_a_bound_gives_the_constrained_minimum(linear, method):
    mean, covariance = linear.posterior()
    bound = mean[1] - 0.15
    priors = linear.priors | {"b": lda.Prior(high=bound, mean=-0.4, std=0.5)}
    result = lda.calibrate(
        linear.model, lda.read_observations(linear.table, linear.noise), priors=priors, method=method
    )
    expected = mean + covariance[:, 1] / covariance[1, 1] * (bound - mean[1])
    np.testing.assert_allclose(result.estimate[0], expected, atol=0.01)
    assert result.samples[0, :, 1].max() <= bound + 1e-12
    assert (result.lower <= result.estimate).all()
    assert (result.estimate <= result.upper).all()


def test_a_log_normal_prior_is_normal_in_the_logarithm():
    model = lda.wrap(lambda k: k.log()[:, None].expand(-1, 4), {"k": (0.1, 50)}, domain=[np.arange(4)])
    table = pd.DataFrame({"x": np.arange(4), "value": 1.5})
    priors = {"k": {"median": np.e, "log_std": 0.1}}
    result = lda.calibrate(model, lda.read_observations(table, 0.2), priors=priors)
    assert np.log(result.estimate[0, 0]) == pytest.approx(1.25, abs=0.005)  # both have precision 100


def test_intervals_hold_with_estimated_noise(linear):
    random = np.random.default_rng(1)
    truth = linear.prior_mean + linear.prior_std * random.standard_normal((400, 3))
    values = truth @ linear.matrix.T + linear.noise * random.standard_normal((400, 15))
    table = pd.concat([linear.table.assign(value=row, case=case) for case, row in enumerate(values)])
    result = lda.calibrate(linear.model, lda.read_observations(table), priors=linear.priors)

    assert np.median([fit.noise_std["value"] for fit in result.fits]) == pytest.approx(linear.noise, rel=0.2)
    assert 0.86 < ((result.lower <= truth) & (truth <= result.upper)).mean() < 0.96
