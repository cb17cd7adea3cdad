"""Declared and learnt systematic errors, against closed forms and against the truth."""

import re

import numpy as np
import pandas as pd
import pytest
import torch

import latentda as lda
from latentda.inference.errors.systematic import effect
from latentda.inference.errors.systematic.evidence import weigh
from latentda.inference.errors.systematic.sizes import FITTED

X, TIMES, NOISE, CASES = np.linspace(0, 1, 8), np.linspace(0, 4, 11), 0.05, 60
T, ALONG = np.repeat(TIMES, len(X)), np.tile(X, len(TIMES))
SENSOR = np.tile(np.arange(len(X)), len(TIMES))


def design(time, along):
    return np.c_[1 + along, time * along / 2, time / 2]


def ramps(a, b, c, time):
    along = torch.tensor(X)
    return a[:, None] * (1 + along) + (b * time)[:, None] * along / 2 + (c * time)[:, None] / 2


@pytest.fixture(scope="module")
def model():
    return lda.wrap(ramps, dict.fromkeys("abc", (-10, 10)), domain=[X], times=TIMES)


def assert_gaussian(result, mean, covariance, tolerance):
    std = np.sqrt(np.diag(covariance))
    np.testing.assert_allclose((result.estimate[0] - mean) / std, 0, atol=tolerance)
    np.testing.assert_allclose((result.covariance[0] - covariance) / np.outer(std, std), 0, atol=tolerance)


@pytest.mark.parametrize("method", ["adam", "gauss_newton"])
@pytest.mark.parametrize("kinds", [["offset"], ["common_offset"], ["offset", "common_offset"]], ids="+".join)
def test_declared_offsets_give_the_closed_form_posterior(linear, method, kinds):
    x = linear.table.x.to_numpy()
    shared = {"offset": x[:, None] == x, "common_offset": np.ones((len(x),) * 2)}
    errors = linear.noise**2 * np.eye(len(x)) + 0.4**2 * sum(shared[kind] for kind in kinds)
    observations = lda.read_observations(linear.table, linear.noise, tolerance=dict.fromkeys(kinds, 0.4))
    result = lda.calibrate(linear.model, observations, priors=linear.priors, method=method)
    assert_gaussian(result, *linear.posterior(errors), 0.02)


def test_the_deviance_and_its_score_are_those_of_the_dense_restricted_likelihood(model, monkeypatch):
    random, matrix = np.random.default_rng(0), design(T, ALONG)
    values = matrix @ [1, 2, 3] + 0.2 * random.normal(size=len(X))[SENSOR] + random.normal(0, NOISE, len(T))
    settings, first_sizes = [], effect.first_sizes
    monkeypatch.setattr(effect, "first_sizes", lambda each: settings.append(each) or first_sizes(each))
    lda.calibrate(model, lda.read_observations(pd.DataFrame({"time": T, "x": ALONG, "value": values}), NOISE))
    (setting,) = settings

    residual = NOISE * setting.terms[0].binned_fit[0, 0].numpy()
    order = setting.terms[0].geometry.bins.numpy()
    residual, same, fit = residual[order], SENSOR[:, None] == SENSOR, values + residual[order]
    kinds = {
        "offset: channel, by level": NOISE**2 * same,
        "gain: channel, by value": np.outer(fit, fit) * same,
        "drift: channel, by ramp": NOISE**2 * np.outer(T / 4, T / 4) * same,
        "correlated noise: short memory, by noise": NOISE**2 * np.exp(-abs(T[:, None] - T) / 0.4) * same,
    }
    chosen = [[kind.name for kind in FITTED].index(name) for name in kinds]
    parts = np.stack(list(kinds.values()))

    def dense(variances):
        # The unknowns are integrated out under a prior with the variance of their ranges.
        total = NOISE**2 * np.eye(len(T)) + np.tensordot(variances, parts, 1) + 20**2 / 12 * matrix @ matrix.T
        precision = np.linalg.inv(total)
        pull = precision @ residual
        pushed = parts @ pull
        deviance = residual @ pull + np.linalg.slogdet(total).logabsdet
        return deviance, pushed @ pull, (precision * parts).sum((1, 2)), pushed @ precision @ pushed.T

    def packaged(variances):
        every = torch.zeros(1, len(FITTED), dtype=torch.float64)
        every[0, chosen] = torch.tensor(variances)
        marginal = setting.marginal(every)
        found, expected, _, overlap, _ = (each[0].numpy() for each in weigh(setting.terms, FITTED, marginal))
        return marginal.deviance.item(), found[chosen], expected[chosen], overlap[np.ix_(chosen, chosen)]

    none, some = np.zeros(4), np.array([9.0, 1e-4, 2.0, 0.5])
    assert packaged(some)[0] - packaged(none)[0] == pytest.approx(dense(some)[0] - dense(none)[0], rel=1e-4)
    for variances in none, some:
        for ours, exact in zip(packaged(variances)[1:], dense(variances)[1:], strict=True):
            np.testing.assert_allclose(ours, exact, rtol=1e-3)


