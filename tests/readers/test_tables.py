import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from latentda.core.errors import InputError
from latentda.readers.observations import read_observations
from latentda.readers.tables.parameters import read_parameter_table, read_positions

CLEAN = "case,time,x,y,u,v\n7,0.5,0.1,0.2,1.5,\n7,1,0.1,0.2,2.5,-0.25\n10,0.5,0.3,0.25,1234.5,0.125\n"
HEADER, *ROWS = CLEAN.splitlines()


def assert_clean(observations):
    assert [name.lower() for name in observations.fields[:2]] == ["u", "v"]
    assert observations.cases == ("7", "10")
    rows = np.concatenate([np.c_[r.times, r.positions, r.values[:, :2]] for r in observations.readings])
    expected = [[0.5, 0.1, 0.2, 1.5, np.nan], [1, 0.1, 0.2, 2.5, -0.25], [0.5, 0.3, 0.25, 1234.5, 0.125]]
    np.testing.assert_allclose(rows, expected, rtol=1e-15)


SPELLINGS = {
    "clean": CLEAN,
    "german": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "quoted commas": "\n".join(",".join(f'"{c}"' for c in r.split(",")) for r in CLEAN.split()).replace(
        ".", ","
    ),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": "# " + CLEAN.replace(",\n", ",nan\n").replace(",", "   "),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "header": CLEAN.replace(HEADER, " Run , Time [s],X (m),Y,U [m/s], V "),
    "title": "Flume test, day 2\nRate,100\nTime,12:30\n\n" + CLEAN,
    "units row": CLEAN.replace(HEADER, HEADER + "\n,s,m,m,m/s,m s-1"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,\n"),
    "shuffled": "\n".join([HEADER, *ROWS[::-1]]),
    "extra columns": "\n".join(
        [f",{HEADER},battery,note,", *(f"{i},{r},3.3,ok," for i, r in enumerate(ROWS))]
    ),
    "gap word": CLEAN.replace("1.5,\n", "1.5, N/A \n"),
    "labels": CLEAN.replace("\n7,1", "\n7.0,1").replace("\n10,", "\n010,"),
    "numbers": CLEAN.replace("-0.25", "−2.5D-1").replace("1234.5", '"1,234.5"'),
    "total row": CLEAN + "Total,2,0.5,0.65,1238.5,-0.125\n",
    "joined files": "\n".join([HEADER, ROWS[0], "# second day", HEADER, *ROWS[1:]]),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_table_reads_the_same_however_it_was_saved(name, save):
    assert_clean(read_observations(save(SPELLINGS[name])))


def test_data_frames_and_workbooks(tmp_path):
    frame = pd.read_csv(io.StringIO(CLEAN))
    assert_clean(read_observations(frame.set_index("case")))
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"About": ["Flume test"]}).to_excel(book, sheet_name="notes")
        frame.astype(object).fillna("#N/A").to_excel(book, sheet_name="a", startrow=2, startcol=1)
    observations = read_observations(tmp_path / "book.xlsx")
    assert_clean(observations)
    assert observations.readings[0].lines.tolist() == [4, 5]
    with pd.ExcelWriter(tmp_path / "book.xlsx", mode="a") as book:
        frame.to_excel(book, sheet_name="b")
    with pytest.raises(InputError, match="sheets 'a' and 'b'"):
        read_observations(tmp_path / "book.xlsx")
    assert_clean(read_observations(f"{tmp_path}/book.xlsx:b"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("7,1,", "7,one,"), "line 3, column 'time': 'one' is not a number"),
        (CLEAN.replace("0.3,", ","), "line 4, column 'x': the value is missing"),
        (CLEAN.replace("7,1,", ",1,"), "line 3, column 'case': the name is missing"),
        (CLEAN + "8,,,,,\n", "line 5, column 'case': this case has no reading"),
        (CLEAN.replace("2.5", "2,5"), "line 3: more cells"),
        (CLEAN[:-10], "line 4: the file ends in mid-row"),
        (CLEAN.replace(",", " "), "line 2: a cell is missing"),
        (CLEAN.replace(",y,", ",X,"), "'x' and 'X' both give x"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("x;u\n0,5;1.234\n", "line 2, column 'u': '1.234' could hold a decimal mark"),
        ("x,u,u\n1,2,3\n", "two columns named 'u'"),
        ("x,u,u_std\n1,2,-3\n", "line 2, column 'u_std': negative"),
        ("x,u\n1,inf\n", "line 2, column 'u': infinite"),
        ("x,u\n1,\n2,NaN\n", "no usable observation"),
        ("1,2\n3,4\n", "no header"),
        ("", "no numbers"),
    ],
)
def test_a_bad_table_gets_the_file_the_place_and_the_cause(text, message, save):
    with pytest.raises(InputError, match=rf"table\.csv.*{message}"):
        read_observations(save(text))


def test_a_table_past_the_size_limit_is_refused(save, monkeypatch):
    monkeypatch.setattr("latentda.readers.tables.parsing.MAX_BYTES", 10)
    with pytest.raises(InputError, match="the limit"):
        read_observations(save(CLEAN))


