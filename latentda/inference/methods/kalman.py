"""The stochastic ensemble Kalman analysis (Burgers, van Leeuwen and Evensen, Mon. Weather Rev. 126, 1998)."""

from abc import abstractmethod
from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from latentda.inference.methods.settings import Ensemble
from latentda.inference.methods.solver import Iteration, State
from latentda.inference.problem import Problem


@dataclass(frozen=True)
class EnsembleSolver(Iteration[State]):
    """Members drawn from the prior, and a fixed number of analyses. The cost is that before each."""

    settings: Ensemble
    starts_from_prior = True

    @property
    def points_at_once(self) -> int:
        return self.settings.members

    @abstractmethod
    def evidence(self, problem: Problem, misfit: Tensor, index: int) -> tuple[Tensor, float]:
        """The entries of the `misfit` that one analysis takes, and the factor on their R."""

    def init(self, problem: Problem, start: Tensor, random: Generator) -> State:
        members, cost = problem.prior.draw(self.settings.members, random), start[:, 0] * torch.nan
        return State(members.mean(1), cost, cost < 0, samples=members)

    def step(self, problem: Problem, state: State, index: int, random: Generator) -> State:
        assert state.samples is not None
        misfit = problem.misfit(state.samples)
        cost = torch.linalg.vector_norm(misfit, dim=-1).square().mean(1).double()
        members = problem.prior.clip(analysis(state.samples, *self.evidence(problem, misfit, index), random))
        done = members.isfinite().all(2).all(1) & (index + 1 == self.most_steps(problem))
        return State(members.mean(1), cost, done, samples=members)


def analysis(members: Tensor, misfit: Tensor, inflation: float, generator: torch.Generator) -> Tensor:
    """Update `members` (problem, member, control) from their whitened H(c) − y, each against its own noise.

    P_yy is never formed: the system solved is the smaller of members × members and values × values.
    """
    count, size = misfit.shape[1:]
    spread, mean = members - members.mean(1, True), misfit.mean(1, True)
    anomalies, ridge = misfit - mean, inflation * (count - 1)
    # Single precision halves the work, and serves while its rounding is lost in the ridge.
    if count > size or torch.linalg.vector_norm(anomalies, dim=(1, 2)).max() ** 2 > 1e5 * ridge:
        anomalies, mean = anomalies.double(), mean.double()
    if count <= size:
        gram = (anomalies @ anomalies.mT).double()
        weights = _solve_ridged(gram, ridge, spread)
        moves = (gram + (mean @ anomalies.mT).double()) @ weights
        gain_squared = weights.mT @ gram @ weights
    else:
        gain = _solve_ridged(anomalies.mT @ anomalies, ridge, anomalies.mT @ spread)
        moves, gain_squared = (anomalies + mean) @ gain, gain.mT @ gain
    # The perturbed observations matter only through the gain, so they are drawn in the controls' space.
    variances, directions = torch.linalg.eigh(inflation * gain_squared)
    normal = torch.randn(spread.shape[1:], generator=generator, dtype=torch.float64).to(spread)
    noise = (normal - normal.mean(0)) @ (directions * variances.clamp_min(0).sqrt()[:, None]) @ directions.mT
    return members - moves + noise


def _solve_ridged(gram: Tensor, ridge: float, right: Tensor) -> Tensor:
    diagonal = gram.diagonal(dim1=1, dim2=2)
    added = (ridge + 1e-13 * diagonal.sum(1, True)).expand_as(diagonal).diag_embed()
    return torch.cholesky_solve(right, torch.linalg.cholesky_ex(gram + added).L)
