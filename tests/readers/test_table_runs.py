import io

import numpy as np
import pandas as pd
import pytest

from latentda.core.errors import InputError
from latentda.core.netcdf import write_snapshots
from latentda.readers.snapshots import read_single_run, read_snapshots

DESIGN = "case,k\n3,30\n1,10\n2,20\n"
LONG = "case,time,k,h,peak\n1,0,10,1,7\n1,1,10,2,7\n2,0,20,3,8\n2,2,20,4,8\n3,0,30,5,9\n3,3,30,6,9\n"


def values_of(runs):
    return [values.tolist() for values in runs.named_values]


def assert_long(runs):
    runs = runs.select(np.argsort(runs.cases))
    assert (runs.fields, runs.series, runs.numbers) == ((), ("h",), ("peak",))
    assert {name: column.tolist() for name, column in runs.parameters.items()} == {"k": [10, 20, 30]}
    assert [times.tolist() for times in runs.times] == [[0, 1], [0, 2], [0, 3]]
    assert values_of(runs) == [[[1, 7], [2, 7]], [[3, 8], [4, 8]], [[5, 9], [6, 9]]]


def test_a_row_per_run(save):
    path = save("run,A [m],x,y (Pa),same,empty,note\n2,0.2,4,40,1,,ok\n1,0.1,3,30,1,,\n")
    runs = read_snapshots(path, parameter_names=["a"])
    assert (runs.cases, runs.numbers, runs.times) == (("2", "1"), ("x", "y", "same"), None)
    assert runs.parameters["a"].tolist() == [0.2, 0.1] and runs.units == {"a": "m", "y": "Pa"}
    assert values_of(runs) == [[[4, 40, 1]], [[3, 30, 1]]]
    assert values_of(read_snapshots(path, parameter_names=["x"], fields=["y"])) == [[[40]], [[30]]]


@pytest.mark.parametrize("order", [[0, 1, 2, 3, 4, 5], [5, 0, 3, 1, 4, 2], [0, 1, 1, 2, 3, 4, 5]])
def test_a_row_per_run_and_time(order, save):
    frame = pd.read_csv(io.StringIO(LONG)).iloc[order]
    assert_long(read_snapshots(save(frame.to_csv(index=False)), parameter_names=["k"]))
    assert_long(read_snapshots(save(frame.to_csv()), parameters=save(DESIGN, "design.csv")))
    design = pd.read_csv(io.StringIO(DESIGN), index_col="case")
    assert_long(read_snapshots(frame.drop(columns="k").set_index(["case", "time"]), parameters=design))


def test_runs_without_a_case_column_are_told_apart_by_their_parameters():
    assert_long(read_snapshots(pd.read_csv(io.StringIO(LONG)).drop(columns="case"), parameter_names=["k"]))


def test_rows_without_a_time_give_numbers_or_mark_a_run_that_crashed(save):
    text = "case,time,h,peak\n1,1,2,\n1,2,3,\n1,,,7\n2,,,\n"
    design = pd.DataFrame({"k": [1, 2]})
    runs = read_snapshots(save(text), parameters=design)
    assert values_of(runs) == [[[2, 7], [3, 7]]] and runs.left_out == {"2": "it has no output"}
    with pytest.raises(InputError, match="line 6, column 'time': the value is missing"):
        read_snapshots(save(text + "1,,4,\n"), parameters=design)


def test_named_outputs_come_back_from_the_snapshot_layout(save, tmp_path):
    write_snapshots(read_snapshots(save(LONG), parameter_names=["k"]), tmp_path / "runs.nc")
    assert_long(read_snapshots(tmp_path / "runs.nc"))


def test_a_table_per_run(save, tmp_path):
    for case, rows in pd.read_csv(io.StringIO(LONG)).groupby("case"):
        text = rows[["time", "h", "peak"]].rename_axis("cycle").to_csv(sep=" ")
        save(f"# {text}", f"runs/out_{case:03}.txt")
    save("# cycle time h peak\n", "runs/out_004.txt")
    save("About these runs", "runs/README.txt")
    design = save(DESIGN + "4,40\n", "runs/design.txt")
    for source in ("runs", "runs/*.txt"):
        runs = read_snapshots(tmp_path / source, parameters=design)
        assert_long(runs)
        assert "holds no values" in runs.left_out["out_004"]


@pytest.mark.parametrize("layout", ["a,b\n{},{}\n", "a = {}\nb = {}\n", "name,value\na,{}\nb,{}\n"])
def test_a_file_of_numbers_per_run(layout, save, tmp_path):
    for case in (1, 2, 3):
        save(layout.format(case, -case), f"{case}/out.dat")
    save(DESIGN, "parameters.csv")
    runs = read_snapshots(tmp_path)
    assert runs.numbers == ("a", "b") and values_of(runs) == [[[1, -1]], [[2, -2]], [[3, -3]]]
    assert runs.parameters["k"].tolist() == [10, 20, 30]


