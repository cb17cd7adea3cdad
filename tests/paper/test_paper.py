import json
from dataclasses import replace
from importlib import import_module

import numpy as np
import pandas as pd
import pytest

import latentda as lda
from latentda.paper.assimilate import Assimilation
from latentda.paper.describe import roughness, separability
from latentda.paper.settings import FRAMEWORKS, PaperDam, PaperStudy
from latentda.paper.setup import set_up
from latentda.paper.study import run_study
from latentda.paper.summaries import field_errors, validation_failures
from latentda.report.paper import write_study_report
from latentda.training.settings import TrainingSettings

SILENT = TrainingSettings(progress=False, device="cpu")
STUDY = PaperStudy(frameworks=["enkf_pod_gpr", "var_pod_gpr"]).quick()
STUDY.var.iterations = 150


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("study")


@pytest.fixture(scope="module")
def results(runs, folder):
    return run_study(runs, STUDY, folder, SILENT)


def test_no_test_case_is_trained_on(results, folder):
    (model,) = map(lda.load, (folder / "models").iterdir())
    tested = set(results.tables["across_cases"].case)
    assert len(tested) == 10
    assert not tested & set(model.record["training_cases"])


def test_assimilation_improves_on_the_background(results):
    table = results.tables["across_cases_summary"].set_index("method")
    assert (table.error < table.background_error / 2).all()
    assert (table.error["3D-Var"] < 3).all()


def test_scores_equal_those_computed_from_the_saved_model(results, runs, folder):
    (model,) = map(lda.load, (folder / "models").iterdir())
    table = results.tables["two_times"]
    rows = table[(table.method == "4D-Var") & (table.frame == 1)]
    true = runs.read_run(runs.cases.index(rows.case.iloc[0]))
    error = model.predict(dict(zip(rows.parameter, rows.estimate, strict=True))).read_run(0) - true
    whitened = error[[1, -1]] / (0.01 * model.layout.spread[:, None])
    relative = np.linalg.norm(error, axis=(1, 2)) / np.linalg.norm(true, axis=(1, 2))
    np.testing.assert_allclose(rows.loss, np.square(whitened).sum(), rtol=1e-4)
    np.testing.assert_allclose(rows.field_error, 100 * relative.mean(), rtol=1e-4)


def test_4d_var_starts_from_the_one_time_analysis(results, folder):
    study = replace(STUDY, var=lda.PlainAdam(iterations=1))  # one iteration only scores the start
    setup = replace(results.setup, study=study)
    one_time = results.tables["one_time"].query("method == '3D-Var'")
    model = setup.model("pod_gpr", 0, folder / "models")
    two_times = Assimilation(setup, FRAMEWORKS["var_pod_gpr"], model, 0).two_times(one_time)
    np.testing.assert_allclose(two_times.estimate, one_time.estimate[: len(two_times)])


def test_a_finished_study_is_not_replaced(results, runs, folder):
    before = (folder / "one_time.csv").read_bytes()
    with pytest.raises(lda.InputError, match="overwrite=true"):
        run_study(runs, replace(STUDY, windows=1), folder, SILENT)
    assert (folder / "one_time.csv").read_bytes() == before


def test_an_interrupted_study_resumes_without_repeating_work(results, runs, folder, tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(import_module("latentda.training.fit"), "fit", None)
    with pytest.raises(KeyboardInterrupt):
        run_study(runs, STUDY, tmp_path, SILENT, models=folder / "models", present=interrupt)
    monkeypatch.setattr(Assimilation, "_estimate", None)
    resumed = run_study(runs, STUDY, tmp_path, SILENT, models=folder / "models")
    for name, table in results.tables.items():
        pd.testing.assert_frame_equal(resumed.tables[name], table)


def test_other_data_does_not_reuse_a_model(results, runs):
    changed = replace(runs, read_run=lambda index: runs.read_run(index) * (1 + (index == 7)))
    assert set_up(runs, STUDY, SILENT).data == results.setup.data != set_up(changed, STUDY, SILENT).data


def test_cfdbench_layout_with_ragged_runs_and_constant_keys(runs, tmp_path):
    for index in range(20):
        case = tmp_path / "dam" / ("bc", "geo")[index % 2] / f"case{index // 2:04}"
        case.mkdir(parents=True)
        values = {
            "velocity": runs.parameters["speed"][index],
            "barrier_height": runs.parameters["width"][index],
        }
        (case / "case.json").write_text(json.dumps(values | {"case_no": index, "height": 0.4, "width": 1.5}))
        for column, name in enumerate("uv"):
            np.save(case / f"{name}.npy", runs.read_run(index)[: 3 + index % 3, column].reshape(-1, 9, 14))
    study = PaperDam(frameworks=["enkf_pod_gpr", "var_oacae"]).quick()
    results = run_study(lda.read_snapshots(tmp_path / "dam"), study, tmp_path / "out", SILENT)
    assert all(np.isfinite(table.select_dtypes("number")).all(axis=None) for table in results.tables.values())
    assert "Figure 8" in write_study_report(results, tmp_path / "report.html", {})


@pytest.mark.parametrize(
    ("study", "message"),
    [
        (PaperDam(), "unknown varying parameter 'velocity'"),
        (PaperStudy(case="absent"), "unknown test case"),
        (PaperStudy(seeds=[]), "experiment.seeds"),
        (PaperStudy(test_share=0.01), "0 test cases"),
        (PaperStudy(frameworks=["var_pca"]), "unknown framework"),
    ],
)
def test_bad_settings_are_refused_before_training(study, message, runs, tmp_path):
    with pytest.raises(lda.InputError, match=message):
        run_study(runs, study, tmp_path, SILENT)
    assert not list(tmp_path.iterdir())


def test_steady_data_is_refused(runs, tmp_path):
    with pytest.raises(lda.InputError, match="steady data"):
        run_study(replace(runs, times=None), STUDY, tmp_path, SILENT)


def test_latent_measures_at_their_extremes():
    line, noise = np.arange(5.0)[:, None], np.random.default_rng(0).normal(size=(4, 4000, 3))
    assert separability([line, line]) == pytest.approx(0)
    assert separability([0 * line, 0 * line + 1]) == pytest.approx(1)
    assert roughness([line, -2 * line]) == 0
    assert roughness(list(noise)) == pytest.approx(3**0.5, rel=0.01)


def test_summaries_of_a_table_worked_by_hand():
    losses = {"loss": [1, 3, 5], "loss_at_truth": [2, 2, 2], "loss_at_one_time": [1, 4, 4]}
    errors = {"field_error": [8, 9, 10], "field_error_at_truth": 10}
    table = pd.DataFrame({"framework": "a", "method": "b", "seed": 0, **losses, **errors})
    assert validation_failures(table).iloc[0, 3:].tolist() == [3, 2, 1]
    assert field_errors(table).iloc[0, 3:].tolist() == pytest.approx([9, 1, 10, -10])
