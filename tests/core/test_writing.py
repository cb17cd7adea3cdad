import pandas as pd
import pytest

import latentda as lda
from latentda.core.units import require_same_units
from latentda.core.writing import write_csv

CLOCK = "hours since 2020-03-01"


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    write_csv(
        pd.DataFrame({"case": ["=1+1", "@x", "plain", "-3"], "+value": [-1.5, 2, 3, 4]}), tmp_path / "out.csv"
    )
    lines = (tmp_path / "out.csv").read_text().splitlines()
    assert lines == ["case,'+value", "'=1+1,-1.5", "'@x,2.0", "plain,3.0", "-3,4.0"]


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        ("m/s", "m s-1"),
        ("kg/m^3", "kg m-3"),
        ("Pa.s", "Pa s"),
        ("sec", "s"),
        ("raw counts!", "m"),
        ("h", CLOCK),
        ("hour since 2020-3-1T00:00:00Z", CLOCK),
    ],
)
def test_spellings_of_one_unit_pass(typed, stored):
    assert require_same_units({"u": typed}, {"u": stored}, "file") is None


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        ("cm/s", "m s-1"),
        ("mm", "m"),
        ("degC", "K"),
        ("kg", "m"),
        ("g/cm3", "kg m-3"),
        ("days", CLOCK),
        ("hours since 2020-03-01 06:00", CLOCK),
        ("days since 2020-03-01", CLOCK),
    ],
)
def test_other_units_are_refused(typed, stored):
    with pytest.raises(lda.InputError, match="Convert the values"):
        require_same_units({"u": typed}, {"u": stored}, "file")
