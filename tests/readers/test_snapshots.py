import json
import shutil
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from latentda.core.domain import Grid, Mesh
from latentda.core.errors import InputError
from latentda.readers.snapshots import read_snapshots

SQUARE = np.array([[0.0, 0], [1, 0], [1, 1], [0, 1], [0.4, 0.6]])
TRIANGLES = np.array([[0, 1, 4], [1, 2, 4], [2, 3, 4], [3, 0, 4]])


def area(mesh):
    corners = mesh.points[mesh.cells]
    return np.abs(np.linalg.det(corners[:, 1:] - corners[:, :1])).sum() / 2


@pytest.mark.parametrize("seed", range(6))
def test_any_order_and_direction_of_a_grid_reads_the_same(seed):
    rng = np.random.default_rng(seed)
    dims = ["case", *["time"] * (seed % 2), *"zyx"[seed % 3 :]]
    coords = {
        dim: np.arange(3) if dim == "case" else np.cumsum(rng.random(rng.integers(2, 5))) for dim in dims
    }
    clean = xr.Dataset({"T": (dims, rng.random([len(coords[d]) for d in dims], "f4"))}, coords)
    clean["k"] = "case", rng.random(3)
    mixed = clean.isel({dim: rng.permutation(clean.sizes[dim]) for dim in dims[1:]})
    read = read_snapshots(mixed.transpose(*rng.permutation(dims))).to_xarray()
    xr.testing.assert_equal(read.drop_vars("case"), clean.drop_vars("case"))


def test_unknown_dimensions_are_refused_until_named(runs):
    odd = runs.rename(x="i", y="j", time="k", case="m")
    with pytest.raises(InputError, match=r"data\.dimensions"):
        read_snapshots(odd)
    named = read_snapshots(
        odd, dimensions={"x": "i", "y": "j", "time": "k"}, fields=["p"], parameter_names=["nu"]
    )
    assert (named.fields, list(named.parameters), named.cases[-1]) == (("p",), ["nu"], "10")
    np.testing.assert_array_equal(named.read_run(1)[:, 0], runs.p[1].values.reshape(3, -1))


def test_a_dimension_may_be_the_parameter(runs):
    snapshots = read_snapshots(runs.swap_dims(case="nu")[["u"]].drop_vars("case"), dimensions={"case": "nu"})
    assert snapshots.parameters["nu"].tolist() == [0.4, 0.1, 0.3, 0.2]


def test_variables_named_like_axes_keep_their_own_meaning(runs):
    steady = runs.isel(time=0, drop=True).rename(speed="t", u="T").assign(z=runs.x**2)
    snapshots = read_snapshots(steady)
    assert (snapshots.fields, list(snapshots.parameters)) == (("T", "p"), ["t", "nu"])
    assert (snapshots.domain.shape, snapshots.times) == ((2, 5), None)


def test_a_vector_gives_a_field_per_component(runs):
    runs["U"] = xr.concat([runs.u, -runs.u], "component")
    snapshots = read_snapshots(runs, fields=["U"])
    assert snapshots.fields == ("Ux", "Uy")
    np.testing.assert_array_equal(snapshots.read_run(2)[:, 1], -runs.u[2].values.reshape(3, -1))


def test_fields_end_to_end_on_a_mesh(tmp_path):
    values = np.random.default_rng(0).random((4, 10), "f4")
    arrays = {"snapshots": values, "coords": SQUARE.T, "triangles": TRIANGLES + 1, "params": values[:, :2]}
    for name, array in arrays.items():
        np.save(tmp_path / name, array)
    assert read_snapshots(tmp_path).fields == ("field0", "field1")
    snapshots = read_snapshots(tmp_path, field_names=["vx", "p"], parameter_names=["a", "b"])
    assert snapshots.times is None
    np.testing.assert_array_equal(snapshots.read_run(3), values[3].reshape(1, 2, 5))
    np.testing.assert_array_equal(snapshots.parameters["b"], values[:, 1])
    np.testing.assert_array_equal(snapshots.domain.cells, TRIANGLES)
    xr.testing.assert_identical(read_snapshots(snapshots.to_xarray()).to_xarray(), snapshots.to_xarray())
    with pytest.raises(InputError, match="needs 2 distinct names"):
        read_snapshots(tmp_path, field_names=["vx"])


