"""The observation error covariance R of each problem, used only through whitening."""

from dataclasses import dataclass

import torch
from torch import Tensor

from latentda.inference.batch import Batch


@dataclass(frozen=True, eq=False)
class Diagonal(Batch):
    """An infinite variance is a gap: its scale is zero, so it drops out of everything."""

    scale: Tensor  # (problem, value): 1 / standard deviation

    def whiten(self, residual: Tensor) -> Tensor:
        """For residuals r (problem, point, value), vectors of squared length rᵀR⁻¹r. It overwrites r."""
        return residual.mul_(self.scale[:, None])


@dataclass(frozen=True, eq=False)
class LowRank(Diagonal):
    """Diagonal plus SᵀS, in memory and time linear in the number of values."""

    samples: Tensor  # (problem, rank, value): S, scaled
    root: Tensor  # (problem, rank, rank): the Cholesky factor of I + SSᵀ

    def whiten(self, residual: Tensor) -> Tensor:
        # rᵀR⁻¹r = min over b of ‖r − Sᵀb‖² + ‖b‖². Unlike Woodbury's identity, this subtracts no large
        # squares.
        scaled = super().whiten(residual)
        amounts = torch.cholesky_solve(self.samples @ scaled.mT, self.root).mT
        return torch.cat([torch.baddbmm(scaled, amounts, self.samples, alpha=-1), amounts], -1)


@dataclass(frozen=True, eq=False)
class Dense(Diagonal):
    root: Tensor  # (problem, value, value): the Cholesky factor of R, scaled

    def whiten(self, residual: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self.root, super().whiten(residual).mT, upper=False).mT


def error_covariance(
    noise: Tensor, independent: Tensor, samples: Tensor | None = None, correlation: Tensor | None = None
) -> Diagonal:
    """R = noise variances with their `correlation` + further `independent` variances + samplesᵀ samples."""
    scale = (noise + independent).rsqrt()
    scaled = None if samples is None else samples * scale[:, None]
    if correlation is None and scaled is None:
        return Diagonal(scale)
    if correlation is None and scaled is not None and scaled.shape[1] < scaled.shape[2]:
        return LowRank(scale, scaled, _root_plus_identity(scaled @ scaled.mT))
    matrix = torch.zeros((), device=scale.device) if scaled is None else scaled.mT @ scaled
    if correlation is not None:
        share = (noise.sqrt() * scale).nan_to_num(0)
        between = correlation - torch.eye(len(correlation), device=scale.device)
        matrix = matrix + share[:, :, None] * between * share[:, None]
    return Dense(scale, _root_plus_identity(matrix))


def _root_plus_identity(matrix: Tensor) -> Tensor:
    matrix.diagonal(dim1=-2, dim2=-1).add_(1)
    return torch.linalg.cholesky(matrix)
