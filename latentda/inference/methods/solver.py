"""What a method is, `init` and `step` on fixed shapes, and the one loop that drives them all."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeAlias, TypeVar

import torch
from torch import Generator, Tensor

from latentda.core.batch import Batch
from latentda.inference.problem import Problem, Solution

GPU_STEPS_PER_CHECK = 4
"""Asking which problems are done waits for the device, which costs more than a few needless steps."""


@dataclass(frozen=True, eq=False)
class State(Batch):
    estimate: Tensor  # (problem, unknown)
    cost: Tensor  # (problem,)
    done: Tensor  # (problem,)
    samples: Tensor | None = field(default=None, kw_only=True)  # (problem, sample, unknown)


S = TypeVar("S", bound=State)


class Iteration(ABC, Generic[S]):
    starts_from_prior: ClassVar[bool] = False
    """Whether `init` ignores its start."""
    describes_the_cost: ClassVar[bool] = False
    """Whether it converges to the cost's own minimum or posterior, so that a quicker method can stand in."""

    @property
    def points_at_once(self) -> int:
        """How many points of each problem a step evaluates."""
        return 1

    @abstractmethod
    def most_steps(self, problem: Problem) -> int: ...

    @abstractmethod
    def init(self, problem: Problem, start: Tensor, random: Generator) -> S: ...

    @abstractmethod
    def step(self, problem: Problem, state: S, index: int, random: Generator) -> S: ...


Solver: TypeAlias = Iteration[Any]


def solve(problem: Problem, start: Tensor, solver: Solver, seed: int = 0) -> Solution:
    """Each problem leaves the batch when it is done."""
    random, steps = Generator().manual_seed(seed), solver.most_steps(problem)
    state = solver.init(problem, start, random)
    estimate, converged = state.estimate.clone(), state.done.clone()
    samples = None if state.samples is None else torch.empty_like(state.samples)
    costs = state.cost.new_full((len(state), steps + 1), torch.nan)
    rows = torch.arange(len(state), device=estimate.device)
    for taken in range(steps + 1):
        if taken:
            state = solver.step(problem, state, taken - 1, random)
        costs[rows, taken] = state.cost
        may_ask = estimate.is_cpu or taken % GPU_STEPS_PER_CHECK == 0
        if taken == steps or (may_ask and state.done.any()):
            estimate[rows], converged[rows] = state.estimate, state.done
            if samples is not None:
                samples[rows] = state.samples
            going = (~state.done).nonzero()[:, 0]
            if len(going) == 0:
                break
            rows, state, problem = rows[going], state[going], problem[going]
    return Solution(estimate, converged, costs, samples)


def choose(condition: Tensor, new: Tensor, old: Tensor) -> Tensor:
    """Row by row."""
    return torch.where(condition.view(-1, *[1] * (new.ndim - 1)), new, old)
