"""Simulation runs from any format: find the files, read them, add parameters, and screen the runs."""

import glob
import os
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import xarray as xr

from latentda.core.errors import InputError, require_known
from latentda.core.snapshots import Snapshots
from latentda.readers.fields import cfdbench, datasets, openfoam, vtk
from latentda.readers.fields.arrays import label_arrays
from latentda.readers.fields.layout import Layout
from latentda.readers.fields.netcdf import is_zarr
from latentda.readers.files import require_path
from latentda.readers.names import DATASET_SUFFIXES, natural_order
from latentda.readers.runs import with_parameters
from latentda.readers.screening import screen
from latentda.readers.settings import DataSettings
from latentda.readers.tables.parameters import read_parameter_table

SnapshotSource = str | os.PathLike[str] | xr.Dataset | Mapping[str, Any]

MAX_FILES = 100_000
TABLE_NAMES = [f"{stem}.{suffix}" for stem in ("parameters", "params") for suffix in ("csv", "tsv", "xlsx")]


def read_snapshots(source: SnapshotSource | None = None, **overrides: Any) -> Snapshots:
    """Read runs from a file, folder or pattern, an xarray dataset, or a mapping of names to arrays.

    `overrides` are the fields of `DataSettings`; `parameters` may also be a data frame.
    """
    require_known("setting", overrides, [field.name for field in fields(DataSettings)], "read_snapshots")
    settings = DataSettings(**overrides)
    source = settings.path if source is None else source
    if source is None:
        raise InputError("No simulation runs were given. Set data.path= to a file, a folder or a pattern.")
    table = settings.parameters
    if isinstance(source, str | os.PathLike):
        paths = _expand(os.fspath(source))
        nearby = _table_near(paths)
        snapshots, padded = _read_paths(paths, os.fspath(source), settings, table is not None or bool(nearby))
        # Beside a file that has its own parameters, such a table is more likely about something else.
        if table is None and not (padded and snapshots.parameters):
            table = nearby
    elif not isinstance(source, Mapping):
        raise InputError(
            "Give arrays by name, as in {'snapshots': fields, 'params': values, 'coords': points}."
        )
    else:
        name = "the dataset" if isinstance(source, xr.Dataset) else "the arrays"
        dataset = source if isinstance(source, xr.Dataset) else label_arrays(source, name, settings)
        snapshots, padded = Layout(dataset, name, settings).snapshots(), True

    if table is not None:
        snapshots = with_parameters(snapshots, read_parameter_table(table, settings.parameter_names))
    if not snapshots.parameters:
        raise InputError(
            f"{snapshots.source} gives no parameters. Set data.parameters= to a table with a case column "
            "and a column per parameter."
        )
    names = settings.parameter_names or list(snapshots.parameters)
    require_known("parameter", names, snapshots.parameters, snapshots.source)
    if clash := set(names) & {*snapshots.fields, *snapshots.domain.axes, "time"}:
        raise InputError(
            f"{snapshots.source}: parameter '{clash.pop()}' is also a field or an axis. Rename it."
        )
    snapshots = replace(snapshots, parameters={name: snapshots.parameters[name] for name in names})
    return screen(snapshots, settings, padded)


def _expand(pattern: str) -> list[Path]:
    path = Path(pattern).expanduser()
    paths = [path] if path.exists() else list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    if not paths:
        require_path(path)
    return sorted(paths, key=natural_order)


def _table_near(paths: Sequence[Path]) -> str | None:
    folder = Path(os.path.commonpath(paths))
    folders = [folder] if folder.is_dir() and not is_zarr(folder) else [folder.parent]
    return next((str(f / name) for f in folders for name in TABLE_NAMES if (f / name).is_file()), None)


def _format_of(path: Path) -> str | None:
    suffix = path.suffix.lower()
    if path.is_dir():
        return "dataset" if is_zarr(path) else "openfoam" if openfoam.is_case(path) else None
    if suffix == ".zip":
        return "zip"
    if suffix in DATASET_SUFFIXES:
        return "dataset"
    return "vtk" if suffix in vtk.SUFFIXES else "numpy" if suffix in (".npy", ".npz") else None


def _find(paths: Sequence[Path], depth: int = 4) -> dict[str, list[Path]]:
    """The files and case folders of each format, at the first depth of folders that has any."""
    found: dict[str, list[Path]] = {}
    for path in paths:
        if kind := _format_of(path):
            found.setdefault(kind, []).append(path)
    if found or not depth:
        return found
    inside = [child for path in paths if path.is_dir() for child in path.iterdir() if child.name[0] != "."]
    if len(inside) > MAX_FILES:
        raise InputError(f"{paths[0].parent} holds over {MAX_FILES:,} files, the limit. Narrow data.path=.")
    return _find(sorted(inside, key=natural_order), depth - 1)


def _read_paths(
    paths: Sequence[Path], source: str, settings: DataSettings, has_table: bool
) -> tuple[Snapshots, bool]:
    """The runs, and whether they share a time axis within a file."""
    if any(path.is_dir() and not is_zarr(path) and cfdbench.is_unpacked(path) for path in paths):
        return cfdbench.read(paths, source, settings), False
    found = _find(paths)
    if "openfoam" in found:  # whatever lies beside case folders is not a run
        return openfoam.read(found["openfoam"], source, settings), False
    archives = found.pop("zip", [])
    if archives and not found:
        return cfdbench.read(archives, source, settings), False
    if not found:
        raise InputError(
            f"{source} holds no runs in a known format. Give NetCDF (.nc), HDF5 (.h5), Zarr, "
            "NumPy (.npy, .npz), VTK (.vtu, .vtk, .pvd), OpenFOAM case folders or CFDBench."
        )
    if len(found) > 1:
        examples = " and ".join(str(files[0]) for files in found.values())
        raise InputError(
            f"{source} mixes formats, such as {examples}. Choose with a pattern, as in runs/*.nc."
        )
    ((kind, files),) = found.items()
    if kind == "vtk":
        return vtk.read(files, source, settings), False
    return datasets.read(files, source, settings, has_table)
