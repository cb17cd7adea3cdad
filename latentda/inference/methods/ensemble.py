"""The stochastic ensemble Kalman analysis, and the filter and smoother built from it."""

import torch
from torch import Tensor

from latentda.inference.problem import Problem, Solution
from latentda.inference.settings import ESMDA, EnKF


def enkf(problem: Problem, settings: EnKF, generator: torch.Generator) -> Solution:
    """Each time's analysis is the next time's background.

    Whitened misfits are independent, so taking them in groups is exact on a linear model even where
    errors are correlated in time. The entries that describe that correlation go with the last group.
    """
    members, costs = problem.background.draw(settings.members, generator), []
    for rank in problem.time_rank.unique():
        misfit = problem.misfit(members)
        ranks = torch.cat(
            [problem.time_rank, problem.time_rank.max().expand(misfit.shape[-1] - len(problem.time_rank))]
        )
        costs.append(misfit.square().sum(-1).mean(1))
        members = problem.background.clip(analysis(members, misfit[..., ranks == rank], 1.0, generator))
    return _solution(members, costs)


def esmda(problem: Problem, settings: ESMDA, generator: torch.Generator) -> Solution:
    """All times at once, several times over, with R inflated so that the data counts once in all."""
    members, costs = problem.background.draw(settings.members, generator), []
    for inflation in inflation_factors(settings.iterations).tolist():
        misfit = problem.misfit(members)
        costs.append(torch.linalg.vector_norm(misfit, dim=-1).square().mean(1))
        members = problem.background.clip(analysis(members, misfit, inflation, generator))
    return _solution(members, costs)


def inflation_factors(count: int) -> Tensor:
    """Their inverses sum to one.

    The first steps are weak, while the model is far from linear across the members.
    """
    weights = 4.0 ** torch.arange(count, dtype=torch.float64)
    return weights.sum() / weights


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


def _solution(members: Tensor, costs: list[Tensor]) -> Solution:
    return Solution(
        members.mean(1), members.isfinite().all(2).all(1), torch.stack(costs, 1).double(), members
    )
