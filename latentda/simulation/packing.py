"""Joining a campaign's runs, and those of the data set that it extends, into one file."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from latentda.core.errors import InputError
from latentda.core.netcdf import write_snapshots
from latentda.core.snapshots import Snapshots
from latentda.readers.fields.netcdf import open_dataset
from latentda.readers.settings import DataSettings
from latentda.simulation.screening import require_same_layout
from latentda.simulation.settings import Range
from latentda.simulation.simulator import Point, Run


def new_labels(count: int, extend: Snapshots | None) -> list[str]:
    """Numbers that go on from the highest in use."""
    used = [] if extend is None else [*extend.cases, *extend.left_out]
    first = max([len(used), *(int(label) + 1 for label in used if label.isdecimal())])
    return [str(first + index) for index in range(count)]


def check_extension(extend: Snapshots, ranges: Mapping[str, Range], out: Path) -> None:
    """Refuse before any case runs if the parameters differ, or if replacing `out` would lose data."""
    if set(extend.parameters) != set(ranges):
        raise InputError(
            f"{extend.source} has the parameters {', '.join(extend.parameters)}, but the flow has "
            f"{', '.join(ranges)}. Give flow.ranges the same ones."
        )
    for name, span in ranges.items():
        if span.units and extend.units.get(name, span.units) != span.units:
            raise InputError(
                f"{extend.source} has {name} in {extend.units[name]}, but flow.ranges.{name} is in "
                f"{span.units}. Use the same units."
            )
    if _replaces_source(extend, out):
        kept = {"case", "time", "point", "cells", *extend.domain.axes, *extend.outputs, *extend.parameters}
        file = _header(out)
        lost = [str(name) for name in file.variables if name not in kept]
        if file.sizes.get("case") != len(extend):
            lost.append("some cases")
        if not _has_all_times(extend, file):
            lost.append("some times")
        if lost:
            raise InputError(f"Extending {out} in place would lose {', '.join(lost)}. Choose another out=.")


def _has_all_times(extend: Snapshots, file: xr.Dataset) -> bool:
    if "time" in file and file["time"].ndim > 1:  # each case has its own
        return int(file["time"].count()) == sum(map(len, extend.times or ()))
    return file.sizes.get("time", 1) == len(extend.all_times())


def _replaces_source(extend: Snapshots, out: Path) -> bool:
    return out.exists() and out.resolve() == Path(extend.source).resolve()


def pack(
    out: Path,
    points: Mapping[str, Point],
    load: Callable[[str], Run],
    ranges: Mapping[str, Range],
    extend: Snapshots | None,
) -> None:
    """Write the runs of `extend`, then the run at each of `points`."""
    cases = list(points)
    first = load(cases[0])
    layout, source = (first, f"case {cases[0]}") if extend is None else (Run.first_of(extend), extend.source)
    old_cases: Sequence[str] = () if extend is None else extend.cases
    times = [] if extend is None else list(extend.times or ())
    named_values = [] if extend is None else list(extend.named_values)
    for case in cases:
        require_same_layout(case, run := load(case), layout, source)  # other jobs ran some of them
        named_values.append(run.values_of(layout.named))
        if run.times is not None:
            times.append(_snapped(run.times, times[0]) if times else run.times)

    def read_run(index: int) -> np.ndarray:
        if extend is not None and index < len(extend):
            return extend.read_run(index)
        run = load(cases[index - len(old_cases)])
        return run.values[:, [run.fields.index(name) for name in layout.fields]]

    old_parameters = dict.fromkeys(ranges, np.empty(0)) if extend is None else extend.parameters
    snapshots = Snapshots(
        cases=(*old_cases, *cases),
        fields=layout.fields,
        domain=layout.domain,
        parameters={
            name: np.append(old, [point[name] for point in points.values()])
            for name, old in old_parameters.items()
        },
        times=tuple(times) or None,
        read_run=read_run,
        series=layout.series,
        numbers=layout.numbers,
        named_values=named_values if layout.named else (),
        units={
            **{name: span.units for name, span in ranges.items() if span.units},
            **first.units,
            **layout.units,
        },
    )
    write_snapshots(snapshots, out, _attributes(out) if extend and _replaces_source(extend, out) else None)


def _snapped(times: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Times that differ by rounding alone must share a frame in the file."""
    same = len(times) == len(known) and np.allclose(times, known, rtol=2e-7, atol=0)
    return known if same else times


def _attributes(path: Path) -> dict[str, dict[str, Any]]:
    file = _header(path)
    return {"/": file.attrs, **{str(name): variable.attrs for name, variable in file.variables.items()}}


def _header(path: Path) -> xr.Dataset:
    """The file's names, attributes and times."""
    dataset, close = open_dataset(path, DataSettings())
    if "time" in dataset:
        dataset.variables["time"].load()
    close()
    return dataset