def test_a_steady_table_with_uncertainties_and_a_column_of_text(save):
    observations = read_observations(save("sensor,x,T,sigma_T,p\nA,1,300,0.5,1\nB,2,310,,high\n"), 0.1)
    (readings,) = observations.readings
    assert (observations.fields, readings.case, readings.times) == (("T",), "0", None)
    assert readings.sensors.tolist() == ["A", "B"]
    np.testing.assert_array_equal(readings.noise_std, [[0.5], [np.nan]])
    assert "line 3, column 'p'" in observations.unreadable["p"]


@pytest.mark.parametrize(
    ("log", "fields", "options"),
    [
        ("time,P1_u,u P2,battery\n0,1,2,3.3\n1,3,,3.3\n", "", {}),
        ("time,P1,p2\n0,1,2\n1,3,\n", ",field", {}),
        ("time,P1,P2\n0,1,2\n1,3,\n", "", {"field": "u"}),
        ("time,sensor,u\n0,P1,1\n0,P2,2\n1,P1,3\n1,P2,\n", "", {}),
    ],
)
def test_a_logger_with_a_table_of_positions(log, fields, options, save):
    field = ",u" if fields else ""
    positions = save(f"name,x,y{fields}\nP2,5,6{field}\nP1,3,4{field}\nP3,0,0{field}\n", "positions.csv")
    observations = read_observations(save(log), positions=positions, **options)
    (readings,) = observations.readings
    placed = readings.sensors != ""
    assert observations.fields[0] == "u" and readings.sensors[placed].tolist() == ["P1", "P2"] * 2
    rows = np.c_[readings.times, readings.positions, readings.values[:, 0]][placed]
    np.testing.assert_array_equal(rows, [[0, 3, 4, 1], [0, 5, 6, 2], [1, 3, 4, 3], [1, 5, 6, np.nan]])


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ("time,P1\n0,1\n", "which field"),
        ("time,P1_u,P7_u\n0,1,2\n", "'P7_u': add this sensor"),
        ("time,sensor,u\n0,P7,1\n", "add 'P7'"),
    ],
)
def test_a_logger_that_does_not_match_its_positions(log, message, save):
    with pytest.raises(InputError, match=message):
        read_observations(save(log), positions=save("sensor,x\nP1,1\n", "positions.csv"))


def test_fields_as_observations(runs, tmp_path):
    runs = runs.assign(u=runs.u.where(runs.x < 1), p=runs.p.where(runs.x < 1), u_std=runs.u.where(runs.x < 1))
    runs = runs.drop_vars(["speed", "nu"])
    runs.to_netcdf(tmp_path / "seen.nc")
    observations = read_observations(tmp_path / "seen.nc")
    first, last = observations.readings[0], observations.readings[-1]
    assert observations.fields == ("u", "p") and last.case == "10"
    assert first.positions is last.positions and first.times is last.times
    np.testing.assert_array_equal(last.values[:, 1], runs.p[3, :, :, 0].values.ravel())
    np.testing.assert_array_equal(last.noise_std, np.c_[last.values[:, 0], np.full(6, np.nan)])

    (line,) = read_observations(runs.isel(case=2, time=1, x=0)).readings
    assert line.case == "2"
    np.testing.assert_array_equal(np.c_[line.times, line.positions], [[1, 0.5, 0.5], [1, 0.5, 1.5]])
    assert read_observations(runs.isel(case=0, time=0, drop=True)).readings[0].times is None


def test_a_csv_loads_no_slow_library(save):
    code = (
        "import sys; from latentda.readers.observations import read_observations as read; read(sys.argv[1]);"
        "sys.exit(bool({'xarray', 'scipy', 'openpyxl', 'torch'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code, save(CLEAN)]).returncode == 0


def test_parameters_come_back_spelled_as_wanted(save):
    path = save("Case;Barrier Height [m];DENSITY;operator\n7,0;0,5;1000;=A1\nb;0,25;998,2;\n")
    table = read_parameter_table(path, ["density", "barrier_height", "velocity"])
    assert table.cases == ("7", "b") and table.units == {"barrier_height": "m"}
    assert {name: v.tolist() for name, v in table.values.items()} == {
        "density": [1000, 998.2],
        "barrier_height": [0.5, 0.25],
    }
    assert list(read_parameter_table(path).values) == ["Barrier Height", "DENSITY"]


@pytest.mark.parametrize("text", ["density\n1.5\n2\n", "Trial runs\ndensity\n1,5\n2"])
def test_a_lone_column(text, save):
    table = read_parameter_table(save(text), ["density"])
    assert table.cases is None and table.values["density"].tolist() == [1.5, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("velocity,densty\n1,2\n", "'densty' is not a parameter. Rename it 'density'"),
        ("case,density\n1,2\n1.0,3\n", "line 3, column 'case': '1' is also on line 2"),
        ("case,density\n1,\n", "line 2, column 'density': the value is missing"),
        ("case;density\n1;1,000\n", "could hold a decimal mark"),
        ("a,b\n1,2\n", "no column for any of"),
    ],
)
def test_bad_parameter_tables(text, message, save):
    with pytest.raises(InputError, match=message):
        read_parameter_table(save(text), ["velocity", "density"])


def test_positions_are_in_the_order_x_y(save):
    assert read_positions(save("name,Y,X\na,1,2\n")).tolist() == [[2, 1]]
