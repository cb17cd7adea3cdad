import base64
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.colors import to_rgb
from scipy.stats import binomtest

import latentda as lda
from latentda.checks.verdicts import Verdict
from latentda.report.calibration import write_calibration_report
from latentda.report.evaluation import calibrated_frames, wilson_interval, write_evaluation_report
from latentda.report.figures import BLUE, RED
from latentda.report.page import Section, write_page
from latentda.report.placement import write_placement_report
from latentda.report.training import write_training_report
from latentda.report.twin import write_twin_picture
from latentda.workflows.place import place

MARKUP = r"<b>$\nope$ & é"
PROVENANCE = {"model": "a folder", "config": "level: 0.9\nseed: 0"}


def count(image, colour):
    return int((np.abs(image - 255 * np.array(to_rgb(colour))).max(-1) < 3).sum())


def test_text_stays_text(tmp_path, read_page):
    section = Section(MARKUP, [MARKUP], [pd.DataFrame({MARKUP: [MARKUP]})], listing={MARKUP: MARKUP})
    write_page(tmp_path / "page.html", MARKUP, [section])
    page = read_page(tmp_path / "page.html")
    assert "b" not in page.tags
    assert page.texts.count(MARKUP) == 8


def test_a_calibration_page_is_self_contained_and_starts_with_the_estimates(evaluation, tmp_path, read_page):
    result = evaluation.calibration
    figures = write_calibration_report(result, tmp_path / "report.html", PROVENANCE)
    page = read_page(tmp_path / "report.html")
    assert page.sources == [f"data:image/png;base64,{base64.b64encode(p).decode()}" for p in figures.values()]
    assert {"prior against posterior", "corner plot", "observed against predicted"} < set(figures)
    assert set(result.table().to_numpy().ravel()) <= set(page.texts[: page.texts.index("All cases")])
    assert PROVENANCE["config"] in page.texts


def test_a_browser_shows_the_verdict_first_and_then_the_figures(evaluation, tmp_path, screenshot):
    verdicts = ((Verdict("misfit", "wrong", "Check the units."),), *[()] * 5)
    write_calibration_report(replace(evaluation.calibration, verdicts=verdicts), tmp_path / "r.html", {})
    image = screenshot(tmp_path / "r.html")
    assert count(image[:300], RED) > 500
    assert count(image[:300], BLUE) == 0
    # Only pictures have colour below the verdict, so a browser that refused them would show none.
    assert (np.ptp(image[1500:], axis=-1) > 100).sum() > 20_000


def test_a_thousand_cases_of_twelve_controls_stay_small(tmp_path, read_page):
    x, names = np.linspace(0, 1, 60), [f"{MARKUP}{n}" for n in range(12)]
    waves = torch.cos(torch.pi * torch.arange(12)[:, None] * torch.tensor(x))
    model = lda.wrap(
        lambda **weights: torch.stack([weights[name] for name in names], -1) @ waves,
        dict.fromkeys(names, (-1, 1)),
        domain=[x],
        fields=[MARKUP],
    )
    truth = np.random.default_rng(0).uniform(-0.5, 0.5, (2, 12))
    observations = lda.DerivedObservations(lambda f: f[MARKUP], truth @ waves.numpy(), noise_std=0.01)
    few = lda.calibrate(model, observations, method="gauss_newton")
    rows, flag = np.arange(1000) % 2, (Verdict("misfit", "wrong", MARKUP),)
    result = replace(
        few,
        cases=tuple(f"run {n}" for n in range(1000)),
        verdicts=tuple(flag if n in (700, 900) else () for n in range(1000)),
        fits=few.fits * 500,
        samples=few.samples[:, :100][rows],
        **{name: getattr(few, name)[rows] for name in ("estimate", "lower", "upper")},
    )
    write_calibration_report(result, tmp_path / "report.html", {})
    page = read_page(tmp_path / "report.html")
    assert (tmp_path / "report.html").stat().st_size < 1.5e6
    assert "Take care: 2 of 1,000 cases are flagged" in page.texts
    assert any("it is run 700" in text for text in page.texts)
    assert "b" not in page.tags


def test_the_worst_sensor_heads_the_table(evaluation, tmp_path, read_page):
    result, fit = evaluation.calibration, evaluation.calibration.fits[0]
    broken = (fit.sites.positions == (0.62, 0.3)).all(1) & (fit.sites.outputs == 1)
    observed = np.where(broken, fit.predicted + 7 * fit.error_std, fit.observed)
    observed[0] = np.nan
    result = replace(result, fits=(replace(fit, observed=observed),) * 6)
    write_calibration_report(result, tmp_path / "report.html", {})
    texts = list(filter(None, read_page(tmp_path / "report.html").texts))
    start = texts.index("residual / expected")
    assert texts[start + 2 : start + 4] == ["v at (0.62, 0.3)", "7"]


def test_the_training_page_shows_what_the_model_has(model, runs, tmp_path, read_page):
    figures = write_training_report(model, tmp_path / "network.html", PROVENANCE)
    assert set(figures) == {"held-out fields", "losses", "latent space"}
    error = f"{100 * model.record['metrics']['relative_l2/v']:.3g}%"
    assert error in read_page(tmp_path / "network.html").texts
    process = lda.fit(runs.select(range(12)), lda.PodGpr(folds=1), progress=False, device="cpu")
    assert set(write_training_report(process, tmp_path / "process.html", {})) == {"held-out fields"}


def test_the_evaluation_page_has_the_summary(evaluation, tmp_path, read_page):
    figures = write_evaluation_report(evaluation, tmp_path / "report.html", PROVENANCE)
    assert set(figures) == {"true against estimated", "errors", "coverage", "calibrated fields"}
    error = round(evaluation.summary().error["speed"], 3)
    assert f"{error:.4g}" in read_page(tmp_path / "report.html").texts


def test_runs_on_another_grid_are_compared_on_the_models(evaluation, runs_of):
    finer = replace(evaluation, snapshots=runs_of(60, seed=1, shape=(17, 27)).select(range(6)))
    frames = calibrated_frames(finer, 2)
    np.testing.assert_allclose(frames.true, evaluation.snapshots.read_run(2)[-1], atol=1e-5)
    assert np.abs(frames.calibrated - frames.true).mean() < 0.2 * frames.true.std()
    assert frames.when == " at time 1 s"


@pytest.mark.parametrize("hits", [0, 17, 20])
def test_wilson_interval_agrees_with_scipy(hits):
    expected = binomtest(hits, 20).proportion_ci(0.95, "wilson")
    assert wilson_interval(hits / 20, 20) == pytest.approx(tuple(expected), abs=1e-4)


def test_the_twin_picture_marks_the_truth(evaluation, tmp_path, pixels):
    write_twin_picture(evaluation, tmp_path / "twin.png")
    lower = pixels((tmp_path / "twin.png").read_bytes())[-400:-100]
    assert all(count(half, RED) > 100 for half in np.array_split(lower, 2, axis=1))


def test_the_placement_page_lists_the_sensors(model, tmp_path, read_page):
    placement = place(model, observations=lda.ObservationDesign(noise_std=0.01), count=3)
    figures = write_placement_report(placement, tmp_path / "report.html", PROVENANCE)
    assert set(figures) == {"expected error", "sensitivity"}
    assert {f"{x:.4g}" for x in placement.positions.ravel()} <= set(read_page(tmp_path / "report.html").texts)