def test_an_npy_file_per_run_shares_the_coordinates_beside_it(runs, tmp_path):
    for name in ("x", "y", "time"):
        np.save(tmp_path / name, runs[name])
    for case in runs.case.values:
        np.save(tmp_path / f"run_{case}", runs.u.sel(case=case).values.transpose(0, 2, 1))
    snapshots = read_snapshots(tmp_path, parameters=pd.DataFrame({"k": [1, 2, 3, 4]}), field_names=["u"])
    np.testing.assert_array_equal(snapshots.to_xarray().u, runs.u)


def test_square_arrays_follow_the_given_order(tmp_path):
    h5py = pytest.importorskip("h5py")
    values = np.random.default_rng(0).random((3, 3, 3), "f4")
    with h5py.File(tmp_path / "runs.h5", "w") as file:
        file.update({"T": values, "x": [0, 1, 2], "y": [0, 2, 4], "k": [1, 2, 3]})
    np.testing.assert_array_equal(read_snapshots(tmp_path).to_xarray()["T"], values)
    turned = read_snapshots(tmp_path, order=["case", "x", "y"])
    np.testing.assert_array_equal(turned.to_xarray()["T"], values.transpose(0, 2, 1))


@pytest.mark.parametrize("suffix", ["nc", "npz"])
def test_runs_are_read_one_at_a_time(suffix, tmp_path):
    arrays = {"u": np.ones((64, 2**14), "f4"), "k": np.arange(64.0), "x": np.arange(2.0**14)}
    np.savez(tmp_path / "runs.npz", **arrays)
    read_snapshots(arrays).to_xarray().to_netcdf(tmp_path / "runs.nc")
    tracemalloc.start()
    assert len(read_snapshots(tmp_path / f"runs.{suffix}")) == 64
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < arrays["u"].nbytes / 2


def test_a_file_is_not_held_open(runs, tmp_path):
    runs.to_netcdf(tmp_path / "runs.nc")
    snapshots = read_snapshots(tmp_path / "runs.nc")
    snapshots.read_run(0)
    runs.assign(u=0 * runs.u).to_netcdf(tmp_path / "runs.nc")
    assert not snapshots.read_run(0)[:, 0].any()


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_64BIT", "npz"])
def test_a_truncated_file_is_named(kind, runs, tmp_path):
    path = tmp_path / ("cut.npz" if kind == "npz" else "cut.nc")
    runs = runs.isel(x=np.zeros(200, int)).assign_coords(x=np.arange(200.0))
    np.savez(path, u=runs.u) if kind == "npz" else runs.to_netcdf(path, format=kind)
    path.write_bytes(path.read_bytes()[:-4000])
    with pytest.raises(InputError, match=r"cut\.n.*cut short"):
        read_snapshots(path)


@pytest.mark.parametrize(
    ("spoil", "settings", "message"),
    [
        (lambda d: d.assign_coords(case=[0, 7, 7.0, 1]), {}, "case '7' occurs twice"),
        (lambda d: d.assign_coords(time=[0, 1, 1]), {}, "two frames at time 1"),
        (lambda d: d.assign_coords(y=[0, np.nan]), {}, "'y' must hold plain numbers"),
        (lambda d: d.drop_vars(["speed", "nu"]), {}, "no parameters"),
        (lambda d: d.assign(u=d.u * np.inf), {}, "no usable run"),
        (lambda d: d.isel(case=[]), {}, "is empty"),
        (lambda d: d.u.values, {}, "Give arrays by name"),
        (lambda d: d, {"fields": ["uu"]}, "Did you mean 'u'"),
        (lambda d: d, {"field": ["u"]}, "Did you mean 'fields'"),
        (lambda d: d, {"parameters": pd.DataFrame({"case": [0, 1, 2], "k": 1})}, "no row for run '10'"),
        (lambda d: d, {"parameters": pd.DataFrame({"k": [1, 2]})}, "2 rows for 4"),
    ],
)
def test_bad_runs_get_a_message(spoil, settings, message, runs):
    with pytest.raises(InputError, match=message):
        read_snapshots(spoil(runs), **settings)


def test_a_run_past_the_size_limit_is_refused_unread():
    huge = np.broadcast_to(np.float32(0), (2, 2**16, 2**16))
    with pytest.raises(InputError, match="the limit is"):
        read_snapshots(xr.Dataset({"u": (("case", "y", "x"), huge)}))


