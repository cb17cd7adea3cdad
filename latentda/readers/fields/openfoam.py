"""OpenFOAM case folders, ASCII, binary or compressed: the cell values of each written time."""

import gzip
import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np

from latentda.core.errors import InputError
from latentda.core.snapshots import Snapshots
from latentda.readers.fields.points import Placement, place_centres, varying_axes
from latentda.readers.fields.polymesh import cell_centres
from latentda.readers.files import Stash, import_extra, reading
from latentda.readers.names import choose_fields, component_names, run_names
from latentda.readers.runs import check_run_size, join
from latentda.readers.settings import DataSettings

COMPONENTS = {b"Scalar": 1, b"Vector": 3, b"SymmTensor": 6, b"Tensor": 9}
BASE_UNITS = ("kg", "m", "s", "K", "mol", "A", "cd")
# Copies from the previous time step, and the geometry that post-processing writes.
NOT_FIELDS = re.compile(r".*_0|C[xyz]?|V|cellLevel")


class _Geometry(NamedTuple):
    placement: Placement
    cell_count: int
    varying: np.ndarray  # (3,): False along the empty direction of a 2-D case


class _Column(NamedTuple):
    file: str
    component: int
    width: int


def is_case(path: Path) -> bool:
    return (path / "system" / "controlDict").is_file() or (path / "constant" / "polyMesh").is_dir()


def read(folders: Sequence[Path], source: str, settings: DataSettings) -> Snapshots:
    foamlib = import_extra("foamlib", "openfoam", source)
    stash, geometries = Stash(), dict[bytes, _Geometry]()
    steady = {folder: _is_steady(foamlib, folder) for folder in folders}
    times = {folder: _time_folders(folder)[-1 if steady[folder] else 0 :] for folder in folders}
    columns = {folder: _columns(times[folder]) for folder in folders}
    present = dict.fromkeys(name for found in columns.values() for name in found)
    chosen = choose_fields(present, settings.fields, source) if present else []

    parts, left_out, units = [], {}, {"x": "m", "y": "m", "z": "m", "time": "s"}
    for case, folder in zip(run_names(folders), folders, strict=True):
        wanted = {name: columns[folder][name] for name in chosen if name in columns[folder]}
        files = {column.file for column in wanted.values()}
        if missing := [
            f"{t.name}/{file}" for t in times[folder] for file in files if not _path(t / file).exists()
        ]:
            left_out[case] = f"its output {missing[0]} is missing"
        elif not wanted:
            mend = ": run reconstructPar" if any(folder.glob("processor*")) else ""
            left_out[case] = f"it has no output after time 0{mend}"
        else:
            geometry = _geometry(foamlib, folder, geometries)
            wanted = {
                name: column
                for name, column in wanted.items()
                if column.width != 3 or geometry.varying[column.component] or name in (settings.fields or ())
            }
            check_run_size(folder, [len(times[folder]), len(wanted), geometry.cell_count])
            values = np.stack([_frame(foamlib, time, wanted, geometry, units) for time in times[folder]])
            parts.append(
                Snapshots(
                    cases=(case,),
                    fields=tuple(wanted),
                    domain=geometry.placement.domain,
                    parameters={},
                    times=None if steady[folder] else (np.array([float(t.name) for t in times[folder]]),),
                    read_run=stash.put(values),
                    units={
                        name: units[name]
                        for name in (*wanted, *geometry.placement.domain.axes, "time")
                        if units[name]
                    },
                    source=str(folder),
                )
            )
    return join(parts, source, left_out)


def _path(path: Path) -> Path:
    compressed = path.with_name(f"{path.name}.gz")
    return compressed if compressed.exists() else path


def _is_steady(foamlib: ModuleType, folder: Path) -> bool:
    """A steady solver's time folders are iterations, of which only the last is a solution."""
    path = folder / "system" / "fvSchemes"
    with reading(path, "an OpenFOAM dictionary"):
        return path.exists() and foamlib.FoamFile(path).get(("ddtSchemes", "default")) == "steadyState"


