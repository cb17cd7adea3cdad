"""Each verdict is raised by a case that deserves it, and none leaves a tight interval that misses."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import latentda as lda


def calibrate(model, table, noise=0.01, **settings):
    return lda.calibrate(model, lda.read_observations(table, noise), **settings)


def kinds(result):
    return {verdict.kind for verdict in result.verdicts[0]}


def spans_the_range(result):
    return all(
        (lower, upper) == pytest.approx((p.low, p.high))
        for p, lower, upper in zip(
            result.model.space.parameters, result.lower[0], result.upper[0], strict=True
        )
    )


SPOILERS = {
    "centimetres": lambda table: table.assign(u=100 * table.u, v=100 * table.v),
    "kilometres": lambda table: table.assign(u=table.u / 1000, v=table.v / 1000),
    "swapped columns": lambda table: table.rename(columns={"u": "v", "v": "u"}),
    "another flow": lambda table: table.assign(u=np.cos(5 * table.x) / 2, v=table.y * table.time),
}


@pytest.mark.parametrize("noise", [0.01, None])
@pytest.mark.parametrize("spoiler", SPOILERS)
def test_data_that_do_not_fit(model, measure, spoiler, noise):
    result = calibrate(model, SPOILERS[spoiler](measure()[0]), noise)
    assert "misfit" in kinds(result)
    assert spans_the_range(result)
    assert "Check the units" in str(result)


def test_truth_outside_the_training_range(model, measure, runs_of):
    table, _ = measure(0, runs=runs_of(1, seed=0, ranges={"speed": (0.84, 0.85), "width": (0.2, 0.21)}))
    result = calibrate(model, table)
    assert "outside_range: speed above" in result.status[0, 0]
    assert result.upper[0, 0] == model.space["speed"].high


def test_known_value_outside_the_training_range(model, measure):
    result = calibrate(model, measure()[0], known={"width": 22.0})
    assert "outside_range: known width" in result.status[0, 0]


@pytest.mark.parametrize("noise", [0.01, None])
@pytest.mark.parametrize(
    "fault", [lambda u: u + 0.3, lambda u: 0 * u - 999, lambda u: 1 - u], ids=["offset", "code", "flipped"]
)
def test_a_broken_sensor_is_named_and_does_not_drag(model, measure, fault, noise):
    table, _ = measure()
    broken = (table.x == 0.4) & (table.y == 0.3)
    result = calibrate(model, table.assign(u=table.u.where(~broken, fault(table.u))), noise)
    without = calibrate(model, table.assign(u=table.u.where(~broken)), noise)
    assert result.status[0, 0] == "broken_sensor: u at (0.4, 0.3)"
    assert (abs(result.estimate - without.estimate) < 0.15 * (without.upper - without.lower)).all()


def test_one_wild_reading_is_named(model, measure):
    table, truth = measure()
    table.loc[9, "v"] = 9999
    result = calibrate(model, table)
    assert kinds(result) == {"broken_sensor"}
    np.testing.assert_allclose(result.estimate[0], truth, rtol=0.02)


def line(function, ranges, truth):
    x = torch.linspace(0, 1, 12, dtype=torch.float64)
    model = lda.wrap(lambda **given: function(x, *(v[:, None] for v in given.values())), ranges, domain=[x])
    return model, pd.DataFrame({"x": x.numpy(), "value": function(x, *truth).numpy()})


def test_only_a_ratio_is_determined():
    ranges = {"density": (80, 200), "viscosity": (0.2, 1), "speed": (1, 2)}
    result = calibrate(*line(lambda x, rho, mu, u: u + 300 * x * mu / rho, ranges, (120, 0.5, 1.4)))
    assert list(result.status[0]) == ["undetermined: only viscosity / density"] * 2 + ["ok"]
    assert result.upper[0, 0] - result.lower[0, 0] > 60


def test_several_fixed_combinations_are_counted():
    ranges = dict.fromkeys("abc", (0, 1))
    result = calibrate(*line(lambda x, a, b, c: a + b + (b + c) * x, ranges, (0.5, 0.5, 0.5)))
    assert set(result.status[0]) == {"undetermined: only 2 combinations of a, b, c"}


def test_a_parameter_without_effect():
    result = calibrate(*line(lambda x, a, b: a * x + 0 * b, {"a": (0, 1), "b": (0, 1)}, (0.3, 0.7)))
    assert list(result.status[0]) == ["ok", "undetermined: b"]


@pytest.mark.parametrize("method", ["adam", "gauss_newton", "mcmc"])
def test_two_separate_solutions(method):
    result = calibrate(*line(lambda x, a: a**2 * x, {"a": (-1, 1)}, (0.6,)), method=method)
    assert kinds(result) == {"ambiguous"}
    assert result.lower[0, 0] < -0.6 < 0.6 < result.upper[0, 0]
    assert (result.samples > 0).mean() == pytest.approx(0.5, abs=0.05)


def test_a_method_that_stops_early_says_so(model, measure):
    result = calibrate(model, measure()[0], method=lda.PlainAdam(iterations=3))
    assert "not_converged" in kinds(result)


def test_too_few_runs_for_the_level(model, measure):
    result = calibrate(model, measure()[0], level=0.99)
    assert result.status[0, 0] == "unchecked: too few held-out runs"
    assert spans_the_range(result)
    assert "needs 99 held-out runs" in str(result)


def test_the_plain_cost_admits_that_it_ignores_surrogate_error(model, measure):
    assert kinds(calibrate(model, measure()[0], cost="plain")) >= {"unchecked"}
    assert "unchecked" not in kinds(calibrate(replace(model, held_out=None), measure()[0], cost="plain"))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda table: table.assign(u=np.random.default_rng(0).permutation(table.u)),
        lambda table: table.assign(u=table.u.mean(), v=table.v.mean()),
        lambda table: table.assign(time=1.2 - table.time),
        lambda table: table.assign(x=1 - table.x),
    ],
    ids=["shuffled", "stuck", "reversed", "mirrored"],
)
def test_garbage_of_the_right_size_does_not_pass_as_unknown_noise(model, measure, spoil):
    assert "misfit" in kinds(calibrate(model, spoil(measure()[0]), noise=None))


@pytest.mark.parametrize("noise", [0.003, 0.3])
def test_good_data_of_unknown_noise_is_no_misfit(model, unseen, sensors, noise):
    observations = lda.observe(unseen, lda.ObservationDesign(sensors, noise_std=noise))
    result = lda.calibrate(model, replace(observations, noise_std=None))
    assert sum(v.kind == "misfit" for verdicts in result.verdicts for v in verdicts) <= 2


def test_one_reading_of_unknown_noise_determines_nothing(model, measure):
    assert kinds(calibrate(model, measure()[0].iloc[[9], :4], noise=None)) == {"undetermined"}


def test_a_late_reading_leaves_the_other_cases_their_intervals(runs, unseen, quick, sensors):
    def cut(snapshots, whole):
        ends = [5 if case < whole else 3 for case in range(len(snapshots))]
        times = tuple(each[:end] for each, end in zip(snapshots.times, ends, strict=True))
        return replace(snapshots, times=times, read_run=lambda case: snapshots.read_run(case)[: ends[case]])

    model = lda.fit(cut(runs, whole=3), lda.OACAE(**quick), progress=False, device="cpu")
    design = lda.ObservationDesign(sensors, noise_std=0.01)
    status = lda.evaluate(model, cut(unseen.select(range(3)), whole=1), None, design).calibration.status
    assert list(status[:, 0]) == ["unchecked: too few held-out runs", "ok", "ok"]

    assert len(lda.place(model, count=2).positions) == 2
    with pytest.raises(lda.InputError, match="3 runs reach"):
        lda.place(model, observations=lda.ObservationDesign(times=[1.0]))


def factorial_model(runs_of, quick, *levels):
    unit = np.array(list(itertools.product(*(np.linspace(0, 1, count) for count in levels))))
    return lda.fit(runs_of(len(unit), 0, unit=unit), lda.OACAE(**quick), progress=False, device="cpu")


def test_intervals_hold_between_the_levels_of_a_factorial_design(runs_of, quick, unseen, sensors):
    design = lda.ObservationDesign(sensors, noise_std=1e-4)
    scores = lda.evaluate(factorial_model(runs_of, quick, 6, 5), unseen, None, design).summary().loc["mean"]
    assert scores.coverage > 85
    assert scores.flagged < 5
    assert scores.width < 5


def test_two_levels_say_nothing_of_the_error_between_them(runs_of, quick, measure):
    model = factorial_model(runs_of, quick, 12, 2)
    assert "unchecked: two values of width" in calibrate(model, measure()[0]).status[0, 0]
    assert "unchecked" not in kinds(calibrate(model, measure()[0], known={"width": 0.3}))
