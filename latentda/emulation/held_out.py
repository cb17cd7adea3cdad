"""The evidence on a surrogate's error: runs, each with a surrogate that was trained without it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from latentda.core.layout import OutputLayout
from latentda.emulation.dictionary import learn_dictionary
from latentda.emulation.kernels import Kernels
from latentda.emulation.store import RunStore
from latentda.surrogates.surrogate import Surrogate, unit_times

FEWEST_RUNS = 4
MOST_RUNS = 512
"""The correction is an exact Gaussian process, whose cost grows with the cube of the runs kept."""
SAMPLED_VALUES = 2048
NAMED_SHARE = 0.25
"""Of the values that kernels are learnt from, those of series and numbers that stand beside fields."""


@dataclass(frozen=True, eq=False)
class HeldOut:
    store: RunStore
    parameters: Tensor  # (run, parameter), in unit coordinates
    surrogates: Sequence[Surrogate]
    fold: Tensor  # (run,): which of the surrogates never saw the run
    kernels: Kernels

    @cached_property
    def ragged(self) -> bool:
        return not self.store.present.all()

    def covering(self, frames: Tensor | np.ndarray) -> Tensor:
        """The runs that have all of `frames`."""
        return self.store.present[:, frames].all(1).nonzero()[:, 0]

    def common_frames(self) -> np.ndarray:
        """The frames that most runs reach."""
        coverage = self.store.present.sum(0).numpy()
        return np.flatnonzero(coverage >= 0.75 * coverage.max())

    def predict_run(self, run: int) -> Tensor:
        """The held-out prediction (frame, value) of one whole run."""
        count = self.store.present.shape[1]
        surrogate = self.surrogates[int(self.fold[run])]
        return surrogate(self.parameters[run, None], unit_times(torch.arange(count), count))[0]


def gather_held_out(
    store: RunStore,
    layout: OutputLayout,
    parameters: Tensor,
    folds: Sequence[tuple[Surrogate, np.ndarray]],
    seed: int,
) -> HeldOut:
    """From surrogates, each with the indices of the runs in `store` that it never saw."""
    generator = torch.Generator().manual_seed(seed)
    fold = torch.full((len(store),), -1)
    for index, (_, runs) in enumerate(folds):
        fold[runs] = index
    kept = (fold >= 0).nonzero()[:, 0]
    kept = kept[torch.randperm(len(kept), generator=generator)[:MOST_RUNS]].sort().values
    store, parameters = store.select(kept.numpy()), parameters[kept]
    kernels = learn_dictionary(
        parameters, *_sample_values(store, layout, generator), not layout.fields, generator
    )
    return HeldOut(store, parameters, [surrogate for surrogate, _ in folds], fold[kept], kernels)


def _sample_values(
    store: RunStore, layout: OutputLayout, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Some values (run, value) at random places and times, and the runs that have them, longest first."""
    runs = store.present[:, layout.number_frame].nonzero()[:, 0]
    runs = runs[store.present[runs].sum(1).argsort(descending=True, stable=True)]
    lengths = store.present[runs].sum(1)
    runs = runs[lengths >= lengths[int(0.8 * (len(runs) - 1))]]  # the shortest would hide the late times
    frames = store.present[runs].all(0).nonzero()[:, 0]
    frame = frames[torch.randint(len(frames), (SAMPLED_VALUES,), generator=generator)]
    chance = (store.step > 1e-30).double() + 1e-12
    if layout.fields and layout.named:
        chance[layout.solid.size :] *= NAMED_SHARE / (1 - NAMED_SHARE) * layout.solid.size / len(layout.named)
    value = len(chance[: -(2**24)]) + torch.multinomial(
        chance[-(2**24) :], SAMPLED_VALUES, True, generator=generator
    )
    if not layout.fields:  # a table has few values, so most were drawn many times
        frame = frame.where(value < len(layout.series), layout.number_frame)
        frame, value = torch.stack([frame, value]).unique(dim=1)
    return torch.stack([store.read(run)[frame, value] for run in runs.tolist()]), runs
