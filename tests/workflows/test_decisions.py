"""Degraded observations, prediction bands and sensor placement."""

import numpy as np
import pandas as pd
import pytest
import torch

import latentda as lda


@pytest.mark.parametrize(
    ("degradation", "points"),
    [({}, 126), ({"resolution": 2}, 28), ({"masked": 0.5}, 63), ({"block": [0, 0.5, 0, 1]}, 63)],
)
def test_degraded_observations(model, unseen, degradation, points):
    design = lda.ObservationDesign(times=[0.6], noise_std=0.01, **degradation)
    twin = lda.evaluate(model, unseen.select(range(10)), ["speed"], design)
    assert len(twin.calibration.fits[0].observed) == 2 * points
    assert twin.summary().error["mean"] < 0.6


def test_added_noise_has_the_size_asked(unseen):
    clean, noisy = (
        lda.observe(unseen, lda.ObservationDesign(noise_std=n)) for n in (0, {"u": 0.1, "v": 0.02})
    )
    difference = np.concatenate(
        [b.values - a.values for a, b in zip(clean.readings, noisy.readings, strict=True)]
    )
    np.testing.assert_allclose(difference.std(0), [0.1, 0.02], rtol=0.03)


def test_evaluating_on_training_runs_says_so(model, runs, unseen, sensors):
    design = lda.ObservationDesign(sensors, noise_std=0.01)
    assert "trained on 2 of these runs" in str(lda.evaluate(model, runs.select([0, 1]), None, design))
    assert "trained on" not in str(lda.evaluate(model, unseen.select([0, 1]), None, design))


@pytest.mark.parametrize("noise", [1e-5, 0.02])
def test_bands_hold_whether_noise_or_surrogate_error_dominates(model, unseen, noise):
    result = lda.evaluate(
        model, unseen, None, lda.ObservationDesign(times=[0.6], noise_std=noise)
    ).calibration
    band = lda.predict_band(model, result)
    inside = [
        (band.lower.read_run(case) <= unseen.read_run(case))
        & (unseen.read_run(case) <= band.upper.read_run(case))
        for case in range(len(unseen))
    ]
    assert 0.82 < np.mean(inside) < 0.98


def test_placed_sensors_beat_random_ones(model, unseen):
    def error(positions):
        return (
            lda.evaluate(model, unseen, None, lda.ObservationDesign(positions, noise_std=0.02))
            .summary()
            .error["mean"]
        )

    placement = lda.place(model, observations=lda.ObservationDesign(noise_std=0.02), count=3)
    random = [error(np.random.default_rng(seed).uniform(0, [1, 0.5], (3, 2))) for seed in range(5)]

    assert error(placement.positions) < 0.75 * np.median(random)
    assert error(placement.positions) == pytest.approx(placement.expected_error[-1].mean(), rel=0.3)
    assert (np.diff(placement.expected_error.mean(1)) < 0).all()


@pytest.mark.parametrize("kind", ["offset", "gain", "position", "clock", "common_offset", "common_gain"])
def test_placement_expects_the_error_that_a_calibration_with_the_same_tolerance_has(kind):
    x, times = torch.linspace(0, 1, 11, dtype=torch.float64), np.linspace(0, 2, 5)

    def field(level, time):
        return level[:, None] * (1 + x) + 30 * x + 20 * time[:, None]

    model = lda.wrap(field, {"level": (-1, 1)}, domain=[x], times=times)
    tolerance = {kind: 0.05 if kind.endswith("offset") else 0.002}
    design = lda.ObservationDesign(noise_std=0.01)
    placement = lda.place(model, observations=design, count=3, tolerance=tolerance)
    table = pd.MultiIndex.from_product([times, placement.positions[:, 0]], names=["time", "x"]).to_frame(
        False
    )
    readings = lda.read_observations(
        table.assign(value=30 * table.x + 20 * table.time), 0.01, tolerance=tolerance
    )
    std = lda.calibrate(model, readings).covariance[0, 0, 0] ** 0.5

    assert std > 1.5 * 0.01 / np.sqrt(15)  # which bounds the error from noise alone
    assert placement.expected_error[-1, 0] == pytest.approx(100 / 2 * std * np.sqrt(2 / np.pi), rel=0.05)


def test_a_slope_is_best_measured_at_the_far_end_of_the_region():
    x = torch.linspace(0, 1, 21, dtype=torch.float64)
    model = lda.wrap(lambda slope: slope[:, None] * x, {"slope": (0, 1)}, domain=[x])
    design = lda.ObservationDesign(noise_std=0.01)

    placement = lda.place(model, observations=design, count=2, region={"x": [0, 0.51]})

    np.testing.assert_allclose(placement.positions[:, 0], [0.5, 0.45])
    assert placement.expected_error[1, 0] == pytest.approx(100 * 0.02 * np.sqrt(2 / np.pi), rel=0.02)
    np.testing.assert_allclose(placement.sensitivity[0], x / 0.01, rtol=1e-3)
    allowed = pd.DataFrame({"x": [0.12, 0.33, 0.2]})
    assert lda.place(model, observations=design, count=1, region=allowed).positions[0, 0] == 0.33
    with pytest.raises(lda.InputError, match="holds no point"):
        lda.place(model, region={"x": [2, 3]})
