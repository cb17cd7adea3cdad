"""What every surrogate is: a map from parameters and time to features, and a linear readout to frames."""

from typing import Any

import torch
from torch import Tensor, nn


class Readout(nn.Module):
    """Between scaled frames (..., value) and features of order one (..., feature).

    With `modes`, the features are coefficients of an orthonormal basis, scaled so that their mean square is
    that of the normalised frame. Without, they are the normalised frame itself.
    """

    mean: Tensor
    scale: Tensor
    basis: Tensor | None

    def __init__(self, size: int, modes: int | None) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))
        self.register_buffer("basis", None if modes is None else torch.zeros(size, modes))
        self.modes = modes
        self.gain = 1.0 if modes is None else (size / modes) ** 0.5

    def encode(self, frames: Tensor) -> Tensor:
        normalised = (frames - self.mean) / self.scale
        return normalised if self.basis is None else normalised @ self.basis / self.gain

    def forward(self, features: Tensor) -> Tensor:
        normalised = (
            features if self.basis is None else nn.functional.linear(features * self.gain, self.basis)
        )
        return torch.addcmul(self.mean, normalised, self.scale)


class Surrogate(nn.Module):
    """Subclasses implement `features`. `config` holds the JSON arguments that rebuild an empty one."""

    readout: Readout
    config: dict[str, Any]
    is_rough = False
    """Whether it is of little use without its correction."""

    def features(self, parameters: Tensor, times: Tensor) -> Tensor:
        """(case, time, feature) from unit `parameters` (case, parameter) and unit `times` (time,)."""
        raise NotImplementedError

    def forward(self, parameters: Tensor, times: Tensor) -> Tensor:
        """Frames (case, time, value), each output on its scale."""
        return self.readout(self.features(parameters, times))


def unit_times(frames: Tensor, count: int) -> Tensor:
    """Time as surrogates see it: the frame's rank in [0, 1], which evens out uneven steps."""
    return frames.double() / max(count - 1, 1)


def network_inputs(parameters: Tensor, times: Tensor) -> Tensor:
    """(case, time, parameter + 1), with the mean and variance of a standard normal if uniformly spread."""
    grid = (
        parameters[:, None].expand(-1, len(times), -1),
        times[None, :, None].expand(len(parameters), -1, -1),
    )
    return ((torch.cat(grid, -1) - 0.5) * 12**0.5).float()
