"""The paper's encoder and decoder, for a grid of any size in one to three dimensions."""

import math
from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from latentda.surrogates.dense import perceptron

ENCODER_CHANNELS, DECODER_CHANNELS = (8, 16, 32), (32, 32, 16)


def _coarsest(shape: Sequence[int]) -> list[int]:
    return [math.ceil(length / 2 ** len(ENCODER_CHANNELS)) for length in shape]


class _ChannelsLast(nn.Module):
    """Changes only the order in memory, in which max-pooling on a CPU is far faster."""

    def forward(self, frames: Tensor) -> Tensor:
        return frames.movedim(1, -1).contiguous().movedim(-1, 1)


def max_pool_encoder(fields: int, shape: Sequence[int], width: int, latent_size: int) -> nn.Module:
    """From flat frames (frame, value) to codes (frame, latent)."""
    convolution = (nn.Conv1d, nn.Conv2d, nn.Conv3d)[len(shape) - 1]
    pool = (nn.MaxPool1d, nn.MaxPool2d, nn.MaxPool3d)[len(shape) - 1]
    layers: list[nn.Module] = [nn.Sequential(nn.Unflatten(1, (fields, *shape)), _ChannelsLast())]
    for inputs, outputs in pairwise((fields, *ENCODER_CHANNELS)):
        layers += [convolution(inputs, outputs, 3, padding=1), pool(2, ceil_mode=True), nn.SiLU()]
    dense = perceptron(ENCODER_CHANNELS[-1] * math.prod(_coarsest(shape)), width, latent_size)
    return nn.Sequential(*layers, nn.Flatten(), dense)


class TransposedDecoder(nn.Module):
    """From codes (frame, latent) to flat frames (frame, value)."""

    def __init__(self, fields: int, shape: Sequence[int], width: int, latent_size: int) -> None:
        super().__init__()
        transposed = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)[len(shape) - 1]
        coarse = (DECODER_CHANNELS[0], *_coarsest(shape))
        layers: list[nn.Module] = [perceptron(latent_size, width, math.prod(coarse)), nn.Unflatten(1, coarse)]
        for inputs, outputs in pairwise((*DECODER_CHANNELS, fields)):
            layers += [nn.SiLU(), transposed(inputs, outputs, 4, stride=2, padding=1)]
        self.layers = nn.Sequential(*layers)
        self.crop = (..., *(slice(length) for length in shape))

    def forward(self, codes: Tensor) -> Tensor:
        return self.layers(codes)[self.crop].flatten(1)
