"""CFDBench's cavity, dam, tube and cylinder problems, from their folders or their zips."""

import json
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

import numpy as np

from latentda.core.domain import Grid
from latentda.core.errors import InputError
from latentda.core.snapshots import Snapshots
from latentda.readers.files import reading
from latentda.readers.names import choose_fields, natural_order
from latentda.readers.runs import check_run_size, nothing_usable
from latentda.readers.settings import DataSettings

# Each problem by a key that only its cases have, and the seconds between its frames.
TIME_STEPS = {"barrier_height": 0.1, "vel_top": 0.1, "radius": 0.001, "vel_in": 0.1}
# A label, and the spacing that follows from the height and width.
NOT_PARAMETERS = ("case_no", "dx", "dy")


class _Case(NamedTuple):
    root: Path  # the case's folder, or the archive that holds it
    inside: str = ""

    def __str__(self) -> str:
        return str(self.root / self.inside)

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        with reading(f"{self}/{name}", "a CFDBench file"):
            if not self.inside:
                with (self.root / name).open("rb") as file:
                    yield file
            else:
                with zipfile.ZipFile(self.root) as archive, archive.open(f"{self.inside}/{name}") as member:
                    yield member

    def shape(self, name: str) -> tuple[int, ...]:
        with self.open(f"{name}.npy") as file:
            npy = np.lib.format
            return (npy.read_array_header_1_0 if npy.read_magic(file)[0] == 1 else npy.read_array_header_2_0)(
                file
            )[0]


def is_unpacked(path: Path) -> bool:
    """Whether this is a case, a subset, a problem or the folder of all problems."""
    depths = ("", "case*/", "*/case*/", "*/*/case*/")
    return any(
        (found.parent / "u.npy").exists() for depth in depths for found in path.glob(f"{depth}case.json")
    )


def read(paths: Sequence[Path], source: str, settings: DataSettings) -> Snapshots:
    fields = choose_fields(("u", "v"), settings.fields, source)
    cases, keys, frames, left_out = {}, [], [], {}
    grids, problems = set(), set()
    for label, (case, files) in sorted(
        _find_cases(paths, source).items(), key=lambda item: natural_order(item[0])
    ):
        if missing := [
            name for name in ("case.json", *(f"{field}.npy" for field in fields)) if name not in files
        ]:
            left_out[label] = f"it has no {missing[0]}"
            continue
        shape, *others = {case.shape(field) for field in fields}
        if others or len(shape) != 3 or not shape[0]:
            left_out[label] = "its u and v are not frames of one shape"
            continue
        check_run_size(case, [len(fields), *shape])
        with case.open("case.json") as file:
            given = json.load(file).items()
            keys.append({name: float(value) for name, value in given if not isinstance(value, bool)})
        cases[label] = case
        frames.append(shape[0])
        grids.add(shape[1:])
        problems.add(next((name for name in TIME_STEPS if name in keys[-1]), ""))
    if not cases:
        raise nothing_usable(source, left_out)
    if len(problems) > 1 or len(grids) > 1 or "" in problems:
        raise InputError(
            f"{source} is not one CFDBench problem on one grid. Give cavity, dam, tube or cylinder."
        )

    names = dict.fromkeys(name for one in keys for name in one if name not in NOT_PARAMETERS)
    columns = {name: np.array([one.get(name, np.nan) for one in keys]) for name in names}
    domain, units = _grid(keys, grids.pop())
    step, runs = TIME_STEPS[problems.pop()], list(cases.values())

    def read_run(index: int) -> np.ndarray:
        values = np.empty((frames[index], len(fields), len(domain.points)), "f4")
        for column, field in enumerate(fields):
            with runs[index].open(f"{field}.npy") as file, np.errstate(over="ignore"):
                values[:, column] = np.lib.format.read_array(file).reshape(frames[index], -1)
        return values

    return Snapshots(
        cases=tuple(cases),
        fields=tuple(fields),
        domain=domain,
        parameters={name: v for name, v in columns.items() if np.nanmin(v) < np.nanmax(v) or len(cases) == 1},
        times=tuple(np.round(step * np.arange(count), 9) for count in frames),
        read_run=read_run,
        units=dict.fromkeys(fields, "m s-1") | {"time": "s"} | units,
        left_out=left_out,
        source=source,
    )


def _find_cases(paths: Sequence[Path], source: str) -> dict[str, tuple[_Case, set[str]]]:
    """Each case and its files. Numbers repeat across subsets, so a label is like geo/case0003."""
    unpacked = [path for path in paths if path.is_dir() and is_unpacked(path)]
    listed = [(_Case(file.parent), file.absolute().parts) for path in unpacked for file in path.rglob("*.*")]
    for path in [] if unpacked else paths:
        with reading(path, "a zip archive"), zipfile.ZipFile(path) as archive:
            members = map(PurePosixPath, archive.namelist())
            listed += [
                (_Case(path, str(member.parent)), ("", path.stem, *member.parts)) for member in members
            ]
    cases: dict[str, tuple[_Case, set[str]]] = {}
    for case, parts in listed:
        if (
            parts[-1] in ("case.json", "u.npy", "v.npy")
            and parts[-2].startswith("case")
            and "__MACOSX" not in parts
        ):
            first, files = cases.setdefault("/".join(parts[-3:-1]), (case, set()))
            if first != case:
                raise InputError(f"{first} and {case} are the same case. Give one problem's folder or zip.")
            files.add(parts[-1])
    if not cases:
        raise InputError(f"{source} holds no CFDBench case. Unpack any other archive and give its folder.")
    return cases


def _grid(keys: Sequence[dict[str, float]], shape: tuple[int, ...]) -> tuple[Grid, dict[str, str]]:
    """Cell centres in metres or, where cases differ in size, as shares of each one's width and height."""
    boxes = {
        tuple(
            (one.get(f"{axis}_min", 0), one.get(f"{axis}_max", one.get(size, 1)))
            for axis, size in (("x", "width"), ("y", "height"))
        )
        for one in keys
    }
    box, unit = (boxes.pop(), "m") if len(boxes) == 1 else (((0, 1), (0, 1)), "1")
    nodes = [
        low + (high - low) * (np.arange(n) + 0.5) / n for (low, high), n in zip(box, shape[::-1], strict=True)
    ]
    return Grid(tuple(nodes)), {"x": unit, "y": unit}