def test_files_with_missing_output_are_left_out_and_other_grids_refused(runs, tmp_path):
    (tmp_path / "parameters.csv").write_text("file;k;note\na.nc;1,5;ok\nb.nc;2;\nc.nc;3;\nd.nc;4;crashed\n")
    run = runs[["u", "p"]].isel(case=0, drop=True)
    for name, part in {"a": run, "b": run.isel(time=[0]), "c": run[["u"]]}.items():
        part.to_netcdf(tmp_path / f"{name}.nc")
    snapshots = read_snapshots(tmp_path)
    assert snapshots.parameters["k"].tolist() == [1.5, 2]
    assert list(map(len, snapshots.times)) == [3, 1]
    assert "no output for p" in snapshots.left_out["c"] and "no output" in snapshots.left_out["d.nc"]
    run.assign_coords(y=[0, 1]).to_netcdf(tmp_path / "d.nc")
    with pytest.raises(InputError, match=r"d\.nc is not on the same points"):
        read_snapshots(tmp_path)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    (tmp_path / "a.vtu").touch()
    monkeypatch.setitem(sys.modules, "meshio", None)
    with pytest.raises(InputError, match=r"latentda\[vtk\]"):
        read_snapshots(tmp_path)


def test_backward_step_needs_no_override(reference_data):
    snapshots = read_snapshots(reference_data / "backward_step")
    assert (len(snapshots), len(snapshots.domain.cells)) == (150, 3091)
    expected = np.load(reference_data / "backward_step" / "snapshots.npy")[7]
    np.testing.assert_array_equal(snapshots.read_run(7), expected.reshape(1, 3, 1639))


def test_openfoam_agrees_with_another_reader(reference_data):
    pytest.importorskip("foamlib")
    read = read_snapshots(reference_data / "openfoam_cases").to_xarray()
    expected = np.load(reference_data / "openfoam_cases" / "expected.npz")
    assert list(read.case.values) == list(expected["case"])
    assert read.p.units == "m2 s-2" and "Uz" not in read
    for name in ("time", "x", "y", "p"):
        np.testing.assert_allclose(read[name], expected[name], rtol=1e-5)
    np.testing.assert_allclose(np.stack([read.Ux, read.Uy], -1), expected["U"][..., :2], rtol=1e-5)


@pytest.mark.parametrize("shear", [0, 0.37])
def test_an_openfoam_obstacle_is_solid_on_a_grid_and_a_hole_in_a_mesh(shear, tmp_path, write_foam):
    pytest.importorskip("foamlib")
    x, y = np.meshgrid(np.arange(7.0), np.arange(7.0))
    cells = [(j, i) for j in range(6) for i in range(6) if not (j in (2, 3) and i in (2, 3))]
    centres = np.array([(i + 0.5 + shear * (j + 0.5), j + 0.5) for j, i in cells])
    frames = {100: {"T": np.zeros(32)}, 250: {"T": centres[:, 0]}}
    for case in "abc":
        write_foam(
            tmp_path / case,
            np.stack([x + shear * y, y], -1),
            cells,
            frames if case != "c" else {},
            "steadyState",
        )
    snapshots = read_snapshots(tmp_path, parameters=pd.DataFrame({"case": list("abc"), "k": [1, 2, 3]}))
    values = snapshots.read_run(0)[0, 0]
    assert snapshots.times is None and list(snapshots.left_out) == ["c"]
    assert isinstance(snapshots.domain, Mesh if shear else Grid)
    np.testing.assert_allclose(snapshots.domain.points[~np.isnan(values)], centres)
    np.testing.assert_allclose(values[~np.isnan(values)], centres[:, 0], rtol=1e-6)
    if shear:  # a square of 5 less one of 3, whose four corners are cut off
        assert area(snapshots.domain) == pytest.approx(25 - 9 + 4 * 0.5)


