"""VTK files, one per run or one per time, with or without a .pvd or .series index."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from latentda.core.errors import InputError
from latentda.core.snapshots import Snapshots
from latentda.readers.fields.points import Placement, place_centres, place_points, same_points, varying_axes
from latentda.readers.files import Stash, import_extra, reading
from latentda.readers.names import choose_fields, component_names, run_names
from latentda.readers.runs import check_run_size, join
from latentda.readers.settings import DataSettings

INDEXES = (".pvd", ".series")
SUFFIXES = (*INDEXES, ".vtu", ".vtk", ".vti", ".vtr", ".vts", ".vtp", ".vtm", ".pvtu")
# How each kind of cell splits into simplices, by the numbers of its corners.
SIMPLICES = {
    "line": ["01"],
    "triangle": ["012"],
    "quad": ["012", "023"],
    "pixel": ["013", "032"],
    "tetra": ["0123"],
    "pyramid": ["0124", "0234"],
    "wedge": ["0123", "1234", "2345"],
    "hexahedron": ["0126", "0236", "0376", "0746", "0456", "0516"],
}
FRAME_NUMBER = re.compile(r"(.*?)[_.-]?(\d+(?:\.\d+)?)?")

Frames = list[tuple[Path, float | None]]
"""A run's files, each with its time if an index gives it."""


def read(files: Sequence[Path], source: str, settings: DataSettings) -> Snapshots:
    runs = _group(files, settings)
    steady = all(len(frames) <= 1 for frames in runs.values())
    stash, parts, left_out = Stash(), [], {}
    points, placement = np.zeros((1, 0)), None
    for case, (origin, frames) in zip(run_names(list(runs)), runs.items(), strict=True):
        if not frames or not all(path.exists() for path, _ in frames):
            left_out[case] = f"files that {origin.name} should list are missing"
            continue
        fields: list[str] = []
        times: list[float] = []
        values: list[np.ndarray] = []
        for path, time in frames:
            mesh = _read_file(path)
            on_cells, columns = _columns(mesh, settings.fields, path)
            if placement is None or not same_points(points, mesh.points):
                if values:
                    raise InputError(f"{path}: the mesh moves. Resample every time onto one fixed mesh.")
                points, placement = mesh.points, _place(mesh, on_cells)
            fields = fields or list(columns)
            if missing := [name for name in fields if name not in columns]:
                left_out[case] = f"{path.name} has no {missing[0]}"
                break
            check_run_size(origin, [len(frames), len(fields), len(placement.order)])
            with reading(path, "fields on the mesh of the files before it"), np.errstate(over="ignore"):
                values.append(placement.arrange(np.array([columns[name] for name in fields], "f4")))
            times.append(0.0 if steady else _time_of(path, mesh) if time is None else time)
        else:
            assert placement is not None
            order = np.argsort(times)
            read_run = stash.put(np.stack([values[index] for index in order]))
            run_times = None if steady else (np.array(times)[order],)
            parts.append(
                Snapshots(
                    (case,), tuple(fields), placement.domain, {}, run_times, read_run, source=str(origin)
                )
            )
    return join(parts, source, left_out)


def _split_number(path: Path) -> tuple[str, str | None]:
    match = FRAME_NUMBER.fullmatch(path.stem)
    return (match[1], match[2]) if match else (path.stem, None)


def _group(files: Sequence[Path], settings: DataSettings) -> dict[Path, Frames]:
    """A run is an index, a folder, or files whose names differ in their last number; or else each file."""
    if indexes := [path for path in files if path.suffix.lower() in INDEXES]:
        return {
            path.with_suffix("") if path.suffix == ".series" else path: _read_index(path) for path in indexes
        }
    runs: dict[Path, Frames] = {}
    for path in files:
        runs.setdefault(path.with_name(_split_number(path)[0] + path.suffix), []).append((path, None))
    if len(runs) == 1 or len(runs) == len(files) or "time" not in (settings.order or ["time"]):
        return {path: [(path, None)] for path in files}
    return runs


