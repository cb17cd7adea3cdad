"""The loop that the minimisers share: each problem leaves the batch when it has converged."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from latentda.inference.batch import Batch
from latentda.inference.problem import Problem, Solution

GPU_STEPS_PER_CHECK = 4
"""Asking which problems are done waits for the device, which costs more than a few needless steps."""


@dataclass(frozen=True, eq=False)
class State(Batch):
    estimate: Tensor  # (problem, control)
    cost: Tensor  # (problem,)
    done: Tensor  # (problem,)


S = TypeVar("S", bound=State)


def iterate(problem: Problem, state: S, advance: Callable[[Problem, S, int], S], iterations: int) -> Solution:
    estimate, converged = state.estimate.clone(), state.done.clone()
    costs = state.cost.new_full((len(state), iterations + 1), torch.nan)
    rows = torch.arange(len(state), device=estimate.device)
    for iteration in range(iterations + 1):
        if iteration:
            state = advance(problem, state, iteration - 1)
        costs[rows, iteration] = state.cost
        may_ask = estimate.is_cpu or iteration % GPU_STEPS_PER_CHECK == 0
        if iteration == iterations or (may_ask and state.done.any()):
            estimate[rows], converged[rows] = state.estimate, state.done
            going = (~state.done).nonzero()[:, 0]
            if len(going) == 0:
                break
            rows, state, problem = rows[going], state[going], problem[going]
    return Solution(estimate, converged, costs)


def choose(condition: Tensor, new: Tensor, old: Tensor) -> Tensor:
    """Row by row."""
    return torch.where(condition.view(-1, *[1] * (new.ndim - 1)), new, old)


def cost_and_gradient(problem: Problem, controls: Tensor) -> tuple[Tensor, Tensor]:
    """J and half its gradient, Jᵀr, by backpropagation through the frozen surrogate."""
    with torch.enable_grad():
        controls = controls.detach().requires_grad_()
        cost = problem.cost(controls[:, None])[:, 0]
        return cost.detach(), torch.autograd.grad(cost.sum(), controls)[0] / 2
