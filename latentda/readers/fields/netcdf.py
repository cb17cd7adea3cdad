"""NetCDF, HDF5 and Zarr, opened without reading their fields."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import xarray as xr

from latentda.core.errors import InputError
from latentda.readers.fields.arrays import label_arrays
from latentda.readers.files import import_extra, reading, require_path
from latentda.readers.settings import DataSettings

# Times stay the numbers that the simulator wrote.
OPTIONS: dict[str, Any] = {"decode_times": False, "decode_timedelta": False, "cache": False}


def is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zgroup"))


def open_dataset(path: Path, settings: DataSettings) -> tuple[xr.Dataset, Callable[[], None]]:
    """The variables of all groups, and a call that closes the file until they are next read.

    An open file holds on to its chunk cache and its lock, and does not survive a fork.
    """
    require_path(path)
    if path.is_dir():
        import_extra("zarr", "zarr", path)
        with reading(path, "Zarr"):
            dataset = xr.open_dataset(path.absolute(), engine="zarr", consolidated=False, **OPTIONS)
        # A store keeps no order, and lists its arrays in another on each disk.
        return dataset[sorted(map(str, dataset.variables))], lambda: None
    opener: Any = netCDF4.Dataset  # its close() returns a value, which xarray's annotations rule out
    manager = xr.backends.CachingFileManager(opener, str(path.absolute()), mode="r")
    with reading(path, "NetCDF or HDF5"):
        stores = [xr.backends.NetCDF4DataStore(manager, group) for group in _groups(manager.acquire())]
        groups = [xr.open_dataset(store, **OPTIONS) for store in stores]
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
    return dataset.assign_attrs(groups[0].attrs), manager.close


def _groups(group: netCDF4.Dataset) -> Iterator[str]:
    yield group.path
    for child in group.groups.values():
        yield from _groups(child)


def _check_complete(path: Path, dataset: xr.Dataset) -> None:
    """The library reads the missing end of a classic NetCDF file as zeros."""
    with path.open("rb") as file:
        classic = file.read(3) == b"CDF"
    stored = (
        v.size * np.dtype(v.encoding.get("dtype", v.dtype)).itemsize for v in dataset.variables.values()
    )
    if classic and path.stat().st_size < sum(stored):
        raise InputError(f"{path} is cut short. Copy or export it again.")