def _read_index(path: Path) -> Frames:
    with reading(path, "an index of VTK files"):
        if path.suffix == ".series":
            entries = [(entry["name"], entry["time"]) for entry in json.loads(path.read_bytes())["files"]]
        else:
            listed = ElementTree.parse(path).iter("DataSet")
            entries = [(entry.attrib["file"], entry.get("timestep", 0)) for entry in listed]
        return [(path.parent / name.replace("\\", "/"), float(time)) for name, time in entries]


def _read_file(path: Path) -> Any:
    meshio = import_extra("meshio", "vtk", path)
    if (kind := path.suffix.lower()[1:]) not in ("vtu", "vtk"):
        raise InputError(
            f"{path}: of VTK's formats, .vtu and .vtk are read. In ParaView, Merge Blocks and save as .vtu."
        )
    with reading(path, "VTK"):
        return getattr(meshio, kind).read(str(path))  # meshio.read would end the process on a damaged file


def _time_of(path: Path, mesh: Any) -> float:
    for name, value in mesh.field_data.items():
        if name.lower() in ("timevalue", "time"):
            return float(np.ravel(value)[0])
    if (number := _split_number(path)[1]) is None:
        raise InputError(f"{path} has no time. End its name with one, or list the run's files in a .pvd.")
    return float(number)


def _blocks(mesh: Any) -> list[int]:
    """The blocks of cells that fill the domain, unlike those that mark its boundary."""
    top = max((block.dim for block in mesh.cells), default=0)
    return [index for index, block in enumerate(mesh.cells) if block.dim == top]


def _columns(mesh: Any, wanted: list[str] | None, path: Path) -> tuple[bool, dict[str, np.ndarray]]:
    """Whether the fields are on cells, and their values. Integer arrays are labels, not fields."""
    cell_data = {
        name: np.concatenate([blocks[i] for i in _blocks(mesh)]) for name, blocks in mesh.cell_data.items()
    }
    varying, found = varying_axes(mesh.points), []
    for data in (mesh.point_data, cell_data):
        columns = {}
        for name, values in data.items():
            parts = values.reshape(len(values), -1).T if values.dtype.kind == "f" else []
            for index, part in enumerate(component_names(name, len(parts))):
                if len(parts) != len(varying) or varying[index] or part in (wanted or ()):
                    columns[part] = parts[index]
        found.append(columns)
    on_cells = not found[0] or any(
        name not in {*found[0], *mesh.point_data} and name in {*found[1], *cell_data} for name in wanted or ()
    )
    if not found[on_cells]:
        raise InputError(f"{path} holds no point or cell data. Export it with its fields.")
    return on_cells, {
        name: found[on_cells][name] for name in choose_fields(found[on_cells], wanted, str(path))
    }


def _place(mesh: Any, on_cells: bool) -> Placement:
    points = np.asarray(mesh.points, float)
    blocks = [mesh.cells[index] for index in _blocks(mesh)]
    if on_cells:
        cells = [corners for block in blocks for corners in block.data]
        cells = [
            np.unique(np.concatenate(c)) if isinstance(c, list) else c for c in cells
        ]  # polyhedra list faces
        centres = np.array([points[corners].mean(0) for corners in cells])
        pairs = np.stack([np.concatenate(cells), np.repeat(np.arange(len(cells)), list(map(len, cells)))], -1)
        return place_centres(centres[:, varying_axes(centres)], pairs.astype(np.int64))
    points = points[:, varying_axes(points)]
    splits = [SIMPLICES.get(block.type.rstrip("0123456789")) for block in blocks]
    if not blocks or not all(splits) or blocks[0].dim != points.shape[1]:
        return place_points(points)
    simplices = [
        block.data[:, list(map(int, corners))]
        for block, split in zip(blocks, splits, strict=True)
        for corners in split or ()
    ]
    return place_points(points, np.concatenate(simplices).astype(np.int64))
