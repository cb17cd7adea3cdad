"""Levenberg–Marquardt with bounds. One batched evaluation per iteration gives the cost and the Jacobian.

The damping follows Madsen, Nielsen and Tingleff, Methods for Non-Linear Least Squares Problems (2004).
"""

from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from latentda.inference.methods.bounds import newton_step
from latentda.inference.methods.settings import GaussNewton
from latentda.inference.methods.solver import Iteration, State, choose
from latentda.inference.problem import Linearisation, Problem

FIRST_DAMPING = 1e-6


@dataclass(frozen=True, eq=False)
class _State(State):
    gradient: Tensor
    curvature: Tensor
    damping: Tensor
    trial: Tensor
    promised: Tensor  # the fall in cost at the trial point, by the quadratic model


@dataclass(frozen=True)
class GaussNewtonSolver(Iteration[_State]):
    settings: GaussNewton
    describes_the_cost = True

    def most_steps(self, problem: Problem) -> int:
        return self.settings.iterations

    def init(self, problem: Problem, start: Tensor, random: Generator) -> _State:
        return self._plan(
            problem, start, problem.linearise(start), torch.full_like(start[:, 0], FIRST_DAMPING)
        )

    def step(self, problem: Problem, state: _State, index: int, random: Generator) -> _State:
        there = problem.linearise(state.trial)
        better, kept = there.cost < state.cost, (state.cost - there.cost) / state.promised
        # The damping relaxes smoothly as the quadratic model proves right.
        relaxed = state.damping * (1 - (2 * kept.clamp(0, 1) - 1) ** 3).clamp_min(0.1)
        if better.is_cpu and better.all():
            return self._plan(problem, state.trial, there, relaxed)
        raised = 5 * state.damping + 1e-4 * (state.damping > 1e-7) + 1e-7
        here = state.cost, state.gradient, state.curvature
        best = Linearisation(*(choose(better, new, old) for new, old in zip(there, here, strict=True)))
        at = choose(better, state.trial, state.estimate)
        return self._plan(problem, at, best, choose(better, relaxed, raised))

    def _plan(self, problem: Problem, at: Tensor, here: Linearisation, damping: Tensor) -> _State:
        cost, gradient, curvature = here
        # Marquardt's scaling by the diagonal makes the steps independent of the unknowns' units.
        damped = curvature + (damping[:, None] * curvature.diagonal(dim1=1, dim2=2)).diag_embed()
        step = newton_step(problem.prior, at, gradient, damped)
        promised = -(step * (2 * gradient + (curvature @ step[..., None])[..., 0])).sum(-1)
        done = promised.abs() < problem.negligible(cost, self.settings.tolerance)
        return _State(at, cost, done, gradient, curvature, damping, at + step, promised)
