"""The kinds of systematic error. Each has the covariance size² · g(i) K(i, j) g(j) between values i and j.

The correlation K depends only on where and when the values were measured. The weight g says how much of
the error each value takes: a gain acts in proportion to the value, and a late clock to its rate of change.
"""

from typing import NamedTuple

RARE = 0.05


class Kind(NamedTuple):
    source: str
    """One of `SOURCES`."""
    correlation: str
    """A key of `Geometry.correlations`."""
    weight: str
    """A key of `Projection.weights`."""
    odds: float = RARE
    """That it is present, before the residuals are seen."""

    @property
    def name(self) -> str:
        """Stored calibrations know it by this."""
        return f"{self.source}: {self.correlation}, by {self.weight}"


SOURCES = (
    "further noise",
    "relative noise",
    "correlated noise",
    "offset",
    "gain",
    "drift",
    "position",
    "clock",
    "simulator",
)

LEARNT = (
    Kind("further noise", "independent", "level"),
    Kind("relative noise", "independent", "value"),
    Kind("correlated noise", "short memory", "noise"),
    Kind("correlated noise", "medium memory", "noise"),
    Kind("correlated noise", "long memory", "noise"),
    Kind("offset", "channel", "level"),
    Kind("gain", "channel", "value"),
    Kind("drift", "channel", "ramp"),
    Kind("position", "sensor", "space slope"),
    # One number, which moves the estimate much sooner than it shows in the residuals.
    Kind("clock", "all", "time slope", odds=0.3),
    Kind("simulator", "broad", "level"),
    Kind("simulator", "fine", "level"),
    Kind("simulator", "broad, shared", "value"),
    Kind("simulator", "fine", "value"),
    Kind("simulator", "broad, shared", "space slope"),  # features are a little out of place,
    Kind("simulator", "broad, shared", "time slope"),  # or early, or late
    Kind("simulator", "everywhere", "space slope"),
    Kind("simulator", "everywhere", "value"),
)

DECLARED = {
    "offset": Kind("offset", "channel", "one"),
    "gain": Kind("gain", "channel", "value"),
    "position": Kind("position", "sensor", "space slope"),
    "clock": Kind("clock", "all", "time slope"),
    "common_offset": Kind("offset", "output", "one"),
    "common_gain": Kind("gain", "all", "value"),
}
"""By the keys of `Tolerance`."""