def test_openfoam_runs_that_crashed_or_were_cut_short(tmp_path, write_foam):
    pytest.importorskip("foamlib")
    nodes, cells = np.stack(np.meshgrid([0.0, 1, 2, 3], [0.0, 1]), -1), [(0, 0), (0, 1), (0, 2)]
    for case, last in {
        "a": {"T": [1.0, 2, 3]},
        "b": {"T": [1.0, np.nan, 3]},
        "c": {"p": [1.0, 2, 3]},
    }.items():
        write_foam(tmp_path / case, nodes, cells, {1: {"T": [1.0, 2, 3]}, 2: {"T": [1.0, 2, 3]}, 3: last})
    (tmp_path / "parameters.csv").write_text("case,k\na,1\nb,2\nc,3\n")
    left_out = read_snapshots(tmp_path).left_out
    assert "NaN" in left_out["b"] and "3/T is missing" in left_out["c"]
    (tmp_path / "a/2/T").write_text((tmp_path / "a/2/T").read_text()[:-8])
    with pytest.raises(InputError, match="a/2/T cannot be read"):
        read_snapshots(tmp_path)


def test_steady_vtk_with_data_on_points_or_on_cells(tmp_path):
    meshio = pytest.importorskip("meshio")
    points = np.c_[SQUARE, np.zeros(5)]
    for case in (1, 2):
        on_cells = {"T": [np.zeros(1), np.arange(4.0)]}
        cells = [("line", [[0, 1]]), ("triangle", TRIANGLES)]
        meshio.Mesh(points, cells, {"U": case * points, "id": np.arange(5)}, on_cells).write(
            tmp_path / f"run{case}.vtu"
        )
    (tmp_path / "parameters.csv").write_text("case,k\n1,1\n2,2\n")
    snapshots = read_snapshots(tmp_path)
    assert (snapshots.fields, snapshots.times, area(snapshots.domain)) == (
        ("Ux", "Uy"),
        None,
        pytest.approx(1),
    )
    np.testing.assert_allclose(snapshots.read_run(1)[0], 2 * SQUARE.T)
    np.testing.assert_allclose(
        read_snapshots(tmp_path, fields=["T"]).domain.points, SQUARE[TRIANGLES].mean(1)
    )
    (tmp_path / "run2.vtu").write_text("<VTKFile")
    with pytest.raises(InputError, match=r"run2\.vtu cannot be read"):
        read_snapshots(tmp_path)


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize(
    ("keys", "step"),
    [
        ({"case_no": 1, "velocity": 1, "barrier_height": 0.1, "height": 0.4, "width": 1.5, "dx": 0.1}, 0.1),
        ({"vel_top": 1, "height": 0.01, "width": 0.01, "rotated": False}, 0.1),
        ({"vel_in": 1, "height": 0.1, "width": 1}, 0.1),
        ({"vel_in": 1, "radius": 0.01, "x_min": -0.06, "x_max": 0.16, "y_min": -0.06, "y_max": 0.06}, 0.001),
    ],
    ids=["dam", "cavity", "tube", "cylinder"],
)
def test_cfdbench_quirks(keys, step, zipped, tmp_path):
    size = "height" if "height" in keys else "y_max"
    changes = {"bc": {"case_no": 5, "rotated": True}, "geo": {size: 2}, "prop": {"viscosity": 1}}
    for frames, (subset, change) in enumerate(changes.items(), 2):
        folder = tmp_path / subset / "case0000"
        folder.mkdir(parents=True)
        (folder.parent / "notes.txt").touch()
        (folder / "case.json").write_text(json.dumps(keys | {"density": 1, "viscosity": 1e-3} | change))
        for field in "uv":
            np.save(folder / field, np.full((frames, 4, 4), float(frames)))
        if subset == "bc":
            shutil.copytree(folder, folder.with_name("case0001"), ignore=shutil.ignore_patterns("v.npy"))
        if zipped:
            shutil.make_archive(folder.parent, "zip", folder.parent)
            shutil.rmtree(folder.parent)
    snapshots = read_snapshots(tmp_path)
    assert snapshots.cases == ("bc/case0000", "geo/case0000", "prop/case0000")
    assert snapshots.left_out == {"bc/case0001": "it has no v.npy"}
    assert list(snapshots.parameters) == [size, "viscosity"]
    np.testing.assert_allclose(snapshots.times[1], step * np.arange(3))
    np.testing.assert_array_equal(snapshots.read_run(2), np.full((4, 2, 16), 4))
    np.testing.assert_allclose(snapshots.domain.bounds, [[0, 1], [0, 1]])