def red_noise(random):
    correlation = np.exp(-abs(T[:, None] - T) / 1.5) * (SENSOR[:, None] == SENSOR)
    return random.normal(size=(CASES, len(T))) @ np.linalg.cholesky(correlation).T


FLAWS = {
    "offsets": lambda random, truth, clean: random.normal(0, 3 * NOISE, (CASES, len(X)))[:, SENSOR],
    "gains": lambda random, truth, clean: random.normal(0, 0.04, (CASES, len(X)))[:, SENSOR] * clean,
    "red noise": lambda random, truth, clean: 2 * NOISE * red_noise(random),
}


def calibrate_cases(model, values, **settings):
    columns = {"time": np.tile(T, CASES), "x": np.tile(ALONG, CASES), "value": values.ravel()}
    table = pd.DataFrame({"case": np.arange(CASES).repeat(len(T)), **columns})
    return lda.calibrate(model, lda.read_observations(table, NOISE), method="gauss_newton", **settings)


def linear_cases(flaw=None):
    random = np.random.default_rng(1)
    truth = random.uniform(1, 2, (CASES, 3))
    clean = truth @ design(T, ALONG).T
    return truth, clean + random.normal(0, NOISE, clean.shape) + (flaw(random, truth, clean) if flaw else 0)


def held(result, truth):
    return ((result.lower <= truth) & (truth <= result.upper)).mean()


@pytest.mark.parametrize("flaw", FLAWS)
def test_intervals_hold_under_sensor_errors_that_nobody_stated(model, flaw):
    truth, values = linear_cases(FLAWS[flaw])
    assert held(calibrate_cases(model, values, cost="plain"), truth) < 0.55
    assert 0.8 <= held(calibrate_cases(model, values), truth) < 0.99


@pytest.fixture(scope="module")
def rising():
    def rise(height, rate, time):
        return height[:, None] * (1 + torch.tensor(X)) * (1 - torch.exp(-rate * (time + 0.5)))[:, None]

    return lda.wrap(rise, {"height": (1, 6), "rate": (0.2, 2)}, domain=[X], times=TIMES)


def rising_cases(lateness):
    random = np.random.default_rng(2)
    truth, late = (
        random.uniform([3, 0.6], [4, 1], (CASES, 2)),
        lateness * random.uniform(0.5, 1.5, (CASES, 1)),
    )
    values = truth[:, :1] * (1 + ALONG) * (1 - np.exp(-truth[:, 1:] * (T + 0.5 + late)))
    return truth, random.normal(values, NOISE)


def test_intervals_hold_under_a_late_clock(rising):
    truth, values = rising_cases(lateness=0.1)
    assert held(calibrate_cases(rising, values, cost="plain"), truth) < 0.55
    assert held(calibrate_cases(rising, values), truth) >= 0.8


@pytest.fixture(scope="module", params=["linear", "rising"])
def sound(request, model, rising):
    """(case, control): the width of sound data's intervals, over that with the stated noise alone."""
    cases = {"linear": (model, linear_cases()[1]), "rising": (rising, rising_cases(lateness=0)[1])}
    result, plain = (calibrate_cases(*cases[request.param], cost=cost) for cost in ("corrected", "plain"))
    return (result.upper - result.lower) / (plain.upper - plain.lower)


def test_the_typical_sound_case_keeps_its_width(sound):
    np.testing.assert_allclose(np.median(sound, 0), 1, atol=0.01)


@pytest.mark.xfail(
    strict=True, reason="A clock error is suspected by chance in about one sound case in five."
)
def test_sound_cases_keep_their_mean_width_within_ten_per_cent(sound):
    np.testing.assert_allclose(sound.mean(0), 1, atol=0.1)


@pytest.fixture(scope="module")
def decay():
    """At one sensor. A gain, a late clock and a larger `amount` are all the same to it."""

    def fading(amount, rate, time):
        return (amount * torch.exp(-rate * time))[:, None].expand(-1, len(X))

    return lda.wrap(fading, {"amount": (1, 10), "rate": (0.2, 3)}, domain=[X], times=TIMES)


def test_errors_that_the_unknowns_mimic_are_not_learnt(decay):
    time, random = np.linspace(0, 4, 41), np.random.default_rng(4)
    values = 5 * np.exp(-time) + 0.1 + random.normal(0, 0.01, len(time))
    result = lda.calibrate(
        decay, lda.read_observations(pd.DataFrame({"time": time, "x": 0, "value": values}), 0.01)
    )
    assert not {"gain", "clock"} & set(result.fits[0].budget)
    assert result.lower[0, 0] < 5 < result.upper[0, 0] < result.lower[0, 0] + 0.5


