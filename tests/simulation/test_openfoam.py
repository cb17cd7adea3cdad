import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

from latentda.core.errors import InputError
from latentda.simulation.campaign import simulate
from latentda.simulation.flows.openfoam import OpenFoamCase
from latentda.simulation.settings import OpenFoamFlow

foamlib = pytest.importorskip("foamlib")

ENTRIES = {"lid_speed": "0/U:boundaryField/lid/value[0]", "nu": "constant/transportProperties:nu"}
RANGES = {"lid_speed": (0.5, 2), "nu": (0.005, 0.02)}


@pytest.fixture
def flow(tmp_path):
    """A case that has been run before, with Python standing in for its solver."""
    files = {
        "system/controlDict": "application icoFoam; startFrom latestTime;",
        "constant/transportProperties": "nu [0 2 -1 0 0 0 0] 0.01; model Newtonian;",
        "0.orig/U": "boundaryField { lid { value uniform (1 0.5 0); } }",
        "2/U": "",
        "log.icoFoam": "",
    }
    for name, text in files.items():
        path = tmp_path / "case" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return OpenFoamFlow(RANGES, str(tmp_path / "case"), ENTRIES, application=sys.executable)


def test_a_copy_has_the_new_values_and_no_old_results(flow, tmp_path):
    template, copy = OpenFoamCase(flow), tmp_path / "copy"
    template.write_case({"lid_speed": 1.25, "nu": 1 / 300}, copy)
    assert sorted(path.name for path in copy.iterdir()) == ["0", "0.orig", "constant", "system"]
    for start in ("0", "0.orig"):
        assert "uniform (1.25 0.5 0.0)" in (copy / start / "U").read_text()
    assert f"[0 2 -1 0 0 0 0] {1 / 300}" in (copy / "constant/transportProperties").read_text()
    assert OpenFoamCase(flow).fingerprint == template.fingerprint
    (tmp_path / "case/system/fvSchemes").touch()
    assert OpenFoamCase(flow).fingerprint != template.fingerprint


@pytest.mark.parametrize(
    ("place", "message"),
    [
        ("", "does not say where nu goes"),
        ("nu", "Write it as file:key"),
        ("constant/transport:nu", "no input file"),
        ("constant/transportProperties:nuu", "Did you mean 'nu'"),
        ("constant/transportProperties:model", "not one number"),
        ("0/U:boundaryField/lid/value", "not one number"),
        ("0/U:boundaryField/lid/value[3]", "not one number"),
    ],
)
def test_a_wrong_entry_is_named(flow, tmp_path, place, message):
    with pytest.raises(InputError, match=message):
        simulate(replace(flow, entries={**ENTRIES, "nu": place}), tmp_path / "runs.nc")


@pytest.mark.parametrize(
    ("code", "timeout", "message"),
    [
        ("print('--> FOAM FATAL ERROR: no p'); exit(1)", None, "status 1: ERROR: no p"),
        ("import time; time.sleep(60)", 0.2, "timed out"),
        ("pass", None, "no output"),
    ],
)
def test_a_failed_solver_is_reported_and_its_files_are_kept(flow, tmp_path, code, timeout, message):
    failing = replace(flow, application=f'"{sys.executable}" -c "{code}"', timeout=timeout)
    with pytest.raises(InputError, match=message):
        simulate(failing, tmp_path / "runs.nc", cases=1)
    assert list(tmp_path.glob("runs.nc.failed/case-0/log.*"))


def test_one_template_reproduces_the_reference_cases(openfoam, reference_data, tmp_path):
    cases = reference_data / "openfoam_cases"
    shutil.copytree(cases / "ascii", tmp_path / "case", ignore=shutil.ignore_patterns("polyMesh"))
    points = {"lid_speed": [1.0, 1.5, 0.5], "nu": [0.01, 0.02, 0.005]}
    simulate(OpenFoamFlow(RANGES, str(tmp_path / "case"), ENTRIES), tmp_path / "runs.nc", points=points)
    data, expected = xr.load_dataset(tmp_path / "runs.nc"), np.load(cases / "expected.npz")
    np.testing.assert_allclose(data["Ux"], expected["U"][..., 0], atol=1e-5)
    np.testing.assert_allclose(data["p"], expected["p"], atol=1e-5)
