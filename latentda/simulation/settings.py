"""The flows that a campaign can run, and how it runs them. Quick to import: the command line's schemas."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from latentda.core.errors import InputError


@dataclass
class Range:
    """Where a parameter is sampled. With `low` equal to `high` it is held fixed."""

    low: float
    high: float
    log: bool = False
    units: str = ""


@dataclass
class Flow:
    ranges: dict[str, Any] = field(default_factory=dict)
    """Each parameter's `Range`, in the order of the design's dimensions. A dict or `(low, high)` becomes one.

    Not typed as `Range`, because Hydra could then not add a parameter by an override.
    """

    def __post_init__(self) -> None:
        self.ranges = {name: _as_range(name, given) for name, given in self.ranges.items()}


def _as_range(name: str, given: Any) -> Range:
    if isinstance(given, Range):
        return given
    try:
        span = Range(**given) if isinstance(given, Mapping) else Range(*given)
        return Range(float(span.low), float(span.high), span.log, str(span.units))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"flow.ranges.{name} is {given}. Give the numbers low and high, and optionally log and units."
        ) from error


@dataclass
class CavityFlow(Flow):
    """A square cavity of side 1 m whose lid starts to slide at time 0."""

    ranges: dict[str, Any] = field(
        default_factory=lambda: {
            "lid_speed": Range(0.5, 2.0, units="m s-1"),
            "density": Range(1.0, 5.0, units="kg m-3"),
        }
    )
    viscosity: float = 0.01
    """Dynamic, in Pa s. Used unless `ranges` has a viscosity."""
    cells: int = 48
    """Along each side."""
    frames: int = 32
    duration: float = 4.0


@dataclass
class DamFlow(Flow):
    """Liquid flowing over a barrier, solved by OpenFOAM's interFoam."""

    ranges: dict[str, Any] = field(
        default_factory=lambda: {
            "velocity": Range(0.3, 1.2, units="m s-1"),
            "barrier_height": Range(0.08, 0.16, units="m"),
            "density": Range(80.0, 200.0, units="kg m-3"),
            "viscosity": Range(0.2, 1.0, units="Pa s"),
        }
    )
    frames: int = 32
    duration: float = 4.0
    timeout: float | None = 600.0
    """Seconds after which a case counts as failed."""


@dataclass
class OpenFoamFlow(Flow):
    """The user's OpenFOAM case, copied for each run with some entries changed."""

    template: str | None = None
    entries: dict[str, str] = field(default_factory=dict)
    """Where each parameter goes, as `file:key/subkey`, with `[i]` for a component. Spaces separate places."""
    prepare: list[str] | None = None
    """Commands run before the solver. By default blockMesh, if the case has no mesh or its mesh varies."""
    application: str | None = None
    """The solver's command. By default the one that system/controlDict names."""
    fields: list[str] | None = None
    """The fields to keep. By default all that the solver writes."""
    timeout: float | None = None
    """Seconds after which a command, and so its case, counts as failed."""


@dataclass
class PythonFlow(Flow):
    """The user's function, called with each parameter as a keyword."""

    function: Any = None
    """A callable, `module:function` or `file.py:function`."""
    solid_cells: bool = False
    """Whether a point that is NaN throughout a run is a solid cell rather than a failure."""


@dataclass
class CommandFlow(Flow):
    """Any program, run in a copy of a template folder in which `{{ name }}` stands for a parameter."""

    template: str | None = None
    """The folder. It may be left out if the parameters are all in the command."""
    command: str | None = None
    """The program and its arguments, as in `./run.sh` or `solver --k {{ k }}`. No shell interprets it."""
    outputs: str | None = None
    """The file or pattern that the program leaves in its folder, in any format that `train` reads."""
    fields: list[str] | None = None
    """The outputs to keep. By default all."""
    timeout: float | None = None
    """Seconds after which the program is killed, and the attempt counts as failed."""
    retries: int = 0
    """Further attempts at a case that failed, each in a fresh copy."""


FLOWS: dict[str, type[Flow]] = {
    "cavity": CavityFlow,
    "dam": DamFlow,
    "openfoam": OpenFoamFlow,
    "python": PythonFlow,
    "command": CommandFlow,
}


@dataclass
class CampaignSettings:
    cases: int = 96
    seed: int = 0
    workers: int | None = None
    """Cases that run at once. By default one for each available core."""
    shard: tuple[int, int] | None = None
    """(i, n): this is job i, counted from 0, of n that share the campaign."""
    device: str = "auto"
    """Where the cavity is solved."""
    overwrite: bool = False
