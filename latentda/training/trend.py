"""Fitting the quadratic trend by ridge regression, with each value's penalty chosen by leave-one-out."""

import numpy as np
import torch
from torch import Tensor

from latentda.core.layout import OutputLayout
from latentda.emulation.store import RunStore
from latentda.surrogates.trend import TrendSurrogate, terms
from latentda.training.basis import learn_readout
from latentda.training.settings import GaussianProcess

PENALTIES = torch.logspace(-8, 2, 11, dtype=torch.float64)
LINEAR_SIZE, CONSTANT_SIZE = 3.0, 30.0
"""How much larger than a quadratic term's the coefficients of these are expected to be."""


def train_trend(
    recipe: GaussianProcess,
    store: RunStore,
    parameters: Tensor,
    layout: OutputLayout,
    runs: np.ndarray,
    seed: int,
) -> TrendSurrogate:
    """Fit to the `runs` of the store, whose unit `parameters` are (run, parameter)."""
    readout = learn_readout(store, runs, layout, recipe.modes, seed)
    features = torch.stack([readout.encode(store.read(run)) for run in runs])
    count = parameters.shape[1]
    surrogate = TrendSurrogate(count, features.shape[1], features.shape[2], layout.size)
    surrogate.readout = readout
    design = terms(parameters[runs])
    sizes = torch.ones_like(design[0])
    sizes[0], sizes[1 : 1 + count] = CONSTANT_SIZE, LINEAR_SIZE

    coverages, block = store.present[runs].T.unique(dim=0, return_inverse=True)
    for index, reaching in enumerate(coverages):
        # Past its end a run repeats its last frame, which serves where no training run gets that far.
        rows, frames = reaching | ~reaching.any(), block == index
        values = features[rows][:, frames].double()
        weights = sizes[:, None] * _ridge(design[rows] * sizes, values.flatten(1))
        surrogate.weights[frames] = weights.unflatten(1, values.shape[1:]).transpose(0, 1).float()
    return surrogate.eval()


def _ridge(design: Tensor, values: Tensor) -> Tensor:
    """(term, value), from `design` (run, term) and `values` (run, value)."""
    left, singular, right = torch.linalg.svd(design, full_matrices=False)
    projected, kept = left.T @ values, singular.square() / (singular.square() + PENALTIES[:, None])
    losses = []
    for shares in kept:
        leverage = left.square() @ shares
        losses.append(
            ((values - left * shares @ projected) / (1 - leverage).clamp_min(1e-9)[:, None]).square().sum(0)
        )
    best = PENALTIES[torch.stack(losses).argmin(0)]
    return right.T @ (singular[:, None] / (singular.square()[:, None] + best) * projected)
