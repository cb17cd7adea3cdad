"""How users spell dimensions, columns and cases."""

import functools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from latentda.core.errors import InputError, require_known

DATASET_SUFFIXES = (".nc", ".nc4", ".cdf", ".netcdf", ".h5", ".hdf5", ".hdf", ".zarr")
WORKBOOK = re.compile(r"(.*\.xls[xm])(?::(.+))?", re.IGNORECASE)
"""A workbook's path, and the sheet that may follow it."""

CELLS = ("cells", "triangles", "tetrahedra", "elements", "connectivity")
ALIASES = {
    "case": ("case", "cases", "case_id", "case_no", "case_name", "run", "runs", "run_id", "simulation"),
    "time": ("time", "times", "t"),
    "x": ("x", "lon", "longitude"),
    "y": ("y", "lat", "latitude"),
    "z": ("z",),
    "sensor": ("sensor", "sensor_id", "sensor_name", "probe", "probe_id", "station"),
}


UNCERTAINTY = "(?:std|stdev|sd|sigma|σ|err|error|unc|uncertainty|noise_std)"


@functools.lru_cache(2**16)  # a table of thousands of columns asks again and again
def split_unit(header: str) -> tuple[str, str]:
    """'u [m/s]' as ('u', 'm/s')."""
    match = re.fullmatch(r"(.+?)\s*[\[(](.*)[\])]", header.strip())
    return (match[1], match[2].strip()) if match else (header.strip(), "")


@functools.lru_cache(2**16)
def key(name: str) -> str:
    """What is left of a name without its unit, letter case and choice of separator."""
    return re.sub(r"[\s_-]+", "_", split_unit(name)[0]).casefold()


def find_role(role: str, names: Iterable[str]) -> str | None:
    """The one of `names` that stands for a role in ALIASES. A capital T is a temperature, never the time."""
    spelled = {key(name): name for name in names if split_unit(name)[0] != "T"}
    return next((spelled[alias] for alias in ALIASES[role] if alias in spelled), None)


def require_one_unit(
    units: Mapping[str, str], source: str, others: Mapping[str, str], other_source: str
) -> None:
    for name, unit in others.items():
        if units.get(name, unit) != unit:
            raise InputError(
                f"{name} is in {units[name]} in {source} but in {unit} in {other_source}. Convert one."
            )


def find_uncertainties(names: Collection[str]) -> dict[str, str]:
    """For each name that has one, the name of its uncertainty: u_std or sigma_u for u."""
    by_key = {key(name): name for name in names}
    found = {}
    for name in names:
        match = re.fullmatch(rf"(.+?)[_.]{UNCERTAINTY}|{UNCERTAINTY}[_.](.+)", key(name))
        if match and (measured := by_key.get(match[1] or match[2])):
            found[measured] = name
    return found


def case_label(value: object) -> str:
    """One spelling for a case, whichever file it comes from: 7, 7.0 and 007 are all '7'."""
    text = (value.decode() if isinstance(value, bytes) else str(value)).strip()
    whole = re.fullmatch(r"0*(\d+)(?:[.,]0+)?", text)
    return whole[1] if whole else text


def natural_order(name: object) -> list[str | int]:
    """A sort key that puts run2 before run10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", str(name)))]


def component_names(name: str, count: int) -> list[str]:
    """U with three components is Ux, Uy and Uz."""
    if count == 1:
        return [name]
    return [f"{name}{suffix}" for suffix in ("xyz"[:count] if count <= 3 else range(count))]


def choose_fields(present: Collection[str], wanted: Sequence[str] | None, source: str) -> list[str]:
    """The `wanted` fields in their order, or all. A vector's name stands for its components."""
    chosen = []
    for name in wanted or present:
        parts = [part for part in component_names(name, 3) + component_names(name, 9) if part in present]
        chosen += parts if parts and name not in present else [name]
    require_known("output", chosen, present, source)
    return list(dict.fromkeys(chosen))


def run_names(paths: Sequence[Path]) -> list[str]:
    """A case label for each file or folder: the parts of its path that tell it from the others."""
    parts = [
        (*path.absolute().parent.parts, path.name if path.is_dir() and path.suffix != ".zarr" else path.stem)
        for path in paths
    ]
    shared = {level for level, names in enumerate(zip(*parts, strict=False)) if len(set(names)) == 1}
    return [
        case_label("/".join(n for level, n in enumerate(one) if level not in shared) or one[-1])
        for one in parts
    ]
