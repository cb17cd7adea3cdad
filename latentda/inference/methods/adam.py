"""Adam over the controls, in coordinates where the cost's curvature is the identity.

There the gradient's length is the distance to the minimum, which gives each problem its learning rate.
Every few steps the coordinates are renewed, and with them the set of controls that press on a bound.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from latentda.inference.methods.iteration import State, choose, cost_and_gradient, iterate
from latentda.inference.problem import Problem, Solution, restricted, solve_free
from latentda.inference.settings import Adam

STEPS_PER_WHITENING = 4
MOMENTUM, MEMORY = 0.1, 0.5
"""Short memories: the gradient has no noise to average, and whitening leaves no valleys to coast along."""


@dataclass(frozen=True, eq=False)
class _State(State):
    gradient: Tensor
    curvature: Tensor
    basis: Tensor  # (problem, control, control): from whitened steps to steps of the controls
    distance: Tensor  # (problem, 1): to the minimum, when the basis was made
    trust: Tensor  # (problem, 1): halved by each step that raises the cost
    mean: Tensor
    square: Tensor


def adam(problem: Problem, start: Tensor, settings: Adam) -> Solution:
    def judged(problem: Problem, state: _State) -> _State:
        free = problem.free(state.estimate, state.gradient)
        fall = (state.gradient * solve_free(state.curvature, state.gradient, free)).sum(-1)
        return replace(
            state, done=state.trust[:, 0] * fall < problem.negligible(state.cost, settings.tolerance)
        )

    def whitened(problem: Problem, at: Tensor, trust: Tensor) -> _State:
        cost, gradient, curvature = problem.linearise(at)
        free = problem.free(at, gradient)
        # A control may also be pressed outwards through its correlation with the others.
        free = free & problem.free(at, solve_free(curvature, gradient, free))
        root = torch.linalg.cholesky_ex(restricted(curvature, free)).L
        basis = torch.linalg.solve_triangular(root, free.to(root).diag_embed(), upper=False).mT
        distance = (gradient[:, None] @ basis).norm(dim=-1).clamp_min(1e-100)
        zeros = torch.zeros_like(at)
        return judged(
            problem, _State(at, cost, free[:, 0], gradient, curvature, basis, distance, trust, zeros, zeros)
        )

    def advance(problem: Problem, state: _State, iteration: int) -> _State:
        count = iteration % STEPS_PER_WHITENING + 1
        if count == 1 and iteration:
            state = whitened(problem, state.estimate, (2 * state.trust).clamp_max(1))
        slope = (state.gradient[:, None] @ state.basis)[:, 0]
        mean, square = state.mean.lerp(slope, 1 - MOMENTUM), state.square.lerp(slope.square(), 1 - MEMORY)
        # With Adam's epsilon at this size, a coordinate that is already right is not kicked away.
        size = (square / (1 - MEMORY**count)).sqrt() + 2 * state.distance
        step = -2.6 * state.trust * state.distance * mean / (1 - MOMENTUM**count) / size
        trial = problem.background.clip(state.estimate + (state.basis @ step[..., None])[..., 0])
        cost, gradient = cost_and_gradient(problem, trial)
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
        return judged(problem, state)

    return iterate(
        problem, whitened(problem, start, torch.ones_like(start[:, :1])), advance, settings.iterations
    )
