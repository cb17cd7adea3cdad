"""Runs as VTK files for ParaView."""

import html
import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from latentda.core.domain import Domain, Grid
from latentda.core.snapshots import Snapshots
from latentda.core.writing import atomic
from latentda.readers.files import import_extra

# A grid cell's corners in VTK's order, as steps along (x, y, z). Lines and quadrilaterals use the first ones.
CORNERS = np.array([(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 0, 1), (1, 0, 1), (1, 1, 1), (0, 1, 1)])


def write_vtk(snapshots: Snapshots, folder: str | Path) -> list[Path]:
    """For each case a .pvd, which is returned, and beside it a folder with a .vtu for each time."""
    folder = Path(folder)
    meshio = import_extra("meshio", "vtk", folder)
    points = np.pad(snapshots.domain.points.astype(float), ((0, 0), (0, 3 - len(snapshots.domain.axes))))
    cells, indexes = [_cells(snapshots.domain)], []
    # meshio writes names into its XML as they are, and in the locale's encoding.
    names = [html.escape(name).encode("ascii", "xmlcharrefreplace").decode() for name in snapshots.fields]
    for case, stem in enumerate(_file_names(snapshots.cases)):
        root = ElementTree.Element("VTKFile", type="Collection", version="0.1")
        collection = ElementTree.SubElement(root, "Collection")
        for frame, (time, values) in enumerate(
            zip(snapshots.times_of(case), snapshots.read_run(case), strict=True)
        ):
            file = f"{stem}/{frame:05d}.vtu"
            with atomic(folder / file) as scratch:
                meshio.vtu.write(scratch, meshio.Mesh(points, cells, dict(zip(names, values, strict=True))))
            ElementTree.SubElement(collection, "DataSet", timestep=repr(float(time)), file=file)
        indexes.append(folder / f"{stem}.pvd")
        with atomic(indexes[-1]) as scratch:
            ElementTree.ElementTree(root).write(scratch, "utf-8", xml_declaration=True)
    return indexes


def _file_names(cases: Sequence[str]) -> list[str]:
    """Safe and distinct on any file system. The prefix rules out reserved names, such as CON."""
    stems = [re.sub(r"[^A-Za-z0-9_-]", "_", case)[:80] for case in cases]
    if len({stem.lower() for stem in stems}) < len(stems):
        stems = [f"{index}_{stem}" for index, stem in enumerate(stems)]
    return [f"case_{stem}" for stem in stems]


def _cells(domain: Domain) -> tuple[str, np.ndarray]:
    if not isinstance(domain, Grid):
        return ("line", "triangle", "tetra")[len(domain.axes) - 1], domain.simplices
    numbers = np.arange(len(domain.points)).reshape(domain.shape).squeeze().T
    corners = [
        numbers[tuple(slice(1, None) if step else slice(-1) for step in corner[: numbers.ndim])].ravel()
        for corner in CORNERS[: 2**numbers.ndim]
    ]
    return ("vertex", "line", "quad", "hexahedron")[numbers.ndim], np.stack(corners, -1)
