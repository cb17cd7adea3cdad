"""POD-GPR: the posterior mean of Gaussian processes on POD coefficients, as plain differentiable torch."""

import torch
from torch import Tensor

from latentda.surrogates.surrogate import Readout, Surrogate


def band_sizes(modes: int) -> list[int]:
    """Modes share a kernel in bands of 1, 1, 2, 4, 8...: a high mode is much like the next."""
    edges = [0, *(2**power for power in range((modes - 1).bit_length())), modes]
    return torch.tensor(edges).diff().tolist()


class PodGprSurrogate(Surrogate):
    """Defined at the training frames, whose time kernel is already multiplied into `weights`."""

    runs: Tensor  # (run, parameter), in unit coordinates
    lengthscales: Tensor  # (band, parameter)
    weights: Tensor  # (frame, run, mode)
    offset: Tensor  # (frame, mode)

    def __init__(self, parameters: int, runs: int, frames: int, modes: int, size: int) -> None:
        super().__init__()
        self.config = {"parameters": parameters, "runs": runs, "frames": frames, "modes": modes, "size": size}
        self.readout = Readout(size, modes)
        self.bands = band_sizes(modes)
        shapes = {
            "runs": (runs, parameters),
            "lengthscales": (len(self.bands), parameters),
            "weights": (frames, runs, modes),
            "offset": (frames, modes),
        }
        for name, shape in shapes.items():
            # A smooth kernel's weights are large and cancel, which single precision would not survive.
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))

    def features(self, parameters: Tensor, times: Tensor) -> Tensor:
        frames = (times * (len(self.offset) - 1)).round().long()
        squared = (parameters[:, None] - self.runs).square() @ self.lengthscales.T**-2
        distance = (5 * squared).clamp_min(1e-30).sqrt().movedim(-1, 0)
        matern = (1 + distance + distance.square() / 3) * torch.exp(-distance)  # (band, case, run)
        bands = zip(matern, self.weights[frames].split(self.bands, -1), strict=True)
        parts = [torch.einsum("cr,trm->ctm", similarity, weights) for similarity, weights in bands]
        return (torch.cat(parts, -1) + self.offset[frames]).float()
