"""Differential-evolution Markov chain Monte Carlo (ter Braak, Stat. Comput. 16, 2006), batched.

A walker proposes to move by a multiple of the difference between two others, which follows a curved or
skewed posterior without tuning. Each step of the method is a chain twice as long as the last, and only the
latest is kept, so about half of all sweeps are burn-in.
"""

from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from latentda.inference.laplace import SAMPLES, laplace_samples
from latentda.inference.methods.settings import MCMC
from latentda.inference.methods.solver import Iteration, State
from latentda.inference.problem import Problem

FIRST_SWEEPS = 160
AUTOCORRELATION_TIMES = 30
KEPT = 4 * SAMPLES
BEST_STRIDE = 2.38
"""Over √(2 × unknowns), it is the best multiple for a Gaussian."""
STRIDE_SPREAD = 0.3
"""Strides are log-normal about the best, with this deviation, so that no lattice of points is favoured."""


@dataclass(frozen=True, eq=False)
class _State(State):
    walkers: Tensor  # (problem, walker, unknown)
    walker_costs: Tensor  # (problem, walker)


@dataclass(frozen=True)
class MCMCSolver(Iteration[_State]):
    settings: MCMC
    describes_the_cost = True

    @property
    def points_at_once(self) -> int:
        return self.settings.walkers

    def most_steps(self, problem: Problem) -> int:
        return max((self.settings.iterations // FIRST_SWEEPS + 1).bit_length() - 1, 1)

    def init(self, problem: Problem, start: Tensor, random: Generator) -> _State:
        """Walkers start from the Gaussian approximation around `start`."""
        count = min(max(self.settings.walkers, 4 * start.shape[1], 4), SAMPLES)
        samples = laplace_samples(problem.prior, start, *problem.linearise(start)[1:])
        walkers = samples[:, torch.randperm(SAMPLES, generator=random)[:count]]
        # Resampling repeats some points, and two equal walkers propose no move.
        walkers = walkers.lerp(walkers.roll(1, 1), 0.1 * torch.rand(count, 1, generator=random).to(walkers))
        costs, kept = problem.cost(walkers), samples.repeat(1, KEPT // SAMPLES, 1)
        return _State(start, costs.mean(1), costs[:, 0] < 0, walkers, costs, samples=kept)

    def step(self, problem: Problem, state: _State, index: int, random: Generator) -> _State:
        sweeps = min(FIRST_SWEEPS * 2**index, self.settings.iterations)
        walkers, costs = state.walkers.clone(), state.walker_costs.clone()
        every, total, chain = max(sweeps * walkers.shape[1] // KEPT, 1), torch.zeros_like(walkers), []
        for sweep in range(sweeps):
            halves = torch.randperm(walkers.shape[1], generator=random).to(walkers.device).chunk(2)
            for moving, others in (halves, halves[::-1]):
                walkers[:, moving], costs[:, moving] = _move(
                    problem, walkers[:, moving], costs[:, moving], walkers[:, others], random
                )
            total += walkers
            if sweep % every == 0:
                chain.append(walkers.clone())
        visited = torch.cat(chain, 1)
        samples = visited[:, torch.linspace(0, visited.shape[1] - 1, KEPT).long()]
        # A walker's mean has the posterior's variance over the number of independent draws in its chain.
        draws = samples.var(1) / (total / sweeps).var(1)
        done = draws.mean(1) > AUTOCORRELATION_TIMES
        done &= draws.amin(1) > AUTOCORRELATION_TIMES / 2
        return _State(samples.median(1).values, costs.mean(1), done, walkers, costs, samples=samples)


def _move(
    problem: Problem, walkers: Tensor, costs: Tensor, others: Tensor, random: Generator
) -> tuple[Tensor, Tensor]:
    """One Metropolis step of each walker. Problems share their draws, so none depends on its batch."""
    count, size = walkers.shape[1:]
    first = torch.randint(others.shape[1], (count,), generator=random)
    second = (first + torch.randint(1, others.shape[1], (count,), generator=random)) % others.shape[1]
    stride = BEST_STRIDE / (2 * size) ** 0.5 * (STRIDE_SPREAD * torch.randn(count, 1, generator=random)).exp()
    proposed = walkers + stride.to(walkers) * (others[:, first] - others[:, second])
    inside = problem.prior.clip(proposed)
    new_costs = problem.cost(inside)
    threshold = -2 * torch.rand(count, generator=random).log().to(costs)
    accepted = (inside == proposed).all(-1) & (new_costs - costs < threshold)
    return torch.where(accepted[..., None], proposed, walkers), torch.where(accepted, new_costs, costs)
