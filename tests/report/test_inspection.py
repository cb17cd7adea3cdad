from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import latentda as lda
from latentda.report.inspection import RUNS_SHOWN, contact_sheet, describe, write_contact_sheet

AWKWARD_NAME = 'p<0 & "é" $\\nope$'


@pytest.fixture
def wells():
    """A series over decades of time, a number that follows b, and one that peaks along c."""
    a, b, c = np.random.default_rng(0).random((3, 40))
    times = np.geomspace(1, 1e4, 9)
    numbers = np.c_[10 ** (6 * b) * (1 + a), 0.01 * a - (c - 0.5) ** 2]
    return lda.Snapshots.without_fields(
        cases=tuple(map(str, range(40))),
        parameters={"fixed": np.ones(40), "a": a, "b": b, "c": c},
        times=(times,) * 40,
        series=("head",),
        numbers=("flow", AWKWARD_NAME),
        named_values=[np.c_[a[n] + np.log10(times), np.tile(numbers[n], (9, 1))] for n in range(40)],
        units={"head": "m", "time": "s"},
    )


def test_describe_says_what_was_understood_without_reading_a_run(runs):
    parameters = {"speed": np.linspace(0.2, 0.8, len(runs)), "gravity": np.full(len(runs), 9.81)}
    text = describe(replace(runs, read_run=None, parameters=parameters, left_out={"77": "it diverged"}))
    for fact in (
        "48 (0, 1, …, 47)",
        "u [m s-1], v [m s-1]",
        "grid of 14 × 9 points (x × y)",
        "y: 0 to 0.5 m",
        "5 per run, 0.2 to 1 s",
        "speed: 0.2 to 0.8 m s-1",
        "gravity: always 9.81",
        "77: it diverged",
    ):
        assert fact in text


def test_the_contact_sheet_reads_a_few_runs_that_span_the_range(runs, tmp_path):
    read = []

    def read_run(index):
        read.append(index)
        return runs.read_run(index)[:, :1]

    write_contact_sheet(replace(runs, fields=(AWKWARD_NAME,), read_run=read_run), tmp_path / "sheet.png")
    speed = runs.parameters["speed"]
    assert (len(read), read[0], read[-1]) == (RUNS_SHOWN, speed.argmin(), speed.argmax())
    assert Image.open(tmp_path / "sheet.png").format == "PNG"


def test_named_outputs_are_described_without_a_domain(wells):
    text, a = describe(wells), wells.parameters["a"]
    assert f"series      head: {a.min():.6g} to {a.max() + 4:.6g} m" in text
    assert "numbers     flow: " in text
    assert "domain" not in text


def test_thousands_of_outputs_and_many_parameters_take_little_room():
    rng = np.random.default_rng(0)
    runs = lda.Snapshots.without_fields(
        cases=tuple("abcde"),
        parameters={f"p{n}": rng.random(5) for n in range(40)},
        times=None,
        numbers=tuple(f"n{n}" for n in range(3000)),
        named_values=rng.random((5, 1, 3000)),
    )
    text = describe(runs)
    assert len(text.splitlines()) <= 24
    assert max(map(len, text.splitlines())) < 80
    assert "(3,000 in all)" in text
    titles = [axes.get_title("left") or axes.get_title() for axes in contact_sheet(runs).axes]
    assert (len(titles), titles[0], titles[-1]) == (6, "n0", "n2999")


def test_series_are_curves_and_numbers_stand_against_the_parameter_they_follow(wells, tmp_path):
    head, flow, peak = contact_sheet(wells).axes
    assert (len(head.lines), head.get_xscale(), head.get_yscale()) == (RUNS_SHOWN, "log", "linear")
    np.testing.assert_allclose(head.lines[-1].get_ydata(), wells.parameters["a"].max() + np.arange(9) / 2)
    assert (flow.get_xlabel(), flow.get_yscale(), peak.get_xlabel()) == ("b", "log", "c")
    write_contact_sheet(wells, tmp_path / "sheet.png")
    assert Image.open(tmp_path / "sheet.png").format == "PNG"


def test_named_outputs_lie_below_the_fields(runs):
    values = [np.c_[times, np.ones(len(times))] for times in runs.times]
    sheet = contact_sheet(replace(runs, series=("drag",), numbers=("mass",), named_values=values))
    *fields, drag, mass = (axes.get_position() for axes in sheet.axes)
    assert 0 < drag.y0 == mass.y0 < drag.y1 < min(box.y0 for box in fields)