def test_unlabelled_rows_follow_the_design_in_order(save):
    runs = read_snapshots(pd.DataFrame({"q": [3.0, 1, 2]}), parameters=save("case,k\n2,30\n0,10\n1,20\n"))
    assert runs.parameters["k"].tolist() == [30, 10, 20] and values_of(runs) == [[[3]], [[1]], [[2]]]


def test_dakota(save):
    text = "%eval_id interface   x1  x2  response_fn_1 \n1 NO_ID  -2  -2  3609 \n2 NO_ID  -1.5  -2  1812.5 \n"
    runs = read_snapshots(save(text, "dakota.dat"), parameter_names=["x1", "x2"])
    assert (runs.cases, runs.numbers) == (("1", "2"), ("response_fn_1",))
    assert values_of(runs) == [[[3609]], [[1812.5]]]


@pytest.mark.parametrize("first", ["real_name", ""])
def test_pest_ensembles(first, save):
    design = save(f"{first},hk\n0,1\n1,2\n2,3\nbase,4\n", "a.par.csv")
    runs = read_snapshots(save(f"{first},h1,h2\nbase,40,41\n0,10,11\n2,30,31\n"), parameters=design)
    assert runs.cases == ("base", "0", "2") and list(runs.left_out) == ["1"]
    assert runs.parameters["hk"].tolist() == [4, 1, 3]
    assert values_of(runs) == [[[40, 41]], [[10, 11]], [[30, 31]]]


def test_a_pest_sweep(save):
    text = "run_id,input_run_id,failed_flag,phi,h\n0,c,0,1,30\n1,a,1,,-1e10\n2,b,0,2,20\n"
    runs = read_snapshots(save(text), parameters=save(",hk\na,1\nb,2\nc,3\n", "sweep_in.csv"))
    assert runs.left_out == {"a": "it is flagged as failed"} and runs.numbers == ("phi", "h")
    assert runs.parameters["hk"].tolist() == [3, 2] and values_of(runs) == [[[1, 30]], [[2, 20]]]


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("20,4,", "20,inf,", "h is infinite at time 2"),
        ("20,4,", "20,*****,", "h is infinite at time 2"),
        ("20,4,", "20,-nan(ind),", "it has no value for h at time 2"),
        (",8\n", ",\n", "it has no value for peak"),
        (",20,", ",,", "it has no value for k"),
    ],
)
def test_a_run_with_a_missing_value_is_left_out(old, new, reason, save):
    runs = read_snapshots(save(LONG.replace(old, new)), parameter_names=["k"])
    assert runs.left_out == {"2": reason} and values_of(runs) == [[[1, 7], [2, 7]], [[5, 9], [6, 9]]]


def test_gauges_on_their_own_steps_are_interpolated_over_the_span_that_they_share():
    steps = [("a", 0), ("a", 2), ("a", 4), ("b", 1), ("b", 4), ("b", 5)]
    rows = [(k, t, gauge, k * t + (gauge == "b")) for k in (1, 2) for gauge, t in steps]
    runs = read_snapshots(pd.DataFrame(rows, columns=["k", "time", "gauge", "head"]), parameter_names=["k"])
    assert runs.series == ("a", "b") and runs.times[1].tolist() == [1, 2, 4]
    assert values_of(runs)[1] == [[2, 3], [4, 5], [8, 9]]


def test_rows_with_positions_give_fields():
    rows = [(k, t, x, k + t + x, k * t, -k) for k in (1, 2) for x in (0.5, 0.25) for t in (1, 2)]
    frame = pd.DataFrame(rows, columns=["k", "time", "x", "u", "flux", "peak"])
    runs = read_snapshots(frame, parameter_names=["k"])
    assert (runs.fields, runs.series, runs.numbers) == (("u",), ("flux",), ("peak",))
    assert runs.domain.points.tolist() == [[0.25], [0.5]]
    assert runs.read_run(1).tolist() == [[[3.25, 3.5]], [[4.25, 4.5]]]
    assert values_of(runs)[1] == [[2, -2], [4, -2]]
    with pytest.raises(InputError, match="1 rows at 1 of the 2 points"):
        read_snapshots(frame[1:], parameter_names=["k"])


def test_indexed_names_are_not_units(save):
    runs = read_snapshots(save("k(1),k(2),q\n1,2,3\n4,5,6\n"), parameter_names=["k_1", "k_2"])
    assert runs.parameters["k_2"].tolist() == [2, 5] and not runs.units


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        (LONG, {}, "columns case, time, k, h, peak. Which are parameters"),
        (LONG, {"parameter_names": ["h"]}, "line 3: parameter h changes within run '1'"),
        (LONG, {"parameter_names": ["k", "q"]}, "unknown parameter 'q'"),
        (LONG, {"parameter_names": ["k"], "fields": ["peek"]}, "Did you mean 'peak'"),
        (LONG + "3,3,30,7,9\n", {"parameter_names": ["k"]}, "line 8: .* two values of h at time 3"),
        (LONG.replace("time", "day"), {"parameter_names": ["k"]}, "data.dimensions='{time:day}'"),
        (LONG.replace("20,4", "20,4x"), {"parameter_names": ["k"]}, "line 5, column 'h': '4x'"),
        ("k\n1\n2\n", {"parameter_names": ["k"]}, "no output"),
        ("case,q\n2,1\n1,2\n", {"parameters": pd.DataFrame({"k": [1, 2]})}, "unclear which row is whose"),
        ("q\n1\n", {"parameters": pd.DataFrame({"k": [1, 2]})}, "2 rows for the 1 runs"),
        ("time,q\n0,1\n1,2\n0,3\n1,4\n", {"parameters": pd.DataFrame({"k": [1, 2]})}, "no case column"),
        ("k\n5\n6\n", {"parameters": pd.DataFrame({"k": [1, 2]})}, "'k' is also an output"),
    ],
)
def test_an_unclear_table_gets_a_message(text, settings, message, save):
    with pytest.raises(InputError, match=message):
        read_snapshots(save(text), **settings)


