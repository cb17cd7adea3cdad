"""What a model predicts: which outputs, where and when."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch

from latentda.core.domain import Domain
from latentda.core.errors import InputError
from latentda.core.scales import Scales
from latentda.core.times import lagrange_weights, within


@dataclass(frozen=True, eq=False)
class OutputLayout:
    """A frame is one time of one run as `size` values: each field's points, then the series and numbers."""

    fields: tuple[str, ...]
    domain: Domain
    times: np.ndarray | None
    """The ascending times of the frames, or None if steady."""
    spread: np.ndarray
    """(output,): how much each output varies, as a standard deviation in its own units."""
    solid: np.ndarray
    """(field, point): true where no run has a value."""
    scales: Scales
    """Surrogates and stored runs hold each output on its scale."""
    units: Mapping[str, str] = field(default_factory=dict)
    series: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()
    number_frame: int = 0
    """Every frame repeats the numbers. They are read from this one, which most runs have."""
    log_time: bool = False
    """Whether to interpolate between frames in the logarithm of time."""

    @property
    def named(self) -> tuple[str, ...]:
        return self.series + self.numbers

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        return self.fields + self.named

    @cached_property
    def sizes(self) -> np.ndarray:
        """(output,): how many of a frame's values are each output's."""
        return np.repeat([len(self.domain.points), 1], [len(self.fields), len(self.named)])

    @cached_property
    def starts(self) -> np.ndarray:
        """(output,): where in a frame each output begins."""
        return self.sizes.cumsum() - self.sizes

    @property
    def size(self) -> int:
        return self.solid.size + len(self.named)

    @cached_property
    def output_of_value(self) -> torch.Tensor:
        return torch.from_numpy(np.arange(len(self.sizes)).repeat(self.sizes))

    @cached_property
    def value_scales(self) -> Scales:
        """The scale of each value of a frame."""
        return self.scales[self.output_of_value]

    def is_field(self, outputs: np.ndarray | int) -> np.ndarray:
        return np.asarray(outputs) < len(self.fields)

    def is_number(self, outputs: np.ndarray | int) -> np.ndarray:
        return np.asarray(outputs) >= len(self.fields) + len(self.series)

    def fields_of(self, frames: np.ndarray) -> np.ndarray:
        """Frames (..., value) as (..., field, point), with NaN in solid cells."""
        fields = frames[..., : self.solid.size].reshape(*frames.shape[:-1], *self.solid.shape)
        return np.where(self.solid, np.float32(np.nan), fields.astype("f4", copy=False))

    def named_of(self, frames: np.ndarray) -> np.ndarray:
        """Frames (..., value) as (..., series and then number)."""
        return frames[..., self.solid.size :].astype(float)

    @property
    def frame_times(self) -> np.ndarray:
        """A steady model has one frame, at time 0."""
        return np.zeros(1) if self.times is None else self.times

    @property
    def frame_count(self) -> int:
        return len(self.frame_times)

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
        return lagrange_weights(self.frame_times, times, order, self.log_time)
