"""Fully connected networks. On POD coefficients they serve any grid or mesh."""

from itertools import pairwise

import torch
from torch import Tensor, nn


def perceptron(*sizes: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(sizes):
        layers += [nn.Linear(inputs, outputs), nn.SiLU()]
    return nn.Sequential(*layers[:-1])


class ResidualNetwork(nn.Module):
    def __init__(self, inputs: int, width: int, depth: int, outputs: int) -> None:
        super().__init__()
        self.first = nn.Linear(inputs, width)
        self.blocks = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
        self.last = nn.Linear(width, outputs)

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = nn.functional.silu(self.first(inputs))
        for block in self.blocks:
            hidden = hidden + nn.functional.silu(block(nn.functional.layer_norm(hidden, hidden.shape[-1:])))
        return self.last(hidden)


class MixingRegressor(nn.Module):
    """Mixes the parameters linearly before a residual network; the last input, time, passes unmixed.

    Flows often depend on a few combinations of their parameters. A penalty on `rank` lets the mix find them,
    which keeps the network from telling runs apart by a direction that does not matter.
    """

    def __init__(self, parameters: int, width: int, depth: int, outputs: int) -> None:
        super().__init__()
        self.mix = nn.Parameter(torch.eye(parameters))
        self.network = ResidualNetwork(parameters + 1, width, depth, outputs)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network(torch.cat([inputs[..., :-1] @ self.mix, inputs[..., -1:]], -1))

    def rank(self) -> Tensor:
        """The nuclear norm of the first layer, the convex stand-in for its rank."""
        return torch.linalg.svdvals((self.network.first.weight[:, :-1] @ self.mix.T).float()).sum()
