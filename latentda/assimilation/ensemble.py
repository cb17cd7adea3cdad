"""The stochastic ensemble Kalman analysis, and the filter and smoother built from it."""

import torch
from torch import Tensor

from latentda.assimilation.problem import Problem, Solution
from latentda.assimilation.settings import ESMDA, EnKF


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
    anomalies = (misfit - mean).double()
    gram = anomalies @ anomalies.mT if count <= size else anomalies.mT @ anomalies
    diagonal = gram.diagonal(dim1=1, dim2=2)
    diagonal.add_(inflation * (count - 1) + 1e-13 * diagonal.sum(1, True))
    root = torch.linalg.cholesky_ex(gram).L
    if count <= size:
        gain = anomalies.mT @ torch.cholesky_solve(spread, root)
    else:
        gain = torch.cholesky_solve(anomalies.mT @ spread, root)
    # The perturbed observations matter only through the gain, so they are drawn in the controls' space.
    variances, directions = torch.linalg.eigh(inflation * gain.mT @ gain)
    normal = torch.randn(spread.shape[1:], generator=generator, dtype=torch.float64).to(spread)
    noise = (normal - normal.mean(0)) @ (directions * variances.clamp_min(0).sqrt()[:, None]) @ directions.mT
    return members - anomalies @ gain - mean.double() @ gain + noise


def _solution(members: Tensor, costs: list[Tensor]) -> Solution:
    return Solution(
        members.mean(1), members.isfinite().all(2).all(1), torch.stack(costs, 1).double(), members
    )
