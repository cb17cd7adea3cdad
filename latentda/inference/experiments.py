"""The experiments that share some sensors, and the map from a problem's unknowns to what those would read.

A problem has one experiment, unless parameters are common to several. Tensors here have a *row* for each
experiment of each problem, with the problem as the slower index.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self

import torch
from torch import Tensor

from latentda.core.batch import Batch, Rows


class ForwardMap(Protocol):
    """H, in physical units. One that differs from row to row is also a `Batch`."""

    @property
    def dtype(self) -> torch.dtype: ...

    @property
    def step(self) -> float:
        """For finite differences, which beat forward-mode differentiation through a batched surrogate."""

    def __call__(self, parameters: Tensor) -> Tensor:
        """From unit parameters (row, point, parameter) to values (row, point, value)."""

    def error_samples(self, parameters: Tensor, predicted: Tensor) -> Tensor:
        """S (row, sample, value), such that SᵀS is the covariance of the map's own error at one point."""

    def typical_error(self, values: Tensor) -> Tensor:
        """(row, value): the variance of that error, for when the parameters are not yet known."""

    def rounding_error(self, values: Tensor) -> Tensor:
        """(row, value): a variance."""


@dataclass(frozen=True, eq=False)
class Wiring:
    """Which of a problem's unknowns is which parameter in each experiment."""

    unknowns: Tensor  # (experiment, control): an index into the problem's unknowns
    unknown_count: int
    selection: Tensor  # (control, parameter): rows of the identity

    @property
    def experiments(self) -> int:
        return len(self.unknowns)

    @cached_property
    def is_whole(self) -> bool:
        """Whether there is one experiment, whose controls are all the unknowns."""
        return self.unknowns.shape == (1, self.unknown_count)

    def controls(self, points: Tensor) -> Tensor:
        """From (problem, point, unknown) to (row, point, control)."""
        return points if self.is_whole else points[:, :, self.unknowns].transpose(1, 2).flatten(0, 1)

    def rows(self, problems: Rows, count: int) -> Rows:
        """The rows of some of `count` problems."""
        if self.experiments == 1:
            return problems
        numbers = torch.arange(count * self.experiments, device=self.unknowns.device)
        return numbers.view(count, -1)[problems].flatten()

    def by_problem(self, values: Tensor) -> Tensor:
        """From (row, point, value) to (problem, point, each experiment's values in turn)."""
        return values.unflatten(0, (-1, self.experiments)).transpose(1, 2).flatten(2)

    def by_row(self, values: Tensor) -> Tensor:
        """The inverse of `by_problem`."""
        return values.unflatten(2, (self.experiments, -1)).transpose(1, 2).flatten(0, 1)

    def add_products(self, total: Tensor, products: Tensor) -> None:
        """Add each row's matrix over (1 + control) to its problem's over (1 + unknown)."""
        if self.is_whole:
            total += products
            return
        places = torch.nn.functional.pad(self.unknowns + 1, (1, 0))
        cells = places[:, :, None] * (self.unknown_count + 1) + places[:, None]
        total.view(len(total), -1).index_add_(1, cells.flatten(), products.reshape(len(total), -1))


@dataclass(frozen=True, eq=False)
class Experiments(Batch):
    """Indexed by problem."""

    forward: ForwardMap
    wiring: Wiring
    known: Tensor  # (row, parameter), zero at the controls
    size: int
    """The values in one experiment."""

    def __len__(self) -> int:
        return len(self.known) // self.wiring.experiments

    def __getitem__(self, problems: Rows) -> Self:
        rows = self.wiring.rows(problems, len(self))
        forward = self.forward[rows] if isinstance(self.forward, Batch) else self.forward
        return replace(self, forward=forward, known=self.known[rows])

    def parameters(self, controls: Tensor) -> Tensor:
        """From (row, point, control) to (row, point, parameter)."""
        return controls @ self.wiring.selection + self.known[:, None]

    def predict(self, controls: Tensor) -> Tensor:
        """From (row, point, control) to (row, point, value)."""
        return self.forward(self.parameters(controls))