def test_a_time_column_of_another_name(save):
    assert_long(
        read_snapshots(save(LONG.replace("time", "day")), parameter_names=["k"], dimensions={"time": "day"})
    )


@pytest.mark.parametrize(
    "text",
    [
        "a,x\n1.5,-2e3\n",
        "a 1.5\nx -2e3\n",
        "# results\na = 1.5\n\nx=-2D3\n",
        "name,value\na,1.5\nx,-2000",
        "Results\n\nstatus: converged\na: 1.5\nx: -2000\n",
        "value,name,note\n1.5,a,\n-2000,x,ok\n",
        "a = 1.5 m\nx = -2000 [m3 s-1]\n",
        "a;1,5\nx;-2000\n",
    ],
)
def test_the_numbers_of_a_single_run(text, save):
    run = read_single_run(save(text, "results"))
    assert (run.numbers, run.parameters, run.times) == (("a", "x"), {}, None)
    assert values_of(run) == [[[1.5, -2000]]]


def test_a_single_run_keeps_constant_series_and_is_not_screened(save):
    path = save("time,x,y\n0,1,5\n1,,5\n2,3,5\n3,nan,5\n")
    run = read_single_run(path)
    assert run.series == ("x", "y")
    np.testing.assert_array_equal(run.named_values[0], [[1, 5], [2, 5], [3, 5], [np.nan, 5]])
    assert read_single_run(path, ["y"]).outputs == ("y",)


def test_a_single_run_shows_a_result_that_failed(save):
    for text in ("a = nan\nb = 2\n", "a,b\nnan,2\n"):
        np.testing.assert_array_equal(read_single_run(save(text)).named_values, [[[np.nan, 2]]])
    assert read_single_run(save("status,peak\nok,3\n")).numbers == ("peak",)


def test_several_results_on_a_line_are_refused(save):
    with pytest.raises(InputError, match="one value on each line"):
        read_single_run(save("a = 1 b = 2\nc = 3 d = 4\n"))


def test_a_single_run_over_points(save):
    run = read_single_run(save("x,y,u,v\n1,0,2,0\n0,0,1,0\n0,1,3,0\n1,1,4,0\n"))
    assert (run.fields, run.domain.shape) == (("u", "v"), (2, 2))
    assert run.read_run(0).tolist() == [[[1, 2, 3, 4], [0, 0, 0, 0]]]


def test_a_single_run_in_a_file_for_each_gauge(save, tmp_path):
    save("time,head [m]\n0,0\n2,4\n", "near.csv"), save("time,head\n0,1\n1,2\n2,0\n", "far.csv")
    save("peak = 9\n", "summary.csv")
    run = read_single_run(tmp_path / "*.csv")
    assert (run.series, run.numbers, run.units) == (("far", "near"), ("peak",), {"near": "m"})
    assert values_of(run) == [[[1, 0, 9], [2, 2, 9], [0, 4, 9]]]


def test_the_flyer_plate_runs(reference_data):
    path = reference_data / "al5083" / "runs.csv"
    expected = pd.read_csv(path, index_col="run")
    runs = read_snapshots(path, parameter_names=list(expected.columns[:11]))
    np.testing.assert_array_equal(np.concatenate(runs.named_values), expected.iloc[:, 11:])

    copper = reference_data / "copper"
    runs = read_snapshots(copper / "runs" / "*.txt", parameters=copper / "design.txt", fields=["velocity"])
    assert (len(runs), len(runs.parameters), runs.outputs) == (240, 12, ("velocity",))
    expected = np.loadtxt(copper / "runs" / "flyer_0009.txt")
    np.testing.assert_allclose(np.c_[runs.times[1], runs.named_values[1]], expected[:, [1, 3]], rtol=3e-5)
    assert runs.parameters["p"][1] == pytest.approx(6.644113)


def test_runs_with_many_long_names_are_described_briefly():
    parameters = [f"conductivity_of_the_layer_numbered_{n}" for n in range(12)]
    columns = [*parameters, *(f"head_{n}" for n in range(300))]
    runs = pd.DataFrame(np.random.default_rng(0).random((20, len(columns))), columns=columns)
    assert repr(read_snapshots(runs, parameter_names=parameters)) == (
        "Snapshots(20 cases of numbers head_0, head_1 and 298 more; parameters (12))"
    )
