"""The user's OpenFOAM case as a simulator: each run is a copy with some entries changed."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from latentda.core.errors import InputError, require_known
from latentda.readers.fields import openfoam
from latentda.readers.files import import_extra, reading
from latentda.readers.settings import DataSettings
from latentda.simulation.flows.foam import FoamSimulator
from latentda.simulation.flows.template import copy_template, digest, list_template
from latentda.simulation.settings import OpenFoamFlow
from latentda.simulation.simulator import CaseError, Point, Run

TIME = re.compile(r"\d+(\.\d*)?(e[-+]?\d+)?")
RESULTS = re.compile(r"processors?\d.*|postProcessing|VTK|log(\..*)?|\..*|.*\.(nc|work|failed)")


class _Entry(NamedTuple):
    parameter: str
    file: Path
    keys: tuple[str, ...]
    component: int | None


class OpenFoamCase(FoamSimulator):
    def __init__(self, flow: OpenFoamFlow) -> None:
        root = Path(flow.template or ".").expanduser()
        if flow.template is None or not (root / "system" / "controlDict").is_file():
            raise InputError(
                f"flow.template is {flow.template}. Give an OpenFOAM case: a folder with system/controlDict."
            )
        self.flow, self.foamlib = flow, import_extra("foamlib", "openfoam", root)
        with reading(root / "system" / "controlDict", "an OpenFOAM dictionary"):
            control = self.foamlib.FoamFile(root / "system" / "controlDict").as_dict()
        self.inputs = _inputs(
            root, control.get("startTime") if control.get("startFrom") == "startTime" else None
        )

        require_known("parameter", flow.entries, flow.ranges, "flow.entries")
        if unplaced := [name for name in flow.ranges if not flow.entries.get(name, "").strip()]:
            raise InputError(
                f"flow.entries does not say where {unplaced[0]} goes. "
                "Give its file and key, as in constant/transportProperties:nu."
            )
        self.entries = [
            self._find(name, twin)
            for name, places in flow.entries.items()
            for place in places.split()
            for twin in self._twins(place)
        ]

        meshing = ["blockMesh"] if (root / "system" / "blockMeshDict").exists() else []
        # A mesh that is already there may have been refined since blockMesh made it.
        if (root / "constant" / "polyMesh").is_dir() and all(
            e.file.name != "blockMeshDict" for e in self.entries
        ):
            meshing = []
        if not (application := flow.application or control.get("application")):
            raise InputError(f"{root}/system/controlDict names no application. Set flow.application.")
        super().__init__([*(meshing if flow.prepare is None else flow.prepare), application], flow.timeout)
        self.listing = list_template(self.inputs)
        self.fingerprint = digest({name: path for name, path in self.listing.items() if _decides(name)})

    def _twins(self, place: str) -> list[str]:
        """The solver reads 0, but scripts restore it from 0.orig, so an entry in either goes into both."""
        top, _, rest = place.removeprefix("./").partition("/")
        if top in ("0", "0.orig") and "0.orig" in self.inputs:
            return [f"0/{rest}", f"0.orig/{rest}"]
        return [place]

    def _find(self, parameter: str, place: str) -> _Entry:
        """Parse one place, and check that the template has a number there."""
        where = f"flow.entries.{parameter}"
        match = re.fullmatch(r"([^:]+):(.+?)(?:\[(\d+)\])?", place)
        if not match:
            raise InputError(
                f"{where} is '{place}'. Write it as file:key, as in 0/U:boundaryField/lid/value[0]."
            )
        entry = _Entry(
            parameter, Path(match[1]), tuple(match[2].split("/")), int(match[3]) if match[3] else None
        )
        top, *rest = entry.file.parts
        if top not in self.inputs or ".." in rest or not (path := self.inputs[top].joinpath(*rest)).is_file():
            raise InputError(f"{where}: the template has no input file {entry.file}. Check its name.")
        with reading(path, "an OpenFOAM dictionary"):
            value: Any = self.foamlib.FoamFile(path).as_dict()
        for key in entry.keys:
            require_known(
                "key", [key], filter(None, value if isinstance(value, dict) else ()), f"{where}, {path}"
            )
            value = value[key]
        numbers = np.array(getattr(value, "value", value), object)
        fits = (
            numbers.ndim == 0
            if entry.component is None
            else numbers.ndim == 1 and entry.component < len(numbers)
        )
        if not (fits and all(isinstance(number, int | float) for number in numbers.flat)):
            raise InputError(
                f"{where}: {place} is not one number in {path}. "
                "Name a number, or a vector's component with [0], [1] or [2]."
            )
        return entry

    def run(self, points: Sequence[Point], folder: Path) -> list[Run]:
        (point,) = points
        self.write_case(point, folder)
        self.solve(folder)
        try:
            return [Run.first_of(openfoam.read([folder], "the case", DataSettings(fields=self.flow.fields)))]
        except InputError as error:
            raise CaseError(str(error)) from error

    def write_case(self, point: Point, folder: Path) -> None:
        copy_template(self.listing, folder)
        for entry in self.entries:
            file = self.foamlib.FoamFile(folder / entry.file)
            old, new = file[entry.keys], point[entry.parameter]
            if entry.component is not None:
                vector = np.array(getattr(old, "value", old), float)
                vector[entry.component] = new
                new = vector.tolist()
            if isinstance(old, self.foamlib.Dimensioned):
                new = self.foamlib.Dimensioned(new, old.dimensions, old.name)
            file[entry.keys] = new


def _inputs(root: Path, start_time: object) -> dict[str, Path]:
    """What each run copies, by its name in the copy: all but the results of an earlier run."""
    found = {path.name: path for path in sorted(root.iterdir()) if not RESULTS.fullmatch(path.name)}
    if "0.orig" in found:
        found.setdefault("0", found["0.orig"])
    times = sorted(filter(TIME.fullmatch, found), key=lambda name: (float(name) != start_time, float(name)))
    return {name: path for name, path in found.items() if name not in times[1:]}


def _decides(name: Path) -> bool:
    """Whether a file is of the case proper or its scripts. Others, such as a job's log, may change."""
    top = name.parts[0]
    return top in ("system", "constant", "0.orig") or bool(TIME.fullmatch(top)) or top.startswith("Allrun")
