"""The commands on runs that hold a field, a series and a number together, and on many parameters."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.stats import qmc

import latentda as lda

X, TIMES = np.linspace(0, 1, 6), np.linspace(0, 2, 5)
LOADS = {"A": 1.5, "B": 2.5}


def beam(stiffness, load):
    stiffness, load = (xr.DataArray(np.atleast_1d(each), dims="case") for each in (stiffness, load))
    time, x = xr.DataArray(TIMES, {"time": TIMES}), xr.DataArray(X, {"x": X})
    tip = load / stiffness * (1 + time)
    outputs = {"sag": tip * x, "tip": tip, "energy": load**2 / stiffness}
    return xr.Dataset(outputs | {"stiffness": stiffness, "load": load})


@pytest.fixture(scope="module")
def beam_model():
    runs = beam(*qmc.scale(qmc.Halton(2, seed=0).random(40), [1, 1], [4, 3]).T)
    return lda.fit(lda.read_snapshots(runs, parameter_names=["stiffness", "load"]), "gp", progress=False)


@pytest.fixture
def fitted(cli, beam_model):
    """Two cases at known loads, with a common stiffness of 2."""
    beam_model.save("model")
    rows = [
        {"case": case, "load": load, "time": time, "tip": load / 2 * (1 + time)}
        for case, load in LOADS.items()
        for time in (0.5, 1.5)
    ]
    pd.DataFrame(rows).to_csv("tips.csv", index=False)
    cli(
        "calibrate model=model observations.path=tips.csv observations.noise_std=0.01",
        "common=[stiffness]",
        "out=fit",
    )


def test_a_joint_fit_forecasts_every_kind_of_output_as_a_table_and_as_runs(cli, fitted):
    assert pd.read_csv("fit/estimates.csv").estimate.tolist() == pytest.approx([2, 2], rel=0.005)
    Path("at.csv").write_text("x\n0.3\n")
    cli("predict calibration=fit times=[1] positions=at.csv samples=7 out=forecast.csv")
    table = pd.read_csv("forecast.csv").set_index(["case", "output"])
    for case, load in LOADS.items():
        rows, truth = table.loc[case].loc[["sag", "tip", "energy"]], np.array([0.3 * load, load, load**2 / 2])
        assert rows.estimate.tolist() == pytest.approx(truth, rel=0.005)
        assert (rows.lower < truth).all() and (truth < rows.upper).all()
        assert (rows.time.isna().tolist(), rows.x.isna().tolist()) == ([0, 0, 1], [0, 1, 1])
    samples = pd.read_csv("forecast_samples.csv").filter(like="sample_")
    assert samples.shape == (6, 7)
    assert samples.mean(axis=1).tolist() == pytest.approx(table.estimate.tolist(), rel=0.01)

    cli("predict calibration=fit out=runs.nc")
    with xr.open_dataset("runs.nc") as runs:
        truth = beam([2, 2], list(LOADS.values()))
        for name in ("sag", "tip", "energy"):
            assert runs[name].values == pytest.approx(truth[name].values, abs=0.02)
        assert (runs.tip_lower < runs.tip).all() and (runs.tip < runs.tip_upper).all()


def test_given_parameters_and_chosen_outputs_give_a_table(cli, beam_model):
    beam_model.save("model")
    cli("predict model=model parameters={stiffness:[2,3],load:1.8} outputs=[energy] out=given.csv")
    assert pd.read_csv("given.csv").estimate.tolist() == pytest.approx([1.62, 1.08], rel=0.005)


def test_another_suffix_is_refused_with_both_that_work(cli, beam_model):
    beam_model.save("model")
    with pytest.raises(SystemExit, match=r"a \.csv table or a \.nc file"):
        cli("predict model=model parameters={stiffness:2,load:2} out=given.xlsx")


def test_evaluate_takes_the_names_of_parameters_from_the_model(cli, beam_model):
    beam_model.save("model")
    beam([1.7, 3.1], [2.2, 1.4]).to_netcdf("unseen.nc")
    cli("evaluate model=model data.path=unseen.nc observations.noise_std=0.001 out=twins")
    estimates = pd.read_csv("twins/estimates.csv").estimate
    assert estimates.tolist() == pytest.approx([1.7, 2.2, 3.1, 1.4], rel=0.01)


def test_place_chooses_the_last_time_of_a_growing_series(cli, beam_model):
    beam_model.save("model")
    cli(
        "place model=model controls=[load] observations.fields=[tip] observations.noise_std=0.2",
        "count=1",
        "out=a.csv",
    )
    assert pd.read_csv("a.csv").to_dict("records") == [{"output": "tip", "time": 2}]


def test_seventeen_parameters_and_thirty_cases_stay_short(cli, capsys):
    design = pd.DataFrame(qmc.Halton(17, seed=0).random(90)).add_prefix("conductivity_")
    outputs = (design @ np.random.default_rng(0).normal(size=(17, 6))).add_prefix("gauge_")
    design[:60].to_csv("design.csv", index_label="case")
    outputs[:60].to_csv("outputs.csv", index_label="case")
    outputs[60:].to_csv("measured.csv", index_label="case")
    cli("train data.path=outputs.csv data.parameters=design.csv out=model")
    capsys.readouterr()
    cli("calibrate model=model observations.path=measured.csv observations.noise_std=0.05 out=fit")
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) < 50
    assert max(map(len, lines[: lines.index("")])) < 110
    assert len(pd.read_csv("fit/estimates.csv")) == 17 * 30
    assert Path("fit/report.html").read_text(encoding="utf-8").count("<tr>") < 70


def test_percentages_limits_and_tolerances_reach_the_fit_and_its_forecast(cli, beam_model):
    """The tips say that the stiffness is 2, so a common gain of 3% leaves it known to about that."""
    beam_model.save("model")
    Path("tips.csv").write_text("time,sensor,value\n0,tip,<5\n0.5,tip,1.5\n1,tip,2\n1.5,tip,2.5\n")
    cli(
        "calibrate model=model observations.path=tips.csv known={load:2} out=fit",
        "observations.noise_std={tip:0.5%}",
        "observations.tolerance={common_gain:0.03,offset:{tip:0.001}}",
    )
    fit = pd.read_csv("fit/estimates.csv").iloc[0]
    assert fit.estimate == pytest.approx(2, rel=0.01)
    assert fit.upper - fit.lower == pytest.approx(2 * 1.645 * 0.03 * 2, rel=0.25)
    cli("predict calibration=fit outputs=[tip] times=[2] out=tip.csv")
    tip = pd.read_csv("tip.csv").iloc[0]
    assert tip.upper - tip.lower == pytest.approx(2 * 1.645 * 0.03 * 3, rel=0.25)


@pytest.mark.parametrize(
    ("law", "share"),
    [
        ("distribution=poisson", (1 / 400) ** 0.5),
        ("distribution=binomial observations.trials=4", (1 / 800) ** 0.5),
        ("distribution=lognormal observations.noise_std=0.5", 0.5 / 200**0.5),
    ],
)
def test_the_distribution_of_the_readings_sets_the_interval(cli, beam_model, law, share):
    """Of 200 readings of 2, whose mean is known to that `share`."""
    beam_model.save("model")
    values = 2 * np.exp([-0.5, 0.5]) if "lognormal" in law else [2, 2]
    pd.DataFrame({"time": 1, "tip": np.tile(values, 100)}).to_csv("tips.csv", index=False)
    cli(f"calibrate model=model observations.path=tips.csv known={{load:2}} out=fit observations.{law}")
    fit = pd.read_csv("fit/estimates.csv").iloc[0]
    assert fit.estimate == pytest.approx(2, rel=0.02)
    assert 0.9 < (fit.upper - fit.lower) / (2 * 1.645 * share * 2) < 1.4  # rehearsal may stretch it
