"""Whether a run may join a campaign: finite, well named, and laid out like the others."""

import numpy as np

from latentda.core.errors import InputError, abridged
from latentda.core.netcdf import require_valid_names
from latentda.readers.fields.points import same_points
from latentda.simulation.simulator import Point, Run

ECHO_TOLERANCE = 1e-3
"""Relative. A program may print a parameter with few digits."""


def fault_of(run: Run, solid_cells: bool) -> str | None:
    """Why the run counts as failed, if it does."""
    return _divergence(run, solid_cells) or _repeated_time(run)


def _repeated_time(run: Run) -> str | None:
    """The file has room for one frame at each time, so another would be lost."""
    if run.times is None or np.diff(run.times).all():
        return None
    return f"it has two frames at time {run.times[np.diff(run.times).argmin()]:g}. Give each time once"


def _divergence(run: Run, solid_cells: bool) -> str | None:
    """The first value that is not finite, in words."""
    bad_points = ~np.isfinite(run.values)
    if solid_cells and not bad_points.all():
        bad_points &= ~np.isnan(run.values).all((0, 1))
    bad = bad_points.any(-1)
    if run.named:
        bad = np.c_[bad, ~np.isfinite(run.named_values)]
    if not bad.any():
        return None
    frame, column = np.argwhere(bad)[0]
    name = run.outputs[column]
    when = "" if run.times is None or name in run.numbers else f" at time {run.times[frame]:g}"
    return f"{name} is not finite{when}"


def without_echoes(run: Run, point: Point) -> Run:
    """Programs often repeat their parameters among their results. The file holds those already."""
    echoes = [
        name
        for name in point
        if name in run.named and np.allclose(run.values_of([name]), point[name], rtol=ECHO_TOLERANCE, atol=0)
    ]
    return run.without(echoes) if echoes else run


def require_usable_names(run: Run, point: Point) -> None:
    require_valid_names(run.outputs)
    if clash := set(point) & {*run.outputs, *run.domain.axes, "time", "case"}:
        raise InputError(f"flow.ranges.{clash.pop()} is also a field, another output or an axis. Rename it.")
    if not run.outputs:
        raise InputError("The flow gives back only its parameters. Make it give a result as well.")


def require_same_layout(case: str, run: Run, reference: Run, source: str) -> None:
    if fault := _other_outputs(run, reference, source) or _other_axes(run, reference, source):
        raise InputError(f"Case {case} {fault}. Make the flow give the same outputs on the same points.")


def _other_outputs(run: Run, reference: Run, source: str) -> str | None:
    for kind in ("fields", "series", "numbers"):
        ours, theirs = getattr(run, kind), getattr(reference, kind)
        if set(ours) != set(theirs):
            has = f"the {kind} {abridged(ours)}" if ours else f"no {kind}"
            return f"has {has}, but {source} has {abridged(theirs) or 'none'}"
    for name, unit in run.units.items():
        if reference.units.get(name, unit) != unit:
            return f"has {name} in {unit}, but {source} has it in {reference.units[name]}"
    return None


def _other_axes(run: Run, reference: Run, source: str) -> str | None:
    ours, theirs = run.domain, reference.domain
    if (run.times is None) != (reference.times is None):
        return f"and {source} are not both steady or both transient"
    if ours.shape != theirs.shape:
        return f"has {ours.shape} points, but {source} has {theirs.shape}"
    if run.fields and not same_points(ours.points, theirs.points):
        return f"has its points at other positions than {source}"
    return None
