"""Which of a run's scalars are its parameters, and which are results."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from latentda.core.errors import InputError, abridged, require_known
from latentda.core.snapshots import Snapshots
from latentda.readers.dependence import find_results
from latentda.readers.runs import keep_named, which_are_parameters
from latentda.readers.settings import DataSettings


def settle_parameters(snapshots: Snapshots, undeclared: Sequence[str], settings: DataSettings) -> Snapshots:
    """`undeclared` scalars stand among the parameters so far, and may turn out to be numbers."""
    if not snapshots.parameters:
        raise InputError(
            f"{snapshots.source} gives no parameters. Set data.parameters= to a table with a case column "
            "and a column per parameter."
        )
    names = settings.parameter_names or _default_parameters(snapshots, undeclared)
    require_known("parameter", names, snapshots.parameters, snapshots.source)
    if not settings.fields:
        results = [name for name in undeclared if name not in names and _varies(snapshots.parameters[name])]
        snapshots = _with_numbers(snapshots, results)
    snapshots = _without_echoes(
        replace(snapshots, parameters={name: snapshots.parameters[name] for name in names})
    )
    _check_names(snapshots)
    return snapshots


def _default_parameters(snapshots: Snapshots, undeclared: Sequence[str]) -> list[str]:
    """All scalars, unless that would leave no output or take a result for a parameter."""
    names = list(snapshots.parameters)
    if not snapshots.outputs:
        if declared := [name for name in names if name not in undeclared]:
            return declared
        raise which_are_parameters(snapshots.source, names)
    if results := find_results(snapshots.parameters, undeclared):
        rest = ",".join(name for name in names if name not in results)
        raise InputError(
            f"{snapshots.source}: {abridged(results)} can be computed from the other scalars, as a result "
            "can and a parameter cannot. If the others are the parameters, set "
            f"data.parameter_names='[{rest}]'. If all are, name them all there."
        )
    return names


def _varies(values: np.ndarray) -> bool:
    return bool(np.fmin.reduce(values) < np.fmax.reduce(values))


def _with_numbers(snapshots: Snapshots, names: Sequence[str]) -> Snapshots:
    """With some of the parameters as numbers too."""
    if not names:
        return snapshots
    added = np.stack([snapshots.parameters[name] for name in names], -1)
    values = [
        np.hstack([snapshots.read_named(index), np.tile(row, (len(snapshots.times_of(index)), 1))])
        for index, row in enumerate(added)
    ]
    return replace(snapshots, numbers=(*snapshots.numbers, *names), named_values=values)


def _without_echoes(snapshots: Snapshots) -> Snapshots:
    """Without the numbers that only repeat the parameter of their name, to the digits that programs print."""
    echoes = set()
    for column, name in enumerate(snapshots.numbers, len(snapshots.series)):
        if name in snapshots.parameters:
            values = np.array([run[0, column] for run in snapshots.named_values])
            if (np.isclose(values, snapshots.parameters[name], rtol=1e-3, atol=0) | np.isnan(values)).all():
                echoes.add(name)
    return keep_named(snapshots, snapshots.series, [name for name in snapshots.numbers if name not in echoes])


def _check_names(snapshots: Snapshots) -> None:
    if not snapshots.outputs:
        raise InputError(f"{snapshots.source} holds no output, only parameters. Add the results of the runs.")
    if clash := set(snapshots.parameters) & {*snapshots.outputs, *snapshots.domain.axes, "time"}:
        raise InputError(
            f"{snapshots.source}: parameter '{clash.pop()}' is also an output or an axis. Rename it."
        )
    if "time" in snapshots.named:
        raise InputError(
            f"{snapshots.source}: 'time' has one value in each run, so it is no axis. Rename it if it is a "
            "result, or leave it out with data.fields=."
        )
