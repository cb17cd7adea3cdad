"""The paper's minimiser: textbook Adam from the background."""

from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from latentda.inference.methods.settings import PlainAdam
from latentda.inference.methods.solver import Iteration, State, choose
from latentda.inference.problem import Problem

MOMENTUM, MEMORY = 0.9, 0.999
PATIENCE = 10


@dataclass(frozen=True, eq=False)
class _State(State):
    """`estimate` is the best point so far, and `position` the current one."""

    position: Tensor
    mean: Tensor
    square: Tensor
    recent: Tensor  # (problem, PATIENCE): the latest costs


@dataclass(frozen=True)
class PlainAdamSolver(Iteration[_State]):
    settings: PlainAdam
    starts_from_prior = True

    def most_steps(self, problem: Problem) -> int:
        return self.settings.iterations

    def init(self, problem: Problem, start: Tensor, random: Generator) -> _State:
        centre = problem.prior.centre()
        cost, zeros = problem.cost(centre[:, None])[:, 0], torch.zeros_like(centre)
        recent = cost.new_full((len(cost), PATIENCE), torch.inf)
        return _State(centre, cost, cost < 0, centre, zeros, zeros, recent)

    def step(self, problem: Problem, state: _State, index: int, random: Generator) -> _State:
        cost, gradient = problem.cost_and_gradient(state.position)
        mean = state.mean.lerp(gradient, 1 - MOMENTUM)
        square = state.square.lerp(gradient.square(), 1 - MEMORY)
        size = (square / (1 - MEMORY ** (index + 1))).sqrt() + 1e-8
        step = self.settings.learning_rate * mean / (1 - MOMENTUM ** (index + 1)) / size
        recent, best = torch.cat([state.recent[:, 1:], cost[:, None]], 1), cost.minimum(state.cost)
        return _State(
            estimate=choose(cost < state.cost, state.position, state.estimate),
            cost=best,
            done=recent.amax(1) - recent.amin(1) < self.settings.tolerance * best,
            position=problem.prior.clip(state.position - step),
            mean=mean,
            square=square,
            recent=recent,
        )
