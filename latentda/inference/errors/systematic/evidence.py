"""What the residuals say about each kind of error, by restricted maximum likelihood (REML).

With the unknowns integrated out, the residuals r have a precision P. For a kind with covariance C, the score
of its variance compares q = rᵀP C P r with its expectation tr(P C) (Harville, J. Am. Stat. Assoc. 72, 1977).
Kinds are fitted together by their average information (Gilmour, Thompson and Cullis, Biometrics 51, 1995).
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from latentda.inference.errors.systematic.kinds import Kind
from latentda.inference.errors.systematic.projection import Projection
from latentda.inference.laplace import covariance_from


class Evidence(NamedTuple):
    found: Tensor  # (problem, kind): q
    expected: Tensor  # (problem, kind): tr(P C)
    freedom: Tensor  # (problem, kind): about how many independent numbers the kind has
    overlap: Tensor  # (problem, kind, kind): rᵀP C P C' P r, the average information
    visible: Tensor  # (problem, kind): about what share of it a change of the unknowns cannot mimic


class Marginal(NamedTuple):
    """The linearised problem with its unknowns integrated out."""

    covariance: Tensor  # (problem, unknown, unknown): the posterior's
    precisions: list[Tensor]  # for each term, (row, bin, bin): P's block of each experiment
    pulls: list[Tensor]  # for each term, (row, bin): P r
    deviance: Tensor  # (problem,): -2 log likelihood of the sizes


def marginalise(
    terms: Sequence[Projection], covariances: Sequence[Tensor], prior_products: Tensor
) -> Marginal:
    """`prior_products` are the prior's share of the normal equations, over (1 + unknown)."""
    roots = [torch.linalg.cholesky_ex(each).L for each in covariances]
    inverses = [torch.cholesky_inverse(root) for root in roots]
    solved = [term.binned_fit @ inverse for term, inverse in zip(terms, inverses, strict=True)]
    products = prior_products.clone()
    for term, each in zip(terms, solved, strict=True):
        term.wiring.add_products(products, each @ term.binned_fit.mT)
    covariance = covariance_from(products[:, 1:, 1:])
    step = -products[:, :1, 1:] @ covariance

    precisions, pulls = [], []
    for term, inverse, each in zip(terms, inverses, solved, strict=True):
        unknowns = term.wiring.unknowns
        block = covariance[:, unknowns[:, :, None], unknowns[:, None]].flatten(0, 1)
        precisions.append(inverse.baddbmm_(each[:, 1:].mT, block @ each[:, 1:], alpha=-1))
        pulls.append(each[:, 0] + (term.wiring.controls(step) @ each[:, 1:])[:, 0])
    deviance = products[:, 0, 0] + (step * products[:, :1, 1:]).sum((1, 2)) - covariance.slogdet().logabsdet
    for term, root in zip(terms, roots, strict=True):
        deviance += 2 * term.by_problem(root.diagonal(dim1=1, dim2=2).log().sum(1))
    return Marginal(covariance, precisions, pulls, deviance)


def weigh(terms: Sequence[Projection], kinds: Sequence[Kind], marginal: Marginal) -> Evidence:
    traces = marginal.covariance.new_zeros(len(marginal.covariance), 3, len(kinds))
    found, overlap = traces[:, 0].clone(), traces[:, 0].diag_embed()
    for term, precision, pull in zip(terms, marginal.precisions, marginal.pulls, strict=True):
        pushed = pull.new_zeros(len(pull), len(kinds), pull.shape[1])  # C P r
        for name, correlation in term.geometry.correlations.items():
            members = [n for n, kind in enumerate(kinds) if kind.correlation == name and term.has(kind)]
            if members and name in term.geometry.distinct:
                parts = [term.binned_weights[kinds[n].weight] for n in members]
                owners = [n for n, part in zip(members, parts, strict=True) for _ in range(part.shape[1])]
                weights, kind_of = torch.cat(parts, 1), torch.tensor(owners, device=pull.device)
                pushed.index_add_(1, kind_of, weights * pull[:, None] @ correlation * weights)
                traces.index_add_(2, kind_of, term.by_problem(_traces(weights, correlation, precision)))
        found += term.by_problem((pushed * pull[:, None]).sum(-1))
        overlap += term.by_problem(pushed @ precision @ pushed.mT)
    expected, trace, trace_of_square = traces.unbind(1)
    # Satterthwaite's count, with P taken as diagonal.
    tiny = torch.finfo(traces.dtype).tiny
    freedom = trace.square() / trace_of_square.clamp_min(tiny)
    return Evidence(found, expected, freedom.clamp_min(1), overlap, expected / trace.clamp_min(tiny))


def _traces(weights: Tensor, correlation: Tensor, precision: Tensor) -> Tensor:
    """(row, 3, weight): those of P C, and of D C and its square for P's diagonal D."""
    energy = weights.square() * precision.diagonal(dim1=1, dim2=2)[:, None]
    products = (
        weights @ (precision * correlation) * weights,
        energy * correlation.diagonal(),
        energy @ correlation.square() * energy,
    )
    return torch.stack([each.sum(-1) for each in products], 1)
