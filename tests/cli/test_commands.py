import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import latentda as lda
from latentda.cli.main import COMMANDS
from latentda.inference.methods.settings import METHODS
from latentda.simulation.settings import FLOWS
from latentda.training.settings import RECIPES

FIT = "calibrate model=model observations.path=probes.csv observations.noise_std=0.01"


@pytest.fixture
def files(cli, model, runs, unseen, sensors):
    model.save("model")
    lda.write_snapshots(runs, "runs.nc")
    lda.write_snapshots(unseen.select(range(6)), "unseen.nc")
    (readings,) = lda.observe(unseen.select([0]), lda.ObservationDesign(sensors, noise_std=0.01)).readings
    columns = np.c_[readings.times, readings.positions, readings.values]
    pd.DataFrame(columns, columns=["time", "x", "y", "u", "v"]).to_csv("probes.csv", index=False)
    pd.DataFrame(sensors, columns=["x", "y"]).to_csv("xy.csv", index=False)


@pytest.fixture
def train(quick):
    return "train data.path=runs.nc progress=false " + " ".join(
        f"surrogate.{k}={v}" for k, v in quick.items()
    )


def in_subprocess(command):
    arguments = [sys.executable, "-m", "latentda", *command.split()]
    return subprocess.run(
        arguments, capture_output=True, text=True, env=os.environ | {"WANDB_SILENT": "true"}
    )


CHOICES = [
    *COMMANDS,
    *(f"simulate flow={name}" for name in FLOWS),
    *(f"train surrogate={name}" for name in RECIPES),
    *(f"calibrate method={name}" for name in METHODS),
    "train logger=wandb",
    "evaluate preset=paper_var",
    "calibrate preset=paper_enkf",
    "train hydra/launcher=slurm",
]


@pytest.mark.parametrize("choice", CHOICES)
def test_every_config_composes(cli, capsys, choice):
    cli(f"{choice} --cfg job")
    assert "overwrite: false" in capsys.readouterr().out


def test_from_simulation_to_prediction(cli, train, capsys):
    cli("simulate flow=cavity cases=24 flow.cells=12 flow.frames=4 workers=1 out=runs.nc")
    cli("simulate flow=cavity cases=2 seed=5 flow.cells=12 flow.frames=4 workers=1 out=unseen.nc")
    cli("inspect data.path=runs.nc out=sheet.png")
    assert "lid_speed" in capsys.readouterr().out
    cli(f"{train} out=model")
    cli("calibrate model=model observations.path=unseen.nc observations.noise_std=0.001 out=fit")
    cli("predict calibration=fit out=fields.nc vtk=true animation=true")
    cli(
        "simulate flow=cavity cases=4 flow.cells=12 flow.frames=4 workers=1 calibration=fit "
        "extend=runs.nc out=more.nc"
    )

    truth, estimates, fields = (
        xr.load_dataset("unseen.nc"),
        pd.read_csv("fit/estimates.csv"),
        xr.load_dataset("fields.nc"),
    )
    assert list(estimates) == ["case", "parameter", "estimate", "lower", "upper", "status"]
    np.testing.assert_allclose(estimates.estimate[::2], truth.lid_speed, rtol=0.02)
    assert abs(fields.u - truth.u).max() < 0.02
    assert (fields.u_lower < fields.u_upper).all()
    np.testing.assert_allclose(
        xr.load_dataset("more.nc").lid_speed[24:], np.tile(truth.lid_speed, 2), rtol=0.03
    )
    assert sorted(path.name for path in Path().iterdir()) == [
        *(
            "fields.gif",
            "fields.nc",
            "fields_vtk",
            "fit",
            "model",
            "more.nc",
            "runs.nc",
            "sheet.png",
            "unseen.nc",
        )
    ]
    assert sorted(path.suffix for path in Path("model").iterdir()) == [
        ".html",
        ".json",
        ".npy",
        ".safetensors",
    ]


def test_calibrate_with_known_values_priors_and_an_awkward_file_name(cli, files, unseen):
    Path("probes.csv").rename("données (1).csv")
    known = f"known={{width:{unseen.parameters['width'][0]}}}"
    cli(
        f"calibrate model=model {known} priors={{speed:{{low:0.1,high:0.9}}}}",
        "observations.path=données (1).csv",
    )
    (written,) = Path("outputs").rglob("estimates.csv")
    assert pd.read_csv(written).estimate.item() == pytest.approx(unseen.parameters["speed"][0], abs=0.01)