def _time_folders(folder: Path) -> list[Path]:
    """Time 0 holds the initial condition as the user typed it, not a solution."""
    times = [path for path in folder.iterdir() if re.fullmatch(r"\d+(\.\d*)?(e[-+]?\d+)?", path.name)]
    times = sorted(
        (path for path in times if path.is_dir() and float(path.name)), key=lambda p: float(p.name)
    )
    if moved := next((path for path in times if _path(path / "polyMesh" / "points").exists()), None):
        raise InputError(f"{moved} has a mesh of its own. Map the fields onto one fixed mesh with mapFields.")
    return times


def _columns(times: Sequence[Path]) -> dict[str, _Column]:
    """The volume fields that most times have."""
    paths = [path for time in times for path in sorted(time.iterdir()) if path.is_file()]
    names = [path.name.removesuffix(".gz") for path in paths]
    counts, columns = Counter(names), dict[str, _Column]()
    for name, path in dict(zip(names, paths, strict=True)).items():
        if 2 * counts[name] > len(times) and not NOT_FIELDS.fullmatch(name):
            # The header alone tells a field from a flux, and parsing the whole file is slow.
            with (
                reading(path, "an OpenFOAM field"),
                (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file,
            ):
                kind = re.search(rb"class\s+vol(\w+)Field\s*;", file.read(4096))
            if kind and (width := COMPONENTS.get(kind[1])):
                columns |= {
                    part: _Column(name, i, width) for i, part in enumerate(component_names(name, width))
                }
    return dict(sorted(columns.items()))


def _geometry(foamlib: ModuleType, folder: Path, known: dict[bytes, _Geometry]) -> _Geometry:
    """Cases mostly share one mesh, which is then parsed once."""
    mesh = folder / "constant" / "polyMesh"
    paths = [_path(mesh / name) for name in ("points", "faces", "owner", "neighbour")]
    if not all(path.exists() for path in paths):
        raise InputError(f"{mesh} is missing or incomplete. Run blockMesh, or copy the mesh there.")
    digest = b"".join(hashlib.sha256(path.read_bytes()).digest() for path in paths)
    if digest not in known:
        with reading(mesh, "an OpenFOAM mesh"):
            points, faces, owner, neighbour = (foamlib.FoamFile(path)[None] for path in paths)
            if not isinstance(faces, tuple):  # binary files hold offsets and vertices already
                faces = np.cumsum([0, *map(len, faces)]), np.concatenate(faces)
            offsets, vertices = faces
            centres, corners = cell_centres(
                np.asarray(points, float), offsets, vertices, np.asarray(owner), np.asarray(neighbour)
            )
        varying = varying_axes(centres)
        known[digest] = _Geometry(place_centres(centres[:, varying], corners), len(centres), varying)
    return known[digest]


def _frame(
    foamlib: ModuleType, time: Path, columns: dict[str, _Column], geometry: _Geometry, units: dict[str, str]
) -> np.ndarray:
    """One time as (field, point). Each field's unit goes into `units`."""
    frame = np.empty((len(columns), geometry.cell_count), "f4")
    parsed = {}
    for row, (name, column) in enumerate(columns.items()):
        path = _path(time / column.file)
        with reading(path, f"a field of {geometry.cell_count} cells"), np.errstate(over="ignore"):
            if path not in parsed:
                parsed[path] = foamlib.FoamFieldFile(path)
            values = np.asarray(parsed[path].internal_field, float).reshape(-1, column.width)
            frame[row] = values[:, column.component]  # a uniform field is one value for all cells
            if name not in units:
                powers = zip(BASE_UNITS, parsed[path].dimensions, strict=True)
                units[name] = " ".join(unit if n == 1 else f"{unit}{n:g}" for unit, n in powers if n)
    return geometry.placement.arrange(frame)
