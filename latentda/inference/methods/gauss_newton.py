"""Levenberg–Marquardt with bounds. One batched evaluation per iteration gives the cost and the Jacobian."""

from dataclasses import dataclass

import torch
from torch import Tensor

from latentda.inference.methods.iteration import State, choose, iterate
from latentda.inference.problem import Problem, Solution, predicted_fall
from latentda.inference.settings import GaussNewton


@dataclass(frozen=True, eq=False)
class _State(State):
    gradient: Tensor
    curvature: Tensor
    damping: Tensor
    trial: Tensor
    promised: Tensor


def gauss_newton(problem: Problem, start: Tensor, settings: GaussNewton) -> Solution:
    def plan(
        problem: Problem, at: Tensor, cost: Tensor, gradient: Tensor, curvature: Tensor, damping: Tensor
    ) -> _State:
        # Marquardt's scaling by the diagonal makes the steps independent of the controls' units.
        damped = curvature + (damping[:, None] * curvature.diagonal(dim1=1, dim2=2)).diag_embed()
        step = problem.newton_step(at, gradient, damped)
        promised = predicted_fall(step, gradient, curvature)
        done = promised.abs() < problem.negligible(cost, settings.tolerance)
        return _State(at, cost, done, gradient, curvature, damping, at + step, promised)

    def advance(problem: Problem, state: _State, _: int) -> _State:
        cost, gradient, curvature = problem.linearise(state.trial)
        better = cost < state.cost
        kept = (state.cost - cost) / state.promised
        # Nielsen's rule: relax the damping smoothly as the quadratic model proves right.
        relaxed = state.damping * (1 - (2 * kept.clamp(0, 1) - 1) ** 3).clamp_min(0.1)
        if better.is_cpu and better.all():
            return plan(problem, state.trial, cost, gradient, curvature, relaxed)
        return plan(
            problem,
            choose(better, state.trial, state.estimate),
            choose(better, cost, state.cost),
            choose(better, gradient, state.gradient),
            choose(better, curvature, state.curvature),
            choose(better, relaxed, 5 * state.damping + 1e-4 * (state.damping > 1e-7) + 1e-7),
        )

    first = plan(problem, start, *problem.linearise(start), torch.full_like(start[:, 0], 1e-6))
    return iterate(problem, first, advance, settings.iterations)