def test_predict_evaluate_and_place(cli, files, model):
    Path("points.csv").write_text("case;Speed;width\nslow;0,3;0,2\nfast;0,7;0,2\n")
    cli("predict model=model parameters=points.csv out=fields.nc")
    expected = model.predict({"speed": 0.7, "width": 0.2}).to_xarray().u[0]
    np.testing.assert_allclose(xr.load_dataset("fields.nc").u.sel(case="fast"), expected, atol=1e-6)

    cli("place model=model count=3 observations.noise_std=0.01 region={x:[0,0.5]} out=sensors.csv")
    placed = pd.read_csv("sensors.csv")
    assert list(placed) == ["x", "y"]
    assert placed.x.max() <= 0.5

    observations = "observations.positions=sensors.csv observations.times=[0.4,1] observations.noise_std=0.01"
    cli(f"evaluate model=model data.path=unseen.nc controls=[speed] {observations} out=scores")
    assert pd.read_csv("scores/summary.csv").error.max() < 2


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{FIT} observatons.path=x", "unknown key 'observatons.path'"),
        (f"{FIT} method=newton", "unknown method 'newton'. Choose from: adam"),
        (f"{FIT} level=high", "level"),
        (f"{FIT} known={{widht:1}}", "unknown parameter 'widht'"),
        (f"{FIT} observations.noise_std=-1", "noise_std is -1"),
        (f"{FIT} observations.path=lost.csv", "lost.csv: no such file"),
        (f"{FIT} model=lost", "lost is not a model folder"),
        (f"{FIT} out=runs.nc", "is a file"),
        ("calibrate", "needs model= and observations.path="),
        ("train data.path=runs.nc out=model", "already exists"),
        ("predict model=model", "either parameters="),
        ("predict model=model parameters={speed:0.4,width:0.2} out=runs.nc", "already exists"),
        (f"{FIT} known={{width=1}}", "Write a mapping as"),
        (f"{FIT} observations.noise_std=0,05", "observations.noise_std=0.05"),
        (f"{FIT} seed=-1", "seed is -1"),
        ("place model=model observations.positions=xy.csv", "with region="),
        ("trian", "Did you mean 'train'"),
    ],
)
def test_a_mistake_is_one_line_and_changes_nothing(cli, files, capsys, command, message):
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    with pytest.raises(SystemExit, match=message) as stopped:
        cli(command)
    assert "\n" not in stopped.value.code
    assert not capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


def test_predict_repeats_a_flag_and_refuses_a_retrained_model(cli, files, model, capsys):
    cli(f"{FIT} known={{width:22}} out=fit")
    cli("predict calibration=fit extrapolate=true out=fields.nc")
    assert "case 0 is flagged" in capsys.readouterr().out
    replace(model, coefficients=None).save("model", overwrite=True)
    with pytest.raises(SystemExit, match="has been retrained"):
        cli("predict calibration=fit out=other.nc")


def test_a_failed_job_does_not_end_its_sweep(cli, files):
    with pytest.raises(SystemExit, match="between 0 and 1"):
        cli(f"{FIT} --multirun level=7,0.8 out=fit")
    assert Path("fit/1/estimates.csv").exists()


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_launchers(files, launcher):
    done = in_subprocess(f"{FIT} --multirun hydra/launcher={launcher} level=0.5,0.9 out=fit")
    assert done.returncode == 0, done.stderr
    narrow, wide = (pd.read_csv(f"fit/{job}/estimates.csv").eval("upper - lower") for job in (0, 1))
    assert (narrow < wide).all()


def test_a_campaign_shared_between_launcher_jobs(cli):
    flow = "simulate flow=cavity cases=4 flow.cells=8 flow.frames=2 workers=1"
    done = in_subprocess(f"{flow} --multirun hydra/launcher=joblib shard=[0,2],[1,2] out=shared.nc")
    assert done.returncode == 0, done.stderr
    cli(f"{flow} out=alone.nc")
    xr.testing.assert_allclose(xr.load_dataset("shared.nc"), xr.load_dataset("alone.nc"), atol=1e-6)


def test_a_sweep_leaves_a_separate_offline_wandb_run_for_each_job(files):
    done = in_subprocess(f"{FIT} --multirun level=0.5,0.9 logger=wandb logger.offline=true out=fit")
    assert done.returncode == 0, done.stderr
    logs = [next(run.glob("*.wandb")).read_bytes() for run in Path("wandb").glob("offline-run-*")]
    assert len(logs) == 2
    assert all(b"cost" in log and b"noise_std" in log and b"image-file" in log for log in logs)


def test_two_processes_train_one_model_of_the_same_quality(cli, files, train):
    single = f"{train} surrogate.folds=1 device=cpu"
    done = in_subprocess(f"{single} processes=2 logger=wandb logger.offline=true out=two")
    assert done.returncode == 0, done.stderr
    cli(f"{single} out=one")

    one, two = (
        json.loads(Path(name, "model.json").read_text())["record"]["history"] for name in ("one", "two")
    )
    assert two["main/refinement"][-1]["validation_loss"] == pytest.approx(
        one["main/refinement"][-1]["validation_loss"], rel=0.25
    )
    (log,) = Path("wandb").glob("offline-run-*/*.wandb")
    assert b"main/refinement/validation_loss" in log.read_bytes()
