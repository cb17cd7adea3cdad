"""The readout of a surrogate, learnt from its training runs: scaling, and a randomized POD."""

import numpy as np
import torch
from torch import Tensor

from latentda.emulation.store import RunStore
from latentda.surrogates.surrogate import Readout

VALUES_IN_MEMORY = 2**27
NEGLIGIBLE = 1e-5
"""A mode this weak beside the first is rounding noise."""


def learn_readout(store: RunStore, runs: np.ndarray, fields: int, modes: int | None, seed: int) -> Readout:
    """Centre each value and scale each field. Large data is represented by a random sample of its frames."""
    generator = torch.Generator().manual_seed(seed)
    size, places = len(store.centre), store.present[runs].nonzero()
    kept = torch.randperm(len(places), generator=generator)[: max(VALUES_IN_MEMORY // size, 64)]
    places = places[kept.sort().values]
    frames = torch.empty(len(places), size)
    for rows in np.array_split(np.arange(len(places)), 1 + frames.numel() // 2**22):
        frames[rows] = store.read(runs[places[rows, 0].numpy()], places[rows, 1].numpy())

    mean = frames.mean(0)
    by_field = frames.sub_(mean).view(len(frames), fields, -1)
    peak = torch.maximum(by_field.amax((0, 2)), -by_field.amin((0, 2))).clamp_min(1e-30)
    by_field /= peak[:, None]  # so that squares neither overflow nor vanish, whatever the units
    spread = torch.linalg.vector_norm(by_field, dim=2).square().mean(0).div(size / fields).sqrt()
    spread = torch.where(spread > 0, spread, 1.0)
    by_field /= spread[:, None]

    basis = None if modes is None else pod(frames, modes, generator)
    readout = Readout(size, None if basis is None else basis.shape[1])
    readout.mean, readout.scale, readout.basis = (
        mean,
        (peak * spread).repeat_interleave(size // fields),
        basis,
    )
    return readout


def pod(frames: Tensor, modes: int, generator: torch.Generator) -> Tensor:
    """The leading right singular vectors (value, mode) of `frames`, by a randomized range finder."""
    rank = min(modes + 32, *frames.shape)
    sketch = frames.T @ torch.randn(len(frames), rank, generator=generator)
    left = torch.linalg.qr(frames @ torch.linalg.qr(sketch).Q).Q
    vectors, strengths, _ = torch.linalg.svd(frames.T @ left, full_matrices=False)
    return vectors[:, : max(1, min(modes, int((strengths > NEGLIGIBLE * strengths[0]).sum())))].contiguous()
