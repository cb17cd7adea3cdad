from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import latentda as lda
from latentda.report.animation import write_animation
from latentda.report.vtk import write_vtk

NODES = np.array([0, 0.5, 2.0]), np.array([0, 1, 2, 3.0]), np.array([0, 4.0])
FIELD = 'p<0 & "é" $\\nope$'


def random_runs(domain, cases=("a",), times=(0.1, 0.25)):
    values = np.random.default_rng(0).random((len(cases), len(times), 1, len(domain.points)), "f4")
    values[..., 0] = np.nan
    return lda.Snapshots(cases, (FIELD,), domain, {}, (np.array(times),) * len(cases), values.__getitem__)


def test_an_animation_has_a_frame_per_time_and_room_for_the_band(tmp_path):
    mean = random_runs(lda.Grid((10 * NODES[0], NODES[1])), ("a", "b"))
    upper = replace(mean, read_run=lambda index: 2 * mean.read_run(index))
    write_animation(mean, tmp_path / "plain.gif", case=1)
    write_animation(mean, tmp_path / "band.gif", mean, upper, case=1)
    with Image.open(tmp_path / "plain.gif") as plain, Image.open(tmp_path / "band.gif") as band:
        assert plain.n_frames == band.n_frames == 2
        assert band.height > 1.5 * plain.height


@pytest.mark.parametrize("on_mesh", [False, True])
@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_vtk_files_read_back(dimensions, on_mesh, tmp_path):
    meshio = pytest.importorskip("meshio")
    grid = lda.Grid(NODES[:dimensions])
    runs = random_runs(lda.Mesh(grid.points) if on_mesh else grid)
    (index,) = write_vtk(runs, tmp_path)
    entries = list(ElementTree.parse(index).iter("DataSet"))
    assert [float(entry.get("timestep")) for entry in entries] == [0.1, 0.25]
    mesh = meshio.read(tmp_path / entries[1].get("file"))
    np.testing.assert_array_equal(mesh.point_data[FIELD], runs.read_run(0)[1, 0])
    np.testing.assert_array_equal(mesh.points[:, :dimensions], grid.points)

    # The cells fill the box. In VTK's order, a grid cell's corners 1, 3 and 4 span it right-handedly.
    corners = mesh.points[mesh.cells[0].data][..., :dimensions]
    volumes = np.linalg.det(corners[:, ([1, 2, 3] if on_mesh else [1, 3, 4])[:dimensions]] - corners[:, :1])
    total = np.abs(volumes).sum() / [1, 2, 6][dimensions - 1] if on_mesh else volumes.sum()
    assert total == pytest.approx([2, 6, 24][dimensions - 1])


def test_any_case_label_gets_a_file_of_its_own_inside_the_folder(tmp_path):
    pytest.importorskip("meshio")
    cases = ("../up", "a/b", "a:b", "A_b", "", "CON", "é" * 300)
    indexes = write_vtk(random_runs(lda.Grid(NODES[:1]), cases), tmp_path / "out")
    assert len({path.name.lower() for path in indexes}) == len(cases)
    assert sorted((tmp_path / "out").glob("*.pvd")) == sorted(indexes)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
