"""The latent surrogate: an autoencoder, and a regressor from parameters and time to its code."""

import math

from torch import Tensor, nn

from latentda.surrogates.convolutional import TransposedDecoder, max_pool_encoder
from latentda.surrogates.dense import MixingRegressor, ResidualNetwork, perceptron
from latentda.surrogates.surrogate import Readout, Surrogate, network_inputs


class LatentSurrogate(Surrogate):
    """Dense networks on `modes` POD coefficients or, without `modes`, the paper's convolutional ones."""

    def __init__(
        self,
        parameters: int,
        fields: int,
        shape: list[int],
        modes: int | None,
        width: int,
        latent_size: int,
        named: int = 0,
    ) -> None:
        super().__init__()
        self.config = {
            "parameters": parameters,
            "fields": fields,
            "shape": shape,
            "modes": modes,
            "width": width,
            "latent_size": latent_size,
            "named": named,
        }
        self.readout = Readout(fields * math.prod(shape) + named, modes)
        self.encoder: nn.Module
        self.decoder: nn.Module
        self.regressor: nn.Module
        if modes is None:
            self.encoder = max_pool_encoder(fields, shape, width, latent_size)
            self.decoder = TransposedDecoder(fields, shape, width, latent_size)
            self.regressor = perceptron(parameters + 1, width, width, width, latent_size)
        else:
            self.encoder = perceptron(modes, width, latent_size)
            self.decoder = ResidualNetwork(latent_size, width, 1, modes)
            self.regressor = MixingRegressor(parameters, width, 3, latent_size)

    def features(self, parameters: Tensor, times: Tensor) -> Tensor:
        inputs = network_inputs(parameters, times)
        return self.decoder(self.regressor(inputs.flatten(0, 1))).unflatten(0, inputs.shape[:2])

    def encode(self, frames: Tensor) -> Tensor:
        """Codes (frame, latent) of scaled frames (frame, value)."""
        return self.encoder(self.readout.encode(frames))
