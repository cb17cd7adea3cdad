"""NetCDF, HDF5 and Zarr, opened without reading their fields."""

from pathlib import Path

import numpy as np
import xarray as xr

from latentda.core.errors import InputError
from latentda.readers.arrays import label_arrays
from latentda.readers.files import import_extra, reading
from latentda.readers.settings import DataSettings

# Times stay the numbers that the simulator wrote.
OPTIONS = {"decode_times": False, "decode_timedelta": False, "cache": False}


def is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zgroup"))


def open_dataset(path: Path, settings: DataSettings) -> xr.Dataset:
    if not path.exists():
        raise InputError(f"{path}: no such file. Check the path, which starts from {Path.cwd()}.")
    if path.is_dir():
        import_extra("zarr", "zarr", path)
        with reading(path, "Zarr"):
            return xr.open_dataset(path, engine="zarr", consolidated=False, **OPTIONS)  # type: ignore[arg-type]
    with reading(path, "NetCDF or HDF5"):
        groups = list(xr.open_groups(path, engine="netcdf4", **OPTIONS).values())
    _check_complete(path, groups[0])
    variables = {str(name): variable for group in groups for name, variable in group.variables.items()}
    if len(variables) < sum(len(group.variables) for group in groups):
        raise InputError(
            f"{path}: its groups repeat a variable's name. Save a file per run, or stack the runs."
        )
    if any(str(dim).startswith("phony_dim") for variable in variables.values() for dim in variable.dims):
        dataset = label_arrays(variables, str(path), settings)  # plain HDF5 names no dimensions
    else:
        with reading(path, "one dataset"):
            dataset = xr.Dataset(variables).set_coords([name for group in groups for name in group.coords])
    return dataset.assign_attrs(groups[0].attrs)


def _check_complete(path: Path, dataset: xr.Dataset) -> None:
    """The library reads the missing end of a classic NetCDF file as zeros."""
    with path.open("rb") as file:
        classic = file.read(3) == b"CDF"
    stored = (
        v.size * np.dtype(v.encoding.get("dtype", v.dtype)).itemsize for v in dataset.variables.values()
    )
    if classic and path.stat().st_size < sum(stored):
        raise InputError(f"{path} is cut short. Copy or export it again.")
