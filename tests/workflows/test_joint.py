"""Experiments that share parameters, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import qmc

import latentda as lda

TIMES, NOISE, LOADS = np.linspace(0.2, 2, 6), 0.1, {"a": 1.0, "b": 2.0, "c": 3.0}
RANGES = {"rate": (-6, 6), "level": (-6, 6), "load": (0.5, 3.5)}
PRIORS = {"rate": {"mean": 0.2, "std": 1.0}, "level": {"mean": 0.0, "std": 0.5}}


def response(rate, level, load, time):
    return level + rate * load * time


@pytest.fixture(scope="module")
def exact():
    return lda.wrap(response, RANGES, fields=["y"], times=TIMES)


def experiments(rate, levels, random):
    return pd.concat(
        pd.DataFrame({"case": case, "time": TIMES, "load": load}).assign(
            y=response(rate, level, load, TIMES) + NOISE * random.standard_normal(len(TIMES))
        )
        for (case, load), level in zip(LOADS.items(), levels, strict=True)
    )


def closed_form(table):
    """The mean and deviation of the common rate, and of each case's level."""
    matrix = np.c_[table.load * table.time, pd.get_dummies(table.case)].astype(float)
    precision = np.diag([1.0, 4, 4, 4])
    covariance = np.linalg.inv(matrix.T @ matrix / NOISE**2 + precision)
    return covariance @ (matrix.T @ table.y / NOISE**2 + precision @ [0.2, 0, 0, 0]), np.diag(
        covariance
    ) ** 0.5


@pytest.mark.parametrize("rows", [slice(None), [0, 1, 8, 10, 11, 15, 16]], ids=["one term", "three terms"])
@pytest.mark.parametrize(
    ("method", "tolerance"),
    [
        (lda.GaussNewton(tolerance=1e-9), 1e-4),
        (lda.Adam(tolerance=1e-9), 1e-3),
        (lda.ESMDA(members=4000), 0.1),
        (lda.EnKF(members=4000), 0.1),
        (lda.MCMC(), 0.2),
    ],
    ids=str,
)
def test_a_linear_case_matches_its_closed_form(exact, method, tolerance, rows):
    table = experiments(0.7, [0.3, -0.4, 0.1], np.random.default_rng(0)).iloc[rows]
    mean, std = closed_form(table)
    result = lda.calibrate(
        exact, lda.read_observations(table, NOISE), common=["rate"], priors=PRIORS, method=method
    )

    def unknowns(values):
        assert np.ptp(values[:, 0]) == 0
        return np.r_[values[0, 0], values[:, 1]]

    assert abs((unknowns(result.estimate) - mean) / std).max() < tolerance
    np.testing.assert_allclose(
        unknowns(result.upper - result.lower), 2 * 1.645 * std, rtol=max(tolerance, 0.04)
    )
    np.testing.assert_array_equal(result.known["load"], [1, 2, 3])
    assert "from columns of the measurements: load" in str(result)


@pytest.fixture(scope="module")
def trained():
    design = pd.DataFrame(
        qmc.scale(qmc.Halton(2, seed=0).random(48), [0.2, 0.5], [1.2, 3.5]), columns=["rate", "load"]
    ).rename_axis("case")
    outputs = design.reset_index().merge(pd.DataFrame({"time": TIMES}), how="cross")
    outputs["y"] = outputs.load * (1 - np.exp(-outputs.rate * outputs.time))
    return lda.fit(lda.read_snapshots(outputs[["case", "time", "y"]], parameters=design), progress=False)


def saturating(rate, random, noise, loads=LOADS):
    table = pd.DataFrame({"case": list(loads), "load": loads.values()}).merge(
        pd.DataFrame({"time": TIMES}), how="cross"
    )
    return table.assign(
        y=table.load * (1 - np.exp(-rate * table.time)) + noise * random.standard_normal(len(table))
    )


def test_three_experiments_narrow_a_common_parameter_as_theory_says(trained):
    random, rates = np.random.default_rng(0), np.linspace(0.3, 1.1, 150)
    results = [
        lda.calibrate(trained, lda.read_observations(saturating(rate, random, 0.02), 0.02), common="rate")
        for rate in rates
    ]
    lower, upper = (np.array([getattr(each, end)[0, 0] for each in results]) for end in ("lower", "upper"))
    information = 14 * np.square(TIMES * np.exp(-rates[:, None] * TIMES)).sum(1) / 0.02**2  # 1² + 2² + 3²
    assert np.median((upper - lower) * information**0.5 / (2 * 1.645)) == pytest.approx(1, abs=0.15)
    assert 0.85 <= ((lower <= rates) & (rates <= upper)).mean() <= 0.96


def test_repeats_of_one_experiment_do_not_average_away_the_surrogates_error(trained):
    def width(repeats):
        table = saturating(0.7, np.random.default_rng(0), 0, dict.fromkeys(range(repeats), 2.0))
        result = lda.calibrate(trained, lda.read_observations(table, 1e-7), common=["rate"])
        return (result.upper - result.lower)[0, 0]

    assert width(16) == pytest.approx(width(2), rel=0.3)


def test_noise_is_pooled_over_experiments_of_one_reading_each():
    model = lda.wrap(
        lambda stiffness, load: load / stiffness, {"stiffness": (1, 4), "load": (0, 9)}, fields=["sag"]
    )
    load, error = np.linspace(1, 8, 60), 0.05 * np.random.default_rng(0).standard_normal(60)
    table = pd.DataFrame({"case": range(60), "load": load, "sag": load / 2 + error})
    result = lda.calibrate(model, lda.read_observations(table), common=["stiffness"])
    assert result.fits[0].noise_std["sag"] == pytest.approx(error.std(), rel=0.15)
    assert result.estimate[0, 0] == pytest.approx(load @ load / (load @ table.sag), rel=1e-3)
    assert len(result.table()) == 1


def test_experiments_that_disagree_on_a_common_parameter_are_flagged(trained):
    random = np.random.default_rng(0)
    table = pd.concat([saturating(0.3, random, 0.01, {"a": 2.0}), saturating(1.1, random, 0.01, {"b": 2.0})])
    assert set(lda.calibrate(trained, lda.read_observations(table, 0.01)).status.ravel()) == {"ok"}
    assert "ok" not in lda.calibrate(trained, lda.read_observations(table, 0.01), common=["rate"]).status


@pytest.mark.parametrize(
    ("change", "common", "message"),
    [
        (lambda table: table.drop(columns="case"), ["rate"], "load has the values 1 and 2 in case 0"),
        (
            lambda table: table.assign(load=table.load.where(table.case != "b")),
            ["rate"],
            "no value in case b",
        ),
        (lambda table: table, ["load"], "column load, which makes that parameter known"),
        (lambda table: table, ["rat"], "Did you mean 'rate'"),
    ],
)
def test_bad_joint_input_gets_a_clear_message(exact, change, common, message):
    table = change(experiments(0.7, [0, 0, 0], np.random.default_rng(0)))
    with pytest.raises(lda.InputError, match=message):
        lda.calibrate(exact, lda.read_observations(table, NOISE), common=common)
