import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from latentda.core.errors import InputError
from latentda.readers.snapshots import read_snapshots
from latentda.simulation import campaign
from latentda.simulation.settings import PythonFlow, Range

simulate = partial(campaign.simulate, workers=1)
X, Y, TIMES = np.arange(4.0), np.arange(3.0), np.array([0.1, 0.2])


def ramp(a):
    return {"x": X, "y": Y, "time": TIMES, "u": a * TIMES[:, None, None] + Y[:, None] * X}


def flow_of(function, **settings):
    return PythonFlow({"a": Range(1, 2, units="m")}, function, **settings)


def assert_holds_ramps(path, cases):
    data = xr.load_dataset(path)
    assert data.case.values.tolist() == list(cases)
    assert len(set(data.a.values)) == len(cases)
    np.testing.assert_allclose(data.u, data.a * data.time + data.y * data.x, rtol=1e-6)
    return data


@pytest.fixture
def out(tmp_path):
    return tmp_path / "runs.nc"


def test_campaign_leaves_one_file_and_does_not_replace_it(out):
    report = simulate(flow_of(ramp), out, cases=5)
    assert (report.path, len(report.finished), report.failed) == (out, 5, {})
    assert list(out.parent.iterdir()) == [out]
    with pytest.raises(InputError, match="already exists"):
        simulate(flow_of(ramp), out, cases=2)
    assert assert_holds_ramps(out, range(5)).a.units == "m"


def test_failed_and_non_finite_cases_are_reported_and_left_out(out):
    def fragile(a):
        if a == 2:
            raise ArithmeticError("too stiff")
        if a == 3:
            sys.exit(3)
        output = ramp(a)
        output["u"][1, 0, 0] *= np.nan if a == 4 else 1
        return output

    report = simulate(flow_of(fragile), out, points={"a": [1, 2, 3, 4, 5]})
    assert "at a=2: ArithmeticError('too stiff') in test_campaign.py" in report.failed["1"]
    assert "SystemExit" in report.failed["2"]
    assert "u is not finite at time 0.2" in str(report)
    assert_holds_ramps(out, [0, 4])


def test_a_crashed_process_costs_one_case(out):
    def crashing(a):
        if a == 1:
            os._exit(1)
        return {"x": [0.0, 1.0], "u": [a, 2 * a]}

    report = simulate(flow_of(crashing), out, points={"a": [1, 2, 3, 4]}, workers=2)
    assert report.failed == {"0": "at a=1: its process crashed or was killed"}
    assert xr.load_dataset(out).u.values.tolist() == [[2, 4], [3, 6], [4, 8]]


def test_solid_cells_count_as_failures_unless_declared(out):
    def blocked(a):
        return {**ramp(a), "u": np.where(X == 1, np.nan, ramp(a)["u"])}

    with pytest.raises(InputError, match=r"Every case failed.*not finite"):
        simulate(flow_of(blocked), out, cases=2)
    assert not list(out.parent.iterdir())
    assert not simulate(flow_of(blocked, solid_cells=True), out, cases=2).failed


def test_interrupted_campaign_resumes_and_mixes_with_no_other(out):
    calls, interrupt = [], [True]

    def recorded(a):
        if interrupt and len(calls) == 3:
            raise KeyboardInterrupt
        calls.append(a)
        return ramp(a)

    with pytest.raises(KeyboardInterrupt):
        simulate(flow_of(recorded), out, cases=6)
    assert not out.exists()
    saved = len(list(out.parent.glob("runs.nc.work/*.npz")))
    assert saved > 0
    with pytest.raises(InputError, match="differs in the design"):
        simulate(flow_of(recorded), out, cases=6, seed=1, overwrite=True)
    with pytest.raises(InputError, match="differs in the simulator's source"):
        simulate(flow_of(ramp), out, cases=6)
    calls.clear()
    interrupt.clear()
    simulate(flow_of(recorded), out, cases=6)
    assert len(calls) == 6 - saved
    assert_holds_ramps(out, range(6))


