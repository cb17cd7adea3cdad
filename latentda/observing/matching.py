"""Matching the columns of users' readings to a model's outputs and parameters."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from latentda.core.domain import AXES
from latentda.core.errors import InputError, abridged, require_known
from latentda.core.layout import OutputLayout
from latentda.core.noise import Deviation, NoiseStd
from latentda.core.observations import Observations
from latentda.core.parameters import ParameterSpace
from latentda.core.units import require_same_units
from latentda.readers.names import ALIASES, key


@dataclass(frozen=True, eq=False)
class Columns:
    """The observed columns that the model has an output for."""

    source: list[int]
    output: np.ndarray
    noise_std: np.ndarray
    """NaN where it is to be estimated."""
    relative_noise: np.ndarray
    tolerances: dict[str, np.ndarray]
    """For each of the model's outputs."""
    parameters: dict[str, int]
    """The columns that give known values instead."""
    ignored: list[str]


def as_the_model_reads(
    observations: Observations, layout: OutputLayout, space: ParameterSpace
) -> Observations:
    """With no column taken for a position that is one of the model's outputs or parameters."""
    names = {key(name) for name in (*layout.named, *space.names, *space.fixed)}
    clashes = names & {alias for axis in AXES for alias in ALIASES[axis]}
    if not (clashes and observations.read_again and observations.readings[0].positions.size):
        return observations
    again = observations.read_again(clashes)
    return replace(
        observations,
        **{name: getattr(again, name) for name in ("fields", "readings", "units", "unexplained")},
    )


def match_columns(observations: Observations, layout: OutputLayout, space: ParameterSpace) -> Columns:
    parameters = [*space.names, *space.fixed] if observations.may_give_parameters else []
    model_name = _speller([*layout.outputs, *parameters])
    for name, message in observations.unreadable.items():
        if model_name(name):
            raise InputError(message)
    matched = {index: found for index, name in enumerate(observations.fields) if (found := model_name(name))}
    place = {name: index for index, name in enumerate(layout.outputs)}
    outputs = {index: name for index, name in matched.items() if name in place}
    if not outputs or len(set(matched.values())) < len(matched):
        kind = "output" if layout.named else "field"
        raise InputError(
            f"{observations.source} has {abridged(observations.fields)}, but the model's {kind}s are "
            f"{abridged(layout.outputs)}. Give one column for each {kind} measured, under the {kind}'s name."
        )
    for name, message in observations.unexplained.items():
        if not model_name(name):
            raise InputError(message)
    units = {model_name(name) or name: unit for name, unit in observations.units.items()}
    require_same_units(units, layout.units, observations.source)

    def by_output(given: NoiseStd, setting: str, default: Deviation) -> np.ndarray:
        """(output, absolute and relative)."""
        if not isinstance(given, Mapping):
            return np.tile(default if given is None else Deviation.of(given), (len(place), 1))
        named = {model_name(name) or name: Deviation.of(value) for name, value in given.items()}
        require_known("output", named, layout.outputs, setting)
        return np.array([named.get(name, default) for name in layout.outputs], float)

    # Counts state their own noise.
    noise = by_output(
        observations.noise_std, "noise_std", Deviation(0 if observations.law.is_count else np.nan, 0)
    )
    output = np.array([place[name] for name in outputs.values()])
    tolerances = {
        kind: by_output(given, f"tolerance.{kind}", Deviation(0, 0)).sum(1)
        for kind, given in observations.tolerance.items()
    }
    return Columns(
        source=list(outputs),
        output=output,
        noise_std=noise[output, 0],
        relative_noise=noise[output, 1],
        tolerances={kind: sizes for kind, sizes in tolerances.items() if sizes.any()},
        parameters={name: index for index, name in matched.items() if index not in outputs},
        ignored=[name for index, name in enumerate(observations.fields) if index not in matched],
    )


def _speller(names: Sequence[str]) -> Callable[[str], str | None]:
    """From a user's name to the one of `names` that it is, but for letter case and separators."""
    exact, similar = set(names), defaultdict(list)
    for name in names:
        similar[key(name)].append(name)

    def spell(name: str) -> str | None:
        candidates = [name] if name in exact else similar.get(key(name), [])
        return candidates[0] if len(candidates) == 1 else None

    return spell
