import subprocess
import sys

import numpy as np
import pytest
from omegaconf import OmegaConf

from latentda.core.errors import InputError
from latentda.simulation.design import check_ranges, given_design, sobol_design
from latentda.simulation.settings import FLOWS, CampaignSettings, CavityFlow, Range

RANGES = {"a": Range(2, 4), "b": Range(0.01, 100, log=True), "fixed": Range(7, 7)}


@pytest.mark.parametrize("seed", range(3))
def test_each_slice_of_a_range_gets_one_point(seed):
    design = sobol_design(RANGES, 16, seed)
    assert sorted((design["a"] - 2) * 8 // 1) == list(range(16))
    assert sorted((np.log10(design["b"]) + 2) * 4 // 1) == list(range(16))
    assert (design["fixed"] == 7).all()
    assert not np.isin(design["a"], sobol_design(RANGES, 16, seed + 1)["a"]).any()


def test_design_goes_on_after_the_points_already_run():
    first = sobol_design(RANGES, 5, 0)
    assert sobol_design(RANGES, 3, 0, first)["b"].tolist() == sobol_design(RANGES, 8, 0)["b"][5:].tolist()


def test_given_points_are_completed_by_fixed_parameters():
    design = given_design(RANGES, {"b": 1.0, "a": [3, 9]})
    assert [(name, column.tolist()) for name, column in design.items()] == [
        ("a", [3, 9]),
        ("b", [1, 1]),
        ("fixed", [7, 7]),
    ]


@pytest.mark.parametrize(
    ("points", "message"),
    [
        ({"a": [1]}, "no values for b"),
        ({"a": [1], "b": [1], "c": [1]}, "unknown parameter 'c'"),
        ({"a": [1, 2], "b": [1, 2, 3]}, "one for each case"),
        ({"a": [np.nan], "b": [1]}, "finite"),
    ],
)
def test_bad_points_are_refused(points, message):
    with pytest.raises(InputError, match=message):
        given_design(RANGES, points)


@pytest.mark.parametrize(
    "ranges", [{}, {"a": Range(2, 1)}, {"a": Range(0, 1, log=True)}, {"a": Range(0, np.inf)}]
)
def test_bad_ranges_are_refused(ranges):
    with pytest.raises(InputError, match=r"flow\.ranges"):
        check_ranges(ranges)


@pytest.mark.parametrize("schema", [*FLOWS.values(), CampaignSettings])
def test_settings_serve_as_schemas(schema):
    assert OmegaConf.to_object(OmegaConf.structured(schema)) == schema()


def test_a_range_can_be_added_by_an_override():
    config = OmegaConf.structured(CavityFlow)
    OmegaConf.update(config, "ranges.viscosity", {"low": 0.01, "high": 0.1, "log": True}, force_add=True)
    flow = OmegaConf.to_object(config)
    assert flow.ranges == {**CavityFlow().ranges, "viscosity": Range(0.01, 0.1, log=True)}


@pytest.mark.parametrize("given", [{"lo": 1, "high": 2}, 3.0, ("a", "b")])
def test_a_mistyped_range_is_named(given):
    with pytest.raises(InputError, match=r"flow\.ranges\.density"):
        CavityFlow({"density": given})


def test_settings_import_no_slow_library():
    code = "import sys, latentda.simulation.settings; sys.exit(bool({'torch', 'xarray'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)