@pytest.mark.parametrize(("jobs", "at_once"), [(3, 1), (3, 3), (7, 1)])
def test_the_last_job_packs_what_one_job_would(out, jobs, at_once):
    def job(index):
        flow = flow_of(lambda a: ramp(a) if a != 2 else 1 / 0)
        return simulate(flow, out, points={"a": [1, 2, 3, 4, 5]}, shard=(index, jobs))

    with ThreadPoolExecutor(at_once) as pool:
        (last,) = [report for report in pool.map(job, range(jobs)) if report.path]
    assert list(last.failed) == ["1"]
    assert_holds_ramps(out, [0, 2, 3, 4])
    assert list(out.parent.iterdir()) == [out]


def test_the_same_job_cannot_run_twice_at_once(out):
    with pytest.raises(InputError, match="still running"):
        simulate(flow_of(lambda a: simulate(flow_of(ramp), out)), out, cases=1)


def test_a_folder_of_the_users_is_not_taken_for_the_work_folder(out):
    notes = out.with_name("runs.nc.work") / "notes.txt"
    notes.parent.mkdir()
    notes.write_text("mine")
    with pytest.raises(InputError, match="in the way"):
        simulate(flow_of(ramp), out, cases=1)
    assert notes.read_text() == "mine"


def test_extending_a_file_in_place_keeps_its_runs_and_adds_new_points(out):
    simulate(flow_of(ramp), out, cases=4)
    before = xr.load_dataset(out).assign_coords(case=[0, 1, 2, 9]).assign_attrs(title="mine")
    before.u.attrs["long_name"] = "speed"
    before.to_netcdf(out)
    simulate(flow_of(ramp), out, cases=2, extend=read_snapshots(out), overwrite=True)
    xr.testing.assert_identical(assert_holds_ramps(out, [0, 1, 2, 9, 10, 11]).isel(case=slice(4)), before)


@pytest.mark.parametrize(
    ("flow", "reading", "message"),
    [
        (flow_of(lambda a: {**ramp(a), "x": 2 * X}), {}, "other positions"),
        (flow_of(lambda a: {**ramp(a), "v": ramp(a)["u"]}), {}, "has the fields u, v"),
        (flow_of(lambda a: {"x": X, "y": Y, "u": ramp(a)["u"][0]}), {}, "steady"),
        (PythonFlow({"b": (1, 2)}, ramp), {}, "has the parameters a"),
        (PythonFlow({"a": Range(1, 2, units="cm")}, ramp), {}, "same units"),
        (flow_of(ramp), {"exclude": ["1"]}, "would lose some cases"),
    ],
)
def test_an_extension_that_does_not_fit_changes_nothing(out, flow, reading, message):
    simulate(flow_of(ramp), out, cases=3)
    before = out.read_bytes()
    with pytest.raises(InputError, match=message):
        simulate(flow, out, cases=2, extend=read_snapshots(out, **reading), overwrite=True)
    assert out.read_bytes() == before


def test_function_may_be_named_by_file_or_module_and_return_a_dataset(out, monkeypatch):
    monkeypatch.chdir(out.parent)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (out.parent / "my_plate.py").write_text(
        "import xarray as xr\n"
        "def run(a):\n"
        "    return xr.Dataset({'T': (('x', 'y'), [[a, 2], [3, 4]])}, {'x': [0, 1], 'y': [5, 4]})\n"
    )
    for name in ("my_plate.py:run", "my_plate:run"):
        simulate(flow_of(name), out, points={"a": [1.5]}, overwrite=True)
        assert xr.load_dataset(out)["T"].values.tolist() == [[[2, 4], [1.5, 3]]]


@pytest.mark.parametrize(
    ("function", "settings", "message"),
    [
        (None, {}, "Set flow.function"),
        ("math:nothing", {}, "cannot be loaded"),
        (lambda a: np.ones(3), {}, "returned ndarray"),
        (lambda a: {**ramp(a), "v": np.ones((2, 3, 3))}, {}, "one shape"),
        (lambda a: {"x": X, "a": X}, {}, "also a field"),
        (lambda a: {**wells(a), "a": -a}, {}, "also a field, another output"),
        (lambda a: {"a": a}, {}, "only its parameters"),
        (lambda a: {**wells(a), "dh/dt": TIMES}, {}, "NetCDF cannot hold the name 'dh/dt'"),
        (lambda a: {**wells(a), "short": np.ones(5)}, {}, "short"),
        (lambda a: {f"q{a}": 1.0}, {}, "has the numbers q1"),
        (lambda a: {"time": [2, 1, 2], "well": [1, 2, 3]}, {}, "two frames at time 2"),
        (ramp, {"shard": (2, 2)}, "shard"),
        (ramp, {"workers": 0}, "workers"),
    ],
)
def test_mistakes_get_one_message(out, function, settings, message):
    with pytest.raises(InputError, match=message):
        simulate(flow_of(function), out, cases=2, **settings)


