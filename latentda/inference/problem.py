"""The one thing that every method solves: a prior and a list of terms, whose cost is J = ‖r‖².

r joins the whitened residuals of the prior and of each term. Unknowns are in unit coordinates. Given as
(problem, point, unknown), several points cost one evaluation.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from latentda.core.batch import Batch, Rows
from latentda.inference.background import Background
from latentda.inference.differences import inward_steps, stencil
from latentda.inference.errors.covariance import Covariance
from latentda.inference.experiments import Experiments


@dataclass(frozen=True, eq=False)
class Term(Batch):
    """A forward map, its observations and their error covariance R. Indexed by problem."""

    experiments: Experiments
    observed: Tensor  # (row, value)
    covariance: Covariance
    time_rank: Tensor  # (value,): the order in which a filter meets the values

    def __getitem__(self, problems: Rows) -> "Term":
        rows = self.experiments.wiring.rows(problems, len(self.experiments))
        return Term(self.experiments[problems], self.observed[rows], self.covariance[rows], self.time_rank)

    def misfit(self, controls: Tensor) -> Tensor:
        """The whitened H(c) − y, from (row, point, control) to (row, point, entry)."""
        return self.covariance.whiten(self.experiments.predict(controls) - self.observed[:, None])

    def entry_ranks(self) -> Tensor:
        """The time rank of each entry of a problem's misfit. Those that R adds come last."""
        added = self.time_rank.max().expand(self.covariance.added_entries)
        return torch.cat([self.time_rank, added]).repeat(self.experiments.wiring.experiments)


class Linearisation(NamedTuple):
    cost: Tensor  # (problem,)
    gradient: Tensor  # (problem, unknown): Jᵀr, which is half the cost's
    curvature: Tensor  # (problem, unknown, unknown): JᵀJ


@dataclass(frozen=True, eq=False)
class Problem(Batch):
    prior: Background
    terms: list[Term]

    def misfit(self, points: Tensor) -> Tensor:
        """(problem, point, entry): the residuals of all terms."""
        wired = [(term, term.experiments.wiring) for term in self.terms]
        parts = [wiring.by_problem(term.misfit(wiring.controls(points))) for term, wiring in wired]
        return parts[0] if len(parts) == 1 else torch.cat(parts, -1)

    def cost(self, points: Tensor) -> Tensor:
        return self.misfit(points).square().sum(-1).double() + self.prior.residual(points).square().sum(-1)

    def cost_and_gradient(self, at: Tensor) -> tuple[Tensor, Tensor]:
        """At one point: the cost and Jᵀr, by backpropagation through the frozen surrogate."""
        with torch.enable_grad():
            at = at.detach().requires_grad_()
            cost = self.cost(at[:, None])[:, 0]
            return cost.detach(), torch.autograd.grad(cost.sum(), at)[0] / 2

    def linearise(self, at: Tensor) -> Linearisation:
        """At one point, by finite differences. An experiment is evaluated only along its own controls."""
        steps = inward_steps(at, self.terms[0].experiments.forward.step)
        points = stencil(at, steps)
        products = _difference_products(self.prior.residual(points))
        for term in self.terms:
            wiring = term.experiments.wiring
            own = (
                points
                if wiring.is_whole
                else stencil(*wiring.controls(torch.stack([at, steps], 1)).unbind(1))
            )
            wiring.add_products(products, _difference_products(term.misfit(own)))
        products[:, 1:].div_(steps[..., None])
        return Linearisation(products[:, 0, 0], products[:, 1:, 0], products[:, 1:, 1:] / steps[:, None])

    def negligible(self, cost: Tensor, tolerance: float) -> Tensor:
        """A fall in cost too small to matter: `tolerance` times the misfit per value."""
        values = sum(term.experiments.size * term.experiments.wiring.experiments for term in self.terms)
        return tolerance * (cost / values).clamp_min(0.1)


@dataclass(frozen=True, eq=False)
class Solution(Batch):
    """What every method returns."""

    estimate: Tensor  # (problem, unknown)
    converged: Tensor  # (problem,)
    costs: Tensor  # (problem, iteration), NaN once a problem has stopped
    samples: Tensor | None = None  # (problem, sample, unknown), from the methods that sample


def _difference_products(residuals: Tensor) -> Tensor:
    """The Gram matrix of the first point's residual and the others' differences from it."""
    residuals[:, 1:].sub_(residuals[:, :1])
    residuals = residuals.double()
    return torch.bmm(residuals, residuals.mT)
