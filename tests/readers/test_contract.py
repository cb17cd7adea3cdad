"""The same runs, written in every format, must come back the same."""

import json
import shutil

import netCDF4
import numpy as np
import pytest
import xarray as xr

from latentda.core.domain import Grid
from latentda.readers.snapshots import read_snapshots


def each_run(runs, folder):
    """The runs without their parameters, which go in a table whose rows are in another order."""
    runs[["speed", "nu"]].to_dataframe()[::-1].to_csv(folder / "parameters.csv")
    return [(f"run_{case:03}", runs[["u", "p"]].sel(case=case, drop=True)) for case in runs.case.values]


def plain(dataset):
    return {name: variable.values for name, variable in dataset.variables.items()}


def dataset(runs, folder, _):
    return runs


def arrays(runs, folder, _):
    return plain(runs)


def netcdf(runs, folder, _):
    runs.to_netcdf(folder / "runs.nc")
    return folder / "runs.nc"


def netcdf_rearranged(runs, folder, _):
    runs = runs.isel(y=[1, 0], time=[2, 0, 1]).transpose("x", "time", "case", "y").expand_dims(level=[3.0])
    runs = runs.assign(speed=runs.speed[0].drop_vars("level"), nu=runs.nu[0].drop_vars("level"))
    return netcdf(runs.rename(case="run", time="t", x="lon", y="lat"), folder, _)


def netcdf_curvilinear(runs, folder, _):
    y, x = (axis.values for axis in xr.broadcast(runs.y, runs.x))
    runs = runs.drop_vars(["x", "y"]).rename(y="j", x="i")
    return netcdf(runs.assign_coords(x=(("j", "i"), x), y=(("j", "i"), y)), folder, _)


def netcdf_per_run(runs, folder, _):
    for name, run in each_run(runs, folder):
        run.to_netcdf(folder / f"{name}.nc")
    return folder / "*.nc"


def netcdf_per_folder(runs, folder, _):
    for case in runs.case.values:
        (folder / str(case)).mkdir()
        runs.sel(case=case, drop=True).to_netcdf(folder / str(case) / "out.nc")
    return folder


def netcdf_with_attributes(runs, folder, _):
    for case in runs.case.values:
        run = runs.sel(case=case, drop=True)
        attributes = {"speed": run.speed.item(), "nu": run.nu.item(), "gravity": 9.81}
        run[["u", "p"]].assign_attrs(attributes).to_netcdf(folder / f"{case}.nc")
    return folder


def hdf5(runs, folder, _):
    h5py = pytest.importorskip("h5py")
    with h5py.File(folder / "runs.h5", "w", track_order=True) as file:
        for name, values in plain(runs).items():
            file[f"grid/{name}" if name in "xy" else name] = values
    return folder / "runs.h5"


def netcdf_groups(runs, folder, _):
    runs[["speed", "nu"]].to_netcdf(folder / "runs.nc")
    with netCDF4.Dataset(folder / "runs.nc", "a") as file:
        group = file.createGroup("fields")
        for name in ("time", "y", "x", "u", "p"):
            if name in runs.dims:
                group.createDimension(name, runs.sizes[name])
            group.createVariable(name, runs[name].dtype, runs[name].dims)[:] = runs[name].values
    return folder / "runs.nc"


def zarr(runs, folder, _):
    pytest.importorskip("zarr")
    runs.to_zarr(folder / "runs.zarr", consolidated=False)
    return folder / "runs.zarr"


def npz(runs, folder, _):
    np.savez_compressed(folder / "runs.npz", **plain(runs))
    return folder / "runs.npz"


def npz_per_run(runs, folder, _):
    for name, run in each_run(runs, folder):
        np.savez(folder / name, **plain(run))
    return folder


