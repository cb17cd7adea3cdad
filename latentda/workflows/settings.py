"""What a twin experiment observes, and where sensors may be placed."""

from dataclasses import dataclass
from typing import Any


@dataclass
class ObservationDesign:
    positions: Any = None
    """A table of x and y, or an array (sensor, axis). By default, whole fields."""
    times: list[float] | None = None
    """By default, all."""
    fields: list[str] | None = None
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
    seed: int = 0
