"""Adam (Kingma and Ba, arXiv:1412.6980) in coordinates where the cost's curvature is the identity.

There the gradient's length is the distance to the minimum, which gives each problem its learning rate.
Every few steps the coordinates are renewed, and with them the set of unknowns that press on a bound.
"""

from dataclasses import dataclass, replace

import torch
from torch import Generator, Tensor

from latentda.inference.methods.bounds import is_free, restricted, solve_free
from latentda.inference.methods.settings import Adam
from latentda.inference.methods.solver import Iteration, State, choose
from latentda.inference.problem import Problem

STEPS_PER_WHITENING = 4
MOMENTUM, MEMORY = 0.1, 0.5
"""Short memories: the gradient has no noise to average, and whitening leaves no valleys to coast along."""
RATE, EPSILON = 2.6, 2.0
"""Both as multiples of the distance to the minimum. So large an epsilon spares a coordinate that is right."""


@dataclass(frozen=True, eq=False)
class _State(State):
    gradient: Tensor
    curvature: Tensor
    basis: Tensor  # (problem, unknown, unknown): from whitened steps to steps of the unknowns
    distance: Tensor  # (problem, 1): to the minimum, when the basis was made
    trust: Tensor  # (problem, 1): halved by each step that raises the cost
    mean: Tensor
    square: Tensor


@dataclass(frozen=True)
class AdamSolver(Iteration[_State]):
    settings: Adam
    describes_the_cost = True

    def most_steps(self, problem: Problem) -> int:
        return self.settings.iterations

    def init(self, problem: Problem, start: Tensor, random: Generator) -> _State:
        return self._whitened(problem, start, torch.ones_like(start[:, :1]))

    def step(self, problem: Problem, state: _State, index: int, random: Generator) -> _State:
        count = index % STEPS_PER_WHITENING + 1
        if count == 1 and index:
            state = self._whitened(problem, state.estimate, (2 * state.trust).clamp_max(1))
        slope = (state.gradient[:, None] @ state.basis)[:, 0]
        mean, square = state.mean.lerp(slope, 1 - MOMENTUM), state.square.lerp(slope.square(), 1 - MEMORY)
        size = (square / (1 - MEMORY**count)).sqrt() + EPSILON * state.distance
        step = -RATE * state.trust * state.distance * mean / (1 - MOMENTUM**count) / size
        trial = problem.prior.clip(state.estimate + (state.basis @ step[..., None])[..., 0])
        cost, gradient = problem.cost_and_gradient(trial)
        better = cost < state.cost
        state = replace(
            state,
            estimate=choose(better, trial, state.estimate),
            cost=choose(better, cost, state.cost),
            gradient=choose(better, gradient, state.gradient),
            trust=choose(better, state.trust, state.trust / 2),
            mean=mean,
            square=square,
        )
        return self._judged(problem, state)

    def _whitened(self, problem: Problem, at: Tensor, trust: Tensor) -> _State:
        cost, gradient, curvature = problem.linearise(at)
        free = is_free(problem.prior, at, gradient)
        # An unknown may also be pressed outwards through its correlation with the others.
        free = free & is_free(problem.prior, at, solve_free(curvature, gradient, free))
        root = torch.linalg.cholesky_ex(restricted(curvature, free)).L
        basis = torch.linalg.solve_triangular(root, free.to(root).diag_embed(), upper=False).mT
        distance = (gradient[:, None] @ basis).norm(dim=-1).clamp_min(1e-100)
        zeros = torch.zeros_like(at)
        state = _State(at, cost, free[:, 0], gradient, curvature, basis, distance, trust, zeros, zeros)
        return self._judged(problem, state)

    def _judged(self, problem: Problem, state: _State) -> _State:
        free = is_free(problem.prior, state.estimate, state.gradient)
        fall = (state.gradient * solve_free(state.curvature, state.gradient, free)).sum(-1)
        negligible = problem.negligible(state.cost, self.settings.tolerance)
        return replace(state, done=state.trust[:, 0] * fall < negligible)
