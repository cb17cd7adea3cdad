"""The readout of a surrogate, learnt from its training runs: scaling, and a randomized POD."""

import numpy as np
import torch
from torch import Tensor

from latentda.core.layout import OutputLayout
from latentda.emulation.store import RunStore
from latentda.surrogates.surrogate import Readout

VALUES_IN_MEMORY = 2**27
NEGLIGIBLE = 1e-5
"""A mode this weak beside the first is rounding noise."""


def learn_readout(
    store: RunStore, runs: np.ndarray, layout: OutputLayout, modes: int | None, seed: int
) -> Readout:
    """Centre each value and scale each output. Large data is represented by a sample of its frames."""
    generator = torch.Generator().manual_seed(seed)
    frames = _sample_frames(store, runs, generator)
    mean = frames.mean(0)
    scale = _normalise(frames.sub_(mean), layout)
    basis = None if modes is None else _basis(frames, layout, modes, generator)
    readout = Readout(layout.size, None if basis is None else basis.shape[1])
    readout.mean, readout.scale, readout.basis = mean, scale, basis
    return readout


def _sample_frames(store: RunStore, runs: np.ndarray, generator: torch.Generator) -> Tensor:
    size, places = len(store.centre), store.present[runs].nonzero()
    kept = torch.randperm(len(places), generator=generator)[: max(VALUES_IN_MEMORY // size, 64)]
    places = places[kept.sort().values]
    frames = torch.empty(len(places), size)
    for rows in np.array_split(np.arange(len(places)), 1 + frames.numel() // 2**22):
        frames[rows] = store.read(runs[places[rows, 0].numpy()], places[rows, 1].numpy())
    return frames


def _normalise(frames: Tensor, layout: OutputLayout) -> Tensor:
    """Give each output of the centred `frames` unit variance, in place. Returns each value's divisor."""
    output, zeros = layout.output_of_value, torch.zeros(len(layout.outputs))
    extremes = torch.maximum(frames.amax(0), -frames.amin(0))
    peak = zeros.scatter_reduce(0, output, extremes, "amax").clamp_min(1e-30)[output]
    frames /= peak  # so that squares neither overflow nor vanish, whatever the units
    squares = zeros.index_add(0, output, torch.linalg.vector_norm(frames, dim=0).square())
    spread = (squares / len(frames) / torch.from_numpy(layout.sizes)).sqrt()
    spread = torch.where(spread > 0, spread, 1.0)[output]
    frames /= spread
    return peak * spread


def _basis(frames: Tensor, layout: OutputLayout, modes: int, generator: torch.Generator) -> Tensor:
    """Named outputs have modes of their own, or a field's thousands of values would drown them."""
    fields, named = frames.split([layout.solid.size, len(layout.named)], 1)
    blocks = [pod(fields, modes, generator)] if layout.fields else []
    if layout.named:
        blocks.append(torch.eye(named.shape[1]) if named.shape[1] <= modes else pod(named, modes, generator))
    return torch.block_diag(*blocks)


def pod(frames: Tensor, modes: int, generator: torch.Generator) -> Tensor:
    """The leading right singular vectors (value, mode) of `frames`, by a randomized range finder."""
    rank = min(modes + 32, *frames.shape)
    sketch = frames.T @ torch.randn(len(frames), rank, generator=generator)
    left = torch.linalg.qr(frames @ torch.linalg.qr(sketch).Q).Q
    vectors, strengths, _ = torch.linalg.svd(frames.T @ left, full_matrices=False)
    return vectors[:, : max(1, min(modes, int((strengths > NEGLIGIBLE * strengths[0]).sum())))].contiguous()
