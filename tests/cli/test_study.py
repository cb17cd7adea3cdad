import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import latentda as lda
from latentda.cli.main import main

SWEEPS = {
    "alpha": "oacae.alpha",
    "beta": "oacae.beta",
    "learning_rate": "var.learning_rate",
    "covariance": "observation_std",
}


@pytest.fixture(scope="module")
def folder(runs, tmp_path_factory):
    """Runs whose parameters are named as in each preset."""
    folder = tmp_path_factory.mktemp("study")
    for flow, names in {"dam": ("velocity", "barrier_height"), "cavity": ("lid_speed", "density")}.items():
        parameters = dict(zip(names, runs.parameters.values(), strict=True))
        lda.write_snapshots(replace(runs, parameters=parameters).select(range(16)), folder / f"{flow}.nc")
    return folder


@pytest.fixture
def study(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*overrides, flow="dam"):
        shared = [f"experiment=paper_{flow}", f"data.path={folder / flow}.nc", f"models={folder / 'models'}"]
        monkeypatch.setattr(sys, "argv", ["latentda", "study", *shared, "quick=true", "out=out", *overrides])
        main()

    return run


@pytest.mark.parametrize("flow", ["dam", "cavity"])
def test_a_quick_study_writes_every_table_and_figure(study, flow):
    study(flow=flow)
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert all(f'alt="Figure {number}"' in page for number in range(4, 11))
    assert set(pd.read_csv("out/long_term_summary.csv").method) == {"1T-EnKF", "2T-EnKF", "3D-Var", "4D-Var"}
    assert pd.read_csv("out/degraded_summary.csv").observations.nunique() == 5
    with pytest.raises(SystemExit, match="overwrite=true"):
        study(flow=flow)


@pytest.mark.parametrize(("sweep", "setting"), SWEEPS.items())
def test_a_quick_sweep_scores_each_value(study, sweep, setting):
    study(f"sweep={sweep}", f"experiment.{setting}=0.05,1")
    summary = pd.read_csv("out/summary.csv")
    assert set(summary.setting) == {setting}
    assert summary.value.unique().tolist() == [0.05, 1]
    assert summary.query("framework == 'Var + OACAE'").field_error.nunique() == 2
    assert "<img" in Path("out/report.html").read_text(encoding="utf-8")


def test_a_sweep_resumes_but_does_not_mix_in_other_settings(study):
    rates = "sweep=learning_rate", "experiment.frameworks=[var_cae]"
    study(*rates, "experiment.var.learning_rate=0.03")
    scored = Path("out/var.learning_rate=0.03/scores.csv").stat().st_mtime_ns
    study(*rates)
    assert Path("out/var.learning_rate=0.03/scores.csv").stat().st_mtime_ns == scored
    assert len(pd.read_csv("out/summary.csv")) == 4

    other = *rates, "experiment.var.learning_rate=0.03", "experiment.observation_std=1"
    with pytest.raises(SystemExit, match="overwrite=true"):
        study(*other)
    study(*other, "overwrite=true")
    assert len(pd.read_csv("out/summary.csv")) == 1


def test_a_two_job_sweep_leaves_two_offline_runs_in_one_group(study, tmp_path, monkeypatch):
    import wandb

    started, init = [], wandb.init

    def recorded(**settings):
        started.append(((run := init(**settings)).id, run.group))
        return run

    monkeypatch.setattr(wandb, "init", recorded)
    for name in ("DIR", "DATA_DIR", "CACHE_DIR", "CONFIG_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    wandb.teardown()  # or it would keep the folders of an earlier test
    study(
        "sweep=learning_rate", "experiment.var.learning_rate=0.01,0.1", "logger=wandb", "logger.offline=true"
    )
    wandb.teardown()
    (first, group), (second, same_group) = started
    assert first != second
    assert group
    assert group == same_group
    assert len(list(tmp_path.glob("wandb/offline-run-*/*.wandb"))) == 2