def test_the_estimated_noise_includes_what_grows_with_the_value(decay):
    time, random = np.linspace(0, 4, 201), np.random.default_rng(5)
    noise = 0.05 * 5 * np.exp(-time) * random.normal(size=len(time))
    table = pd.DataFrame({"time": time, "x": 0, "value": 5 * np.exp(-time) + noise})
    (fit,) = lda.calibrate(decay, lda.read_observations(table)).fits
    assert fit.noise_std["value"] == pytest.approx(noise.std(), rel=0.25)


def test_a_few_readings_with_unstated_relative_noise_hold(decay):
    time, random = np.linspace(0, 4, 11), np.random.default_rng(7)
    truth = random.uniform([3, 1], [8, 2], (150, 2))
    values = truth[:, :1] * np.exp(-truth[:, 1:] * time) * random.normal(1, 0.05, (len(truth), len(time)))
    table = pd.DataFrame(values, columns=time).rename_axis(index="case", columns="time").stack()
    result = lda.calibrate(decay, lda.read_observations(table.rename("value").reset_index().assign(x=0)))
    assert held(result, truth) > 0.75


def test_a_sharp_front_is_searched_for_before_a_sensor_is_blamed():
    x, times, random = np.linspace(0, 1, 33), np.linspace(0, 1, 12), np.random.default_rng(8)

    def front(speed, height, time):
        return height[:, None] * torch.sigmoid((0.05 + (speed * time)[:, None] - torch.tensor(x)) / 0.0025)

    model = lda.wrap(front, {"speed": (0.3, 0.9), "height": (1, 2)}, domain=[x], times=times)
    truth = random.uniform([0.35, 1.1], [0.85, 1.9], (CASES, 2))
    index = pd.MultiIndex.from_product([range(CASES), times, x[[6, 10, 16, 22]]], names=["case", "time", "x"])
    table = index.to_frame(index=False)
    speed, height = truth[table.case].T
    clean = height / (1 + np.exp((table.x - 0.05 - speed * table.time) / 0.0025))
    result = lda.calibrate(model, lda.read_observations(table.assign(value=random.normal(clean, 0.01)), 0.01))
    assert np.mean([bool(re.search("misfit|broken", status)) for status in result.status[:, 0]]) < 0.04


def test_small_offsets_on_a_weak_signal_are_no_misfit(model):
    random, offsets = np.random.default_rng(6), 1.7 * NOISE * (-1.0) ** SENSOR
    values = random.normal(design(T, ALONG) @ np.full(3, NOISE) + offsets, NOISE, (CASES, len(T)))
    assert set(calibrate_cases(model, values).status.ravel()) == {"ok"}


def test_a_misfit_has_no_findings(rising):
    result = calibrate_cases(rising, 100 * rising_cases(lateness=0)[1])
    assert all("misfit" in status for status in result.status[:, 0])
    assert not any(fit.findings for fit in result.fits)


def test_a_count_must_be_whole(decay):
    table = pd.DataFrame({"time": TIMES, "x": 0, "value": 0.5})
    with pytest.raises(lda.InputError, match="whole counts"):
        lda.calibrate(decay, lda.read_observations(table, distribution="poisson"))


def test_a_limit_is_not_taken_for_a_known_parameter(decay, tmp_path):
    (path := tmp_path / "readings.csv").write_text("time,x,value,amount\n0,0,5,<6\n1,0,2,<6\n")
    with pytest.raises(lda.InputError, match="amount has a limit"):
        lda.calibrate(decay, lda.read_observations(path, 0.1))


def test_stated_correlation_over_thousands_of_values_is_near_the_dense_closed_form(model):
    random, times = np.random.default_rng(3), np.linspace(0, 4, 300)
    time, along = np.tile(times, len(X)), X.repeat(len(times))
    root = NOISE * np.linalg.cholesky(np.exp(-abs(times[:, None] - times) / 0.3))
    matrix = design(time, along)
    values = matrix @ [1, 2, 3] + (random.normal(size=(len(X), len(times))) @ root.T).ravel()
    whitened = np.linalg.solve(root, np.c_[values, matrix].reshape(len(X), len(times), 4)).reshape(-1, 4)
    covariance = np.linalg.inv(whitened[:, 1:].T @ whitened[:, 1:])
    table = pd.DataFrame({"time": time, "x": along, "value": values})
    observations = lda.read_observations(table, NOISE, correlation_duration=0.3)
    result = lda.calibrate(model, observations, method="gauss_newton")
    assert_gaussian(result, covariance @ whitened[:, 1:].T @ whitened[:, 0], covariance, 0.1)
