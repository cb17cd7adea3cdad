import numpy as np
import pytest
import xarray as xr


@pytest.fixture
def save(tmp_path):
    def write(text, name="table.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


@pytest.fixture
def runs():
    """Four runs on a stretched grid, in which no two values are equal."""
    dataset = xr.Dataset(
        {"speed": ("case", [1.0, 1.5, 2.0, 3.0]), "nu": ("case", [0.4, 0.1, 0.3, 0.2])},
        coords={"case": [0, 1, 2, 10], "time": [0.5, 1.0, 2.0], "y": [0.5, 1.5], "x": [0.5, 2, 4, 6, 7.5]},
    )
    shape, dims = (4, 3, 2, 5), ("case", "time", "y", "x")
    rng = np.random.default_rng(0)
    return dataset.assign(u=(dims, rng.random(shape, "f4")), p=(dims, 1e5 * rng.random(shape, "f4")))


@pytest.fixture
def write_foam():
    """Write a case that is one cell thick. `cells` lists each one's (row, column) among `nodes` (y, x, 2)."""

    def write(folder, nodes, cells, frames, scheme="Euler"):
        def save(name, kind, body):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(f"FoamFile {{ version 2.0; format ascii; class {kind}; }}\n{body}\n")

        def listed(items):
            return f"{len(items)}\n(\n" + "\n".join(map(str, items)) + "\n)"

        number = np.arange(nodes[..., 0].size).reshape(nodes.shape[:2])
        sides = {}
        for cell, (j, i) in enumerate(cells):
            front = [number[j, i], number[j, i + 1], number[j + 1, i + 1], number[j + 1, i]]
            back = [vertex + number.size for vertex in front]
            for face in [front, back, *([front[k - 1], front[k], back[k], back[k - 1]] for k in range(4))]:
                sides.setdefault(frozenset(face), (face, []))[1].append(cell)
        faces = sorted(sides.values(), key=lambda side: -len(side[1]))
        mesh = {
            "points": [f"({x} {y} {z})" for z in (0.0, 0.1) for x, y in nodes.reshape(-1, 2)],
            "faces": ["4({} {} {} {})".format(*face) for face, _ in faces],
            "owner": [owners[0] for _, owners in faces],
            "neighbour": [owners[1] for _, owners in faces if len(owners) == 2],
        }
        for name, items in mesh.items():
            save(f"constant/polyMesh/{name}", "list", listed(items))
        save("system/fvSchemes", "dictionary", f"ddtSchemes {{ default {scheme}; }}")
        for time, fields in frames.items():
            for name, values in fields.items():
                field = f"nonuniform List<scalar> {listed(np.ravel(values).tolist())}"
                save(
                    f"{time:g}/{name}",
                    "volScalarField",
                    f"dimensions [0 1 -1 0 0 0 0];\ninternalField {field};",
                )

    return write
