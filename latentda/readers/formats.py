"""Finding the files of simulation runs, and telling their format."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from latentda.core.errors import InputError
from latentda.readers.fields import cfdbench, openfoam, vtk
from latentda.readers.fields.netcdf import is_zarr
from latentda.readers.names import DATASET_SUFFIXES, natural_order
from latentda.readers.tables import runs as tables

MAX_FILES = 100_000
TABLE_NAMES = [f"{stem}.{suffix}" for stem in ("parameters", "params") for suffix in ("csv", "tsv", "xlsx")]
NOTES = ("readme", "license", "licence", "notes")
"""Text files that lie beside runs and are none."""


def parameter_table_near(paths: Sequence[Path]) -> str | None:
    folder = Path(os.path.commonpath(paths))
    folders = [folder] if folder.is_dir() and not is_zarr(folder) else [folder.parent]
    return next((str(f / name) for f in folders for name in TABLE_NAMES if (f / name).is_file()), None)


def find_runs(paths: Sequence[Path], source: str, parameter_table: object = None) -> tuple[str, list[Path]]:
    """The format of the runs among `paths` or below them, and their files or folders."""
    if any(path.is_dir() and not is_zarr(path) and cfdbench.is_unpacked(path) for path in paths):
        return "cfdbench", list(paths)
    found = _find(paths, _format_of)
    if "openfoam" in found:  # whatever lies beside case folders is not a run
        return "openfoam", found["openfoam"]
    archives = found.pop("zip", [])
    if archives and not found:
        return "cfdbench", archives
    # Tables come last, since logs and notes lie beside runs of every format.
    found = found or _find_tables(paths, parameter_table)
    if not found:
        raise InputError(
            f"{source} holds no runs in a known format. Give tables (.csv, .txt, .xlsx), NetCDF (.nc), HDF5 "
            "(.h5), Zarr, NumPy (.npy, .npz), VTK (.vtu, .vtk, .pvd), OpenFOAM case folders or CFDBench."
        )
    if len(found) > 1:
        examples = " and ".join(str(files[0]) for files in found.values())
        raise InputError(
            f"{source} mixes formats, such as {examples}. Choose with a pattern, as in runs/*.nc."
        )
    ((kind, files),) = found.items()
    return "table" if kind in tables.SUFFIXES else kind, files


def _format_of(path: Path) -> str | None:
    suffix = path.suffix.lower()
    if path.is_dir():
        return "dataset" if is_zarr(path) else "openfoam" if openfoam.is_case(path) else None
    if suffix == ".zip":
        return "zip"
    if suffix in DATASET_SUFFIXES:
        return "dataset"
    return "vtk" if suffix in vtk.SUFFIXES else "numpy" if suffix in (".npy", ".npz") else None


def _find_tables(paths: Sequence[Path], parameter_table: object) -> dict[str, list[Path]]:
    """The files that were named, whatever their suffix, or else the tables in the folders, by suffix."""
    design = (
        Path(parameter_table).expanduser().resolve()
        if isinstance(parameter_table, str | os.PathLike)
        else None
    )

    def may_be_run(path: Path) -> bool:
        return not path.is_dir() and path.resolve() != design and path.stem.lower() not in NOTES

    def suffix_of(path: Path) -> str | None:
        return path.suffix.lower() if path.suffix.lower() in tables.SUFFIXES and may_be_run(path) else None

    if not any(path.is_dir() for path in paths):
        return {"table": [path for path in paths if may_be_run(path)] or list(paths)}
    return _find(paths, suffix_of)


def _find(
    paths: Sequence[Path], format_of: Callable[[Path], str | None], depth: int = 4
) -> dict[str, list[Path]]:
    """The files and case folders of each format, at the first depth of folders that has any."""
    found: dict[str, list[Path]] = {}
    for path in paths:
        if kind := format_of(path):
            found.setdefault(kind, []).append(path)
    if found or not depth:
        return found
    inside = [child for path in paths if path.is_dir() for child in path.iterdir() if child.name[0] != "."]
    if len(inside) > MAX_FILES:
        raise InputError(f"{paths[0].parent} holds over {MAX_FILES:,} files, the limit. Narrow data.path=.")
    return _find(sorted(inside, key=natural_order), format_of, depth - 1)
