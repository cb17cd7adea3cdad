"""The ensemble Kalman filter (Evensen, J. Geophys. Res. 99, 1994): an analysis for each time in turn.

Whitened misfits are independent, so taking them in groups is exact on a linear model even where errors are
correlated in time.
"""

import torch
from torch import Tensor

from latentda.inference.methods.kalman import EnsembleSolver
from latentda.inference.problem import Problem


class EnKFSolver(EnsembleSolver):
    def most_steps(self, problem: Problem) -> int:
        return 1 + max(int(term.time_rank.max()) for term in problem.terms)

    def evidence(self, problem: Problem, misfit: Tensor, index: int) -> tuple[Tensor, float]:
        return misfit[..., torch.cat([term.entry_ranks() for term in problem.terms]) == index], 1.0
