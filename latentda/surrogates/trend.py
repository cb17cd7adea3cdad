"""A quadratic trend in the parameters, for each feature of each frame. The correction does the rest."""

import torch
from torch import Tensor

from latentda.surrogates.surrogate import Readout, Surrogate

MOST_CROSSED = 24
"""With more parameters, products of two would outnumber any likely set of runs, so only squares are kept."""


class TrendSurrogate(Surrogate):
    weights: Tensor  # (frame, term, mode)
    is_rough = True

    def __init__(self, parameters: int, frames: int, modes: int, size: int) -> None:
        super().__init__()
        self.config = {"parameters": parameters, "frames": frames, "modes": modes, "size": size}
        self.readout = Readout(size, modes)
        count = terms(torch.zeros(1, parameters)).shape[1]
        self.register_buffer("weights", torch.zeros(frames, count, modes))

    def features(self, parameters: Tensor, times: Tensor) -> Tensor:
        frames = (times * (len(self.weights) - 1)).round().long()
        return (terms(parameters).float() @ self.weights[frames]).transpose(0, 1)


def terms(unit: Tensor) -> Tensor:
    """(case, term): 1, then the linear and the quadratic terms of parameters centred on their range."""
    centred, count = 2 * unit - 1, unit.shape[1]
    quadratic = centred.square()
    if count <= MOST_CROSSED:
        first, second = torch.triu_indices(count, count, device=unit.device)
        quadratic = centred[:, first] * centred[:, second]
    return torch.cat([torch.ones_like(centred[:, :1]), centred, quadratic], 1)
