"""The error covariance R of each experiment, used only through whitening."""

from dataclasses import dataclass

import torch
from torch import Tensor

from latentda.core.batch import Batch


@dataclass(frozen=True, eq=False)
class Covariance(Batch):
    """An infinite variance is a gap: its scale is zero, so it drops out of everything."""

    scale: Tensor  # (row, value): 1 / the standard deviation of all but SᵀS

    @property
    def added_entries(self) -> int:
        """How much longer a whitened residual is than the values."""
        return 0

    def whiten(self, residual: Tensor) -> Tensor:
        """For residuals r (row, point, value), vectors of squared length rᵀR⁻¹r. It overwrites r."""
        return self._decorrelate(residual.mul_(self.scale[:, None]))

    def _decorrelate(self, scaled: Tensor) -> Tensor:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Diagonal(Covariance):
    def _decorrelate(self, scaled: Tensor) -> Tensor:
        return scaled


@dataclass(frozen=True, eq=False)
class LowRank(Covariance):
    """Diagonal plus SᵀS, in memory and time linear in the number of values."""

    samples: Tensor  # (row, rank, value): S, scaled
    root: Tensor  # (row, rank, rank): the Cholesky factor of I + SSᵀ

    @property
    def added_entries(self) -> int:
        return self.samples.shape[1]

    def _decorrelate(self, scaled: Tensor) -> Tensor:
        # rᵀR⁻¹r = min over b of ‖r − Sᵀb‖² + ‖b‖². Unlike Woodbury's identity, this subtracts no large
        # squares.
        amounts = torch.cholesky_solve(self.samples @ scaled.mT, self.root).mT
        return torch.cat([torch.baddbmm(scaled, amounts, self.samples, alpha=-1), amounts], -1)


@dataclass(frozen=True, eq=False)
class Dense(Covariance):
    root: Tensor  # (row, value, value): the Cholesky factor of R, scaled

    def _decorrelate(self, scaled: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self.root, scaled.mT, upper=False).mT


def error_covariance(
    noise: Tensor, independent: Tensor, samples: Tensor, correlation: Tensor | None = None
) -> Covariance:
    """R = noise variances with their `correlation` + further `independent` variances + samplesᵀ samples."""
    scale = (noise + independent).rsqrt()
    scaled, (rank, size) = samples * scale[:, None], samples.shape[1:]
    if correlation is None and rank == 0:
        return Diagonal(scale)
    if correlation is None and rank < size:
        return LowRank(scale, scaled, _root_plus_identity(scaled @ scaled.mT))
    matrix = scaled.mT @ scaled
    if correlation is not None:
        share = (noise.sqrt() * scale).nan_to_num(0)
        between = correlation - torch.eye(size, device=scale.device)
        matrix += share[:, :, None] * between * share[:, None]
    return Dense(scale, _root_plus_identity(matrix))


def _root_plus_identity(matrix: Tensor) -> Tensor:
    matrix.diagonal(dim1=-2, dim2=-1).add_(1)
    return torch.linalg.cholesky(matrix)
