"""The ensemble smoother with multiple data assimilation (Emerick and Reynolds, Comput. Geosci. 55, 2013).

It takes all times at once, several times over, with R inflated so that the data count once in all.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from latentda.inference.methods.kalman import EnsembleSolver
from latentda.inference.methods.settings import ESMDA
from latentda.inference.problem import Problem


@dataclass(frozen=True)
class ESMDASolver(EnsembleSolver):
    settings: ESMDA

    def most_steps(self, problem: Problem) -> int:
        return self.settings.iterations

    def evidence(self, problem: Problem, misfit: Tensor, index: int) -> tuple[Tensor, float]:
        return misfit, float(inflation_factors(self.settings.iterations)[index])


def inflation_factors(count: int) -> Tensor:
    """Their inverses sum to one. The first steps are weak, while the members see a model far from linear."""
    weights = 4.0 ** torch.arange(count, dtype=torch.float64)
    return weights.sum() / weights
