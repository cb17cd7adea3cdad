"""The paper's minimiser: textbook Adam from the background."""

from dataclasses import dataclass

import torch
from torch import Tensor

from latentda.inference.methods.iteration import State, choose, cost_and_gradient, iterate
from latentda.inference.problem import Problem, Solution
from latentda.inference.settings import PlainAdam

MOMENTUM, MEMORY = 0.9, 0.999
PATIENCE = 10


@dataclass(frozen=True, eq=False)
class _State(State):
    """`estimate` is the best point so far, and `position` the current one."""

    position: Tensor
    mean: Tensor
    square: Tensor
    recent: Tensor  # (problem, PATIENCE): the latest costs


def plain_adam(problem: Problem, settings: PlainAdam) -> Solution:
    def advance(problem: Problem, state: _State, iteration: int) -> _State:
        cost, gradient = cost_and_gradient(problem, state.position)
        mean, square = (
            state.mean.lerp(gradient, 1 - MOMENTUM),
            state.square.lerp(gradient.square(), 1 - MEMORY),
        )
        size = (square / (1 - MEMORY ** (iteration + 1))).sqrt() + 1e-8
        step = settings.learning_rate * mean / (1 - MOMENTUM ** (iteration + 1)) / size
        recent, best = torch.cat([state.recent[:, 1:], cost[:, None]], 1), cost.minimum(state.cost)
        return _State(
            estimate=choose(cost < state.cost, state.position, state.estimate),
            cost=best,
            done=recent.amax(1) - recent.amin(1) < settings.tolerance * best,
            position=problem.background.clip(state.position - step),
            mean=mean,
            square=square,
            recent=recent,
        )

    start = problem.background.centre()
    cost, zeros = problem.cost(start[:, None])[:, 0], torch.zeros_like(start)
    state = _State(
        start, cost, cost < 0, start, zeros, zeros, cost.new_full((len(cost), PATIENCE), torch.inf)
    )
    return iterate(problem, state, advance, settings.iterations)
