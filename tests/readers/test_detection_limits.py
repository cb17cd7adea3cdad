"""Readings written as <0.01, in every layout of measurements."""

import numpy as np
import pandas as pd
import pytest

import latentda as lda

WIDE = pd.DataFrame({"time": [1, 2], "near": ["<0.01", 1.5], "far": [0.3, "< 0.02"]})
EXPECTED = {"near": [(0.01, True), (1.5, False)], "far": [(0.3, False), (0.02, True)]}


def read(source):
    """Each output's values, and whether they are limits."""
    observations = lda.read_observations(source)
    (readings,) = observations.readings
    return {
        name: [(value, below) for value, below in zip(values, limits, strict=True) if np.isfinite(value)]
        for name, values, limits in zip(observations.fields, readings.values.T, readings.below.T, strict=True)
    }


@pytest.mark.parametrize(
    "text",
    [
        "time,near,far\n1,<0.01,0.3\n2,1.5,≤2e-2\n",
        "time;near;far\n1;<0,01;0,3\n2;1,5;'<0,02\n",
        "time near far\n1 <0.01 0.3\n2 1.5 <=0.02\n",
        "time,sensor,head\n1,near,<0.01\n1,far,0.3\n2,near,1.5\n2,far,<0.02\n",
        "time,well,head,std,note\n1,near,<0.01,,cloudy\n1,far,0.3,0.1,\n2,near,1.5,0.1,\n2,far,<0.02,,\n",
    ],
    ids=["wide", "decimal commas", "spaces", "long", "long with noise and notes"],
)
def test_in_text(tmp_path, text):
    (tmp_path / "heads.csv").write_text(text, encoding="utf-8")
    assert read(tmp_path / "heads.csv") == EXPECTED


def test_in_a_data_frame_a_workbook_and_several_files(tmp_path):
    WIDE.to_excel(tmp_path / "heads.xlsx", index=False)
    for name in EXPECTED:
        WIDE[["time", name]].rename(columns={name: "head"}).to_csv(tmp_path / f"{name}.csv", index=False)
    assert read(WIDE) == read(tmp_path / "heads.xlsx") == read(tmp_path / "*.csv") == EXPECTED


def test_a_limit_alone_can_show_that_commas_are_decimal(tmp_path):
    (tmp_path / "heads.csv").write_text("time;near\n1;<0,010\n2;1,500\n")
    assert read(tmp_path / "heads.csv") == {"near": EXPECTED["near"]}


@pytest.mark.parametrize("cell", ["<LOD", ">5"])
def test_other_signs_are_refused_with_their_place(cell):
    with pytest.raises(lda.InputError, match=f"row 1, column 'near': '{cell}' is not a number"):
        lda.read_observations(pd.DataFrame({"time": [1, 2], "near": [cell, 1.5]}))
