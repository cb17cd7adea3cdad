"""How to calibrate, what a twin experiment observes, and where sensors may be placed."""

from dataclasses import dataclass
from typing import Any

from latentda.core.errors import InputError, check_seed, require_known


@dataclass
class CalibrationSettings:
    level: float = 0.9
    cost: str = "corrected"
    """corrected counts surrogate error and resists outliers. plain is the paper's: R is the noise alone."""
    background_scale: float = 1.0
    """Multiplies the default background covariance B. Infinity leaves only the bounds."""
    seed: int = 0
    device: str = "auto"

    def check(self) -> None:
        require_known("cost", [self.cost], ["corrected", "plain"])
        if not 0 < self.level < 1:
            raise InputError(f"level is {self.level}. Give a probability between 0 and 1, such as 0.9.")
        check_seed(self.seed)
        if not self.background_scale > 0:
            raise InputError(f"background_scale is {self.background_scale}, but must be positive.")


@dataclass
class ObservationDesign:
    positions: Any = None
    """A table of x and y, or an array (sensor, axis). By default, whole fields."""
    times: list[float] | None = None
    """By default, all."""
    fields: list[str] | None = None
    """The outputs that are observed. By default, all."""
    noise_std: Any = 0.0
    """Of the Gaussian noise that is added: one number, or one per field."""
    resolution: int = 1
    """Keep every n-th point along each axis."""
    masked: float = 0.0
    """The share of the points that is hidden at random."""
    block: list[float] | None = None
    """Keep only this box, as shares of the domain: [x from, x to, y from, y to]."""


@dataclass
class PlacementSettings:
    count: int = 8
    region: Any = None
    """Limits such as {x: [0.2, 1], y: [0, 0.1]}, or a table or array of the positions allowed."""
    tolerance: Any = None
    """The systematic errors to expect, as in a calibration's `observations.tolerance`."""
    seed: int = 0
