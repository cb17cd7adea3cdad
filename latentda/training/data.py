"""Frames for training: split by case, normalised by the training cases, and streamed from the run store."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Sampler

from latentda.emulation.store import RunStore
from latentda.surrogates.surrogate import Readout, network_inputs, unit_times

FEATURES_IN_MEMORY = 2**27


@dataclass(frozen=True, eq=False)
class Frames(Dataset[tuple[Tensor, Tensor]]):
    """Indexed by a whole batch at once. Features are kept in memory where they fit, else read on demand."""

    inputs: Tensor  # (frame, input)
    source: Tensor | tuple[RunStore, Readout]
    places: Tensor  # (frame, 2): its run, and its rank in the run

    @classmethod
    def of(cls, store: RunStore, parameters: Tensor, runs: np.ndarray, readout: Readout) -> "Frames":
        present, count = store.present[runs], store.present.shape[1]
        inputs = network_inputs(parameters[runs], unit_times(torch.arange(count), count))[present]
        places = present.nonzero()
        places[:, 0] = torch.from_numpy(runs)[places[:, 0]]
        if len(places) * (readout.modes or len(readout.mean)) > FEATURES_IN_MEMORY:
            return cls(inputs, (store, readout), places)
        features = [readout.encode(store.read(run, store.present[run].numpy())) for run in runs]
        return cls(inputs, torch.cat(features), places)

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        if isinstance(self.source, Tensor):
            return self.inputs[batch], self.source.index_select(0, batch)
        store, readout = self.source
        return self.inputs[batch], readout.encode(store.read(*self.places[batch].T.numpy()))

    @torch.no_grad()
    def with_codes(self, encoder: torch.nn.Module) -> "Frames":
        codes = torch.cat([encoder(self[batch][1]) for batch in torch.arange(len(self)).split(128)])
        return replace(self, inputs=torch.cat([self.inputs, codes], 1))


@dataclass
class Batches(Sampler[Tensor]):
    """This process's share of each batch.

    The order depends only on seed and epoch, so a resumed run repeats.
    """

    frames: int
    size: int
    count: int
    seed: int
    rank: int
    processes: int
    epoch: int = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Tensor]:
        random, needed = np.random.default_rng([self.seed, self.epoch]), self.size * self.count
        order = np.concatenate(
            [random.permutation(self.frames) for _ in range(math.ceil(needed / self.frames))]
        )
        # A generator, because on resuming Lightning asks for the iterator before it sets the epoch.
        yield from torch.from_numpy(order[:needed]).view(self.count, -1)[:, self.rank :: self.processes]


class FrameData(LightningDataModule):
    def __init__(
        self, training: Frames, validation: Frames, batch_size: int, epoch_batches: int, seed: int
    ) -> None:
        super().__init__()
        self.training, self.validation, self.seed = training, validation, seed
        self.size = min(batch_size, len(training))
        self.count = max(math.ceil(len(training) / self.size), epoch_batches)

    def train_dataloader(self) -> DataLoader[tuple[Tensor, Tensor]]:
        assert self.trainer is not None
        process = self.trainer.global_rank, self.trainer.world_size
        batches = Batches(len(self.training), self.size, self.count, self.seed, *process)
        return DataLoader(self.training, batch_size=None, sampler=batches)

    def val_dataloader(self) -> DataLoader[tuple[Tensor, Tensor]]:
        return DataLoader(
            self.validation, batch_size=None, sampler=torch.arange(len(self.validation)).split(256)
        )
