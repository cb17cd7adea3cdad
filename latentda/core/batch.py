"""Dataclasses of tensors that have a row per problem, or per anything else that comes in a batch."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import torch
from torch import Tensor

SHARED = {"shared": True}
"""Field metadata for a member that all rows have in common."""

Rows = Tensor | slice


@dataclass(frozen=True, eq=False)
class Batch:
    """Indexing picks rows of each member that is a tensor, a batch or a list of batches."""

    def _rowwise(self) -> dict[str, Any]:
        members = {each.name: getattr(self, each.name) for each in fields(self) if each.metadata != SHARED}
        return {name: member for name, member in members.items() if isinstance(member, Tensor | Batch | list)}

    def __len__(self) -> int:
        return len(next(iter(self._rowwise().values())))

    def __getitem__(self, rows: Rows) -> Self:
        picked: dict[str, Any] = {
            name: [each[rows] for each in member] if isinstance(member, list) else member[rows]
            for name, member in self._rowwise().items()
        }
        return replace(self, **picked)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Of batches without lists."""
        if len(parts) == 1:
            return parts[0]
        joined = {
            name: (torch.cat if isinstance(first, Tensor) else first.join)([getattr(p, name) for p in parts])
            for name, first in parts[0]._rowwise().items()
        }
        return replace(parts[0], **joined)
