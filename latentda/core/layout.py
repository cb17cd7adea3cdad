"""What a model predicts: which fields, where and when."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from latentda.core.domain import Domain, bracket
from latentda.core.errors import InputError


@dataclass(frozen=True, eq=False)
class FieldLayout:
    """A frame is one time of one run, flattened to `size` values as (field, point)."""

    fields: tuple[str, ...]
    domain: Domain
    times: np.ndarray | None
    """The ascending times of the frames, or None if steady."""
    spread: np.ndarray
    """(field,): how much each field varies, as a standard deviation."""
    solid: np.ndarray
    """(field, point): true where no run has a value."""
    units: Mapping[str, str] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return self.solid.size

    @property
    def frame_count(self) -> int:
        return 1 if self.times is None else len(self.times)

    def covers(self, times: np.ndarray) -> np.ndarray:
        if self.times is None:
            return np.ones(len(times), bool)
        return within(self.times, times)

    def check_times(self, times: np.ndarray, where: str) -> None:
        if self.times is not None and not (covered := self.covers(times)).all():
            raise InputError(
                f"{where}: time {times[covered.argmin()]:g} is outside the model's times, "
                f"{self.times[0]:g} to {self.times[-1]:g}. Leave it out, or train on runs that reach it."
            )

    def frame_weights(self, times: np.ndarray, order: int = 3) -> tuple[np.ndarray, np.ndarray]:
        """The frames that make up each time, and their weights."""
        return lagrange_weights(np.zeros(1) if self.times is None else self.times, times, order)


def within(knots: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Whether each time lies in the span of `knots`, give or take single-precision rounding."""
    slack = 1e-6 * (knots[-1] - knots[0] or abs(knots[0]))
    return (times >= knots[0] - slack) & (times <= knots[-1] + slack)


def lagrange_weights(knots: np.ndarray, times: np.ndarray, order: int = 3) -> tuple[np.ndarray, np.ndarray]:
    """Local polynomial interpolation, as indices and weights (time, order + 1).

    A time on a knot uses it alone.
    """
    count = min(order + 1, len(knots))
    pair, share = bracket(knots, times)
    times = np.where(share.max(-1) > 1 - 1e-4, knots[pair[np.arange(len(pair)), share.argmax(-1)]], times)
    first = np.clip(pair[:, 0] - (count - 1) // 2, 0, len(knots) - count)
    indices = first[:, None] + np.arange(count)
    nodes, weights = knots[indices], np.ones(indices.shape)
    for own in range(count):
        for other in set(range(count)) - {own}:
            weights[:, own] *= (times - nodes[:, other]) / (nodes[:, own] - nodes[:, other])
    return indices, weights