def openfoam(runs, folder, write_foam):
    pytest.importorskip("foamlib")
    nodes = np.stack(np.meshgrid([0.0, 1, 3, 5, 7, 8], [0.0, 1, 2]), -1)
    cells = [(j, i) for i in range(5) for j in range(2)]
    for name, run in each_run(runs, folder):
        frames = {t: {field: run[field].sel(time=t).values.T for field in "up"} for t in run.time.values}
        write_foam(folder / name, nodes, cells, frames)
    return folder


def vtk_frames(runs, folder, suffix):
    meshio = pytest.importorskip("meshio")
    points = np.stack([*np.meshgrid(runs.x, runs.y), np.zeros((2, 5))], -1).reshape(-1, 3)
    quads = [("quad", [[i, i + 1, i + 6, i + 5] for i in range(4)])]
    for name, run in each_run(runs, folder):
        files = {t: f"{name}_{t}{suffix}" for t in run.time.values}
        for time, file in files.items():
            data = {field: run[field].sel(time=time).values.ravel() for field in "up"}
            meshio.Mesh(points, quads, data).write(folder / file)
        yield name, files


def vtk_numbered(runs, folder, _):
    list(vtk_frames(runs, folder, ".vtk"))
    return folder


def vtk_indexed(runs, folder, _):
    for name, files in vtk_frames(runs, folder, ".vtu"):
        entries = "".join(f'<DataSet timestep="{time}" file="{file}"/>' for time, file in files.items())
        (folder / f"{name}.pvd").write_text(f"<VTKFile><Collection>{entries}</Collection></VTKFile>")
    return folder


def cfdbench(runs, folder, _):
    for case in runs.case.values:
        run, path = runs.sel(case=case), folder / "cavity" / "bc" / f"case{case:04}"
        path.mkdir(parents=True)
        keys = {"vel_top": run.speed.item(), "viscosity": run.nu.item(), "height": 2, "width": 10}
        (path / "case.json").write_text(json.dumps(keys))
        np.save(path / "u.npy", run.u.values.astype(float))
        np.save(path / "v.npy", run.p.values.astype(float))
    return folder / "cavity"


def cfdbench_zip(runs, folder, _):
    return shutil.make_archive(folder / "cavity", "zip", cfdbench(runs, folder, _))


WRITERS = [
    *(dataset, arrays, netcdf, netcdf_rearranged, netcdf_curvilinear, netcdf_groups, hdf5, zarr, npz),
    *(netcdf_per_run, netcdf_per_folder, netcdf_with_attributes, npz_per_run),
    *(openfoam, vtk_numbered, vtk_indexed, cfdbench, cfdbench_zip),
]


@pytest.mark.parametrize("write", WRITERS)
def test_every_format_gives_the_same_runs_without_the_diverged_one(write, runs, tmp_path, write_foam):
    names = {"u": "u", "p": "p", "speed": "speed", "nu": "nu"}
    if write in (cfdbench, cfdbench_zip):  # the format fixes these
        names |= {"p": "v", "speed": "vel_top", "nu": "viscosity"}
        runs = runs.assign_coords(time=[0, 0.1, 0.2], x=[1.0, 3, 5, 7, 9])
    runs.u[1, 2, 0, 3] = 1e9

    snapshots = read_snapshots(write(runs, tmp_path, write_foam))

    ((case, reason),) = snapshots.left_out.items()
    assert case.endswith("1") and "u blew up" in reason
    assert isinstance(snapshots.domain, Grid)
    assert snapshots.read_run(0).dtype == np.float32
    order = sorted if write in (zarr, openfoam) else list  # these keep no order
    assert list(snapshots.fields) == order(["u", names["p"]])
    assert list(snapshots.parameters) == (sorted if write is zarr else list)([names["speed"], names["nu"]])
    expected = runs.isel(case=[0, 2, 3]).rename(names).drop_vars("case")
    xr.testing.assert_allclose(snapshots.to_xarray().drop_vars("case"), expected, rtol=1e-9)

    snapshots.to_xarray().to_netcdf(tmp_path / "again.nc")
    xr.testing.assert_identical(read_snapshots(tmp_path / "again.nc").to_xarray(), snapshots.to_xarray())
