"""What earlier releases stored opens whole, and predicts the same.

`format-1` was written by commit bfc8b10, from 20 runs of a cooling rod: a network on a grid, POD-GPR on a
mesh with runs of two lengths, and the paper's convolutional networks around a solid cell. `expected.npz`
holds what that commit computed from them. These files are never written again.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import latentda as lda

FOLDER = Path(__file__).parent / "format-1"
EXPECTED = np.load(FOLDER / "expected.npz")
POINTS = {"diffusivity": [0.1, 0.3], "peak": [30, 60]}


@pytest.fixture(params=["oacae", "pod_gpr", "paper_cae"])
def name(request):
    return request.param


@pytest.mark.parametrize("saved_again", [False, True])
def test_a_model_predicts_the_same(name, saved_again, tmp_path):
    model = lda.load(FOLDER / name)
    if saved_again:
        model.save(tmp_path / "model")
        model = lda.load(tmp_path / "model")
    for key, times in (("frames", None), ("between", [0.2, 0.7])):
        predicted = model.predict(POINTS, times).to_xarray().u
        np.testing.assert_allclose(predicted, EXPECTED[f"{name}/{key}"], rtol=1e-4, atol=1e-4)


def test_a_model_keeps_its_description_and_its_runs(name):
    model = lda.load(FOLDER / name)
    assert model.record["surrogate"] == name
    assert model.layout.units["u"] == "K"
    assert dict(model.space.fixed) == {"length": 1}
    assert len(model.held_out.store) == (10 if name == "paper_cae" else 20)
    assert all(model.held_out.store.read(run).isfinite().all() for run in range(10))


def test_a_model_calibrates_the_same():
    time, x = np.geomspace(0.05, 1, 4)[:3].repeat(2), np.tile([0.3, 0.6], 3)
    table = pd.DataFrame({"time": time, "x": x, "u": 50 * np.exp(-0.2 * np.pi**2 * time) * np.sin(np.pi * x)})
    result = lda.calibrate(lda.load(FOLDER / "oacae"), lda.read_observations(table, 2.0))
    estimate, lower, upper = EXPECTED["oacae/calibration"]
    assert (abs(result.estimate[0] - estimate) < 0.02 * (upper - lower)).all()
    np.testing.assert_allclose((result.upper - result.lower)[0], upper - lower, rtol=0.1)


def test_a_posterior_opens_whole_and_gives_a_band():
    posterior = lda.load_posterior(FOLDER)
    assert (posterior.cases, posterior.parameters, posterior.level) == (
        ("a", "b"),
        ("diffusivity", "peak"),
        0.9,
    )
    assert [status.partition(":")[0] for status in posterior.status] == ["ok", "misfit"]
    np.testing.assert_array_equal(posterior.estimate, EXPECTED["posterior/estimate"])
    np.testing.assert_array_equal(posterior.samples.mean(1), EXPECTED["posterior/mean"])
    band = lda.predict_band(lda.load(FOLDER / "oacae"), posterior)
    assert (band.lower.read_run(0) < band.upper.read_run(0)).all()