def wells(a):
    return {"time": TIMES, "well": a / 3 + TIMES, "baseflow": a / 7}


def assert_holds_wells(path, cases):
    data = xr.load_dataset(path)
    assert data.case.values.tolist() == list(cases)
    np.testing.assert_array_equal(data.well, data.a / 3 + data.time)
    np.testing.assert_array_equal(data.baseflow, data.a / 7)
    return data


@pytest.mark.parametrize("fields", [lambda a: {}, ramp])
def test_series_and_numbers_survive_shards_and_extension(out, fields):
    flow = flow_of(lambda a: fields(a) | wells(a))
    for job in range(2):
        simulate(flow, out, cases=3, shard=(job, 2))
    simulate(flow, out, cases=2, extend=read_snapshots(out), overwrite=True)
    assert set(assert_holds_wells(out, range(5)).variables) == {"case", "a", *wells(1), *fields(1)}


def test_outputs_are_matched_by_name_and_not_by_order(out):
    def shuffled(a):
        outputs = [*wells(a).items(), ("other", -TIMES), ("more", -1.0)]
        return dict(outputs if a < 2 else outputs[::-1])

    simulate(flow_of(shuffled), out, points={"a": [1, 2]})
    assert_holds_wells(out, range(2))


def test_runs_with_their_own_times_can_be_extended_in_place(out):
    flow = flow_of(lambda a: {"time": a * TIMES, "well": a + a * TIMES})
    simulate(flow, out, cases=2)
    for _ in range(2):
        simulate(flow, out, cases=2, extend=read_snapshots(out), overwrite=True)
    data = xr.load_dataset(out)
    assert data.well.sizes == {"case": 6, "step": 2}
    np.testing.assert_allclose(data.well, data.a + data.time)


@pytest.mark.parametrize("index", [[], ["time"]])
def test_a_frame_is_a_table_of_one_run(out, index):
    def table(a):
        frame = pd.DataFrame({"time": TIMES, "well [m]": a / 3 + TIMES})
        return frame.set_index(index) if index else frame

    simulate(flow_of(table), out, cases=2)
    data = xr.load_dataset(out)
    np.testing.assert_array_equal(data.well, data.a / 3 + data.time)
    assert data.well.units == "m"


def test_a_repeated_parameter_is_stored_once_and_text_is_mentioned(out):
    report = simulate(flow_of(lambda a: {**wells(a), "a": round(a, 4), "status": "fine"}), out, cases=2)
    assert "Not kept, being no field, series or number: status." in str(report)
    assert assert_holds_wells(out, range(2)).a.latentda_role == "parameter"


def test_a_mask_beside_the_fields_of_a_dataset_is_mentioned(out):
    def masked(a):
        variables = {"u": (("time", "y", "x"), ramp(a)["u"]), "mask": (("y", "x"), np.ones((3, 4)))}
        return xr.Dataset(variables, {"x": X, "y": Y, "time": TIMES})

    assert simulate(flow_of(masked), out, cases=2).ignored == ("mask",)
    assert_holds_ramps(out, range(2))


def test_a_series_or_number_that_is_not_finite_fails_its_case(out):
    faults = {2: {"baseflow": np.nan}, 3: {"well": np.array([0, np.inf])}}
    report = simulate(flow_of(lambda a: wells(a) | faults.get(a, {})), out, points={"a": [1, 2, 3]})
    assert report.failed == {
        "1": "at a=2: baseflow is not finite",
        "2": "at a=3: well is not finite at time 0.2",
    }
    assert_holds_wells(out, [0])


def test_a_work_folder_from_before_named_outputs_resumes(out):
    simulate(flow_of(ramp), out, cases=2, shard=(0, 2))
    saved = out.parent / "runs.nc.work/0.npz"
    with np.load(saved) as file:
        older = {key: file[key] for key in ("values", "fields", "times", "units", "x", "y")}
    np.savez(saved, **older)
    simulate(flow_of(ramp), out, cases=2, shard=(1, 2))
    assert_holds_ramps(out, range(2))
